// The imports that bundler.mjs turns into text.

declare module "*.css" {
  const css: string;
  export default css;
}

declare module "inline:*" {
  const script: string;
  export default script;
}
