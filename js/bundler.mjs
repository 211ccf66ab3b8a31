// The esbuild settings that the bundle and the tests share.

import { resolve } from "node:path";
import { build } from "esbuild";

/** Bundles one entry for the browser and returns the minified text. */
export async function bundleText(entry, options = {}) {
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    minify: true,
    write: false,
    target: "es2022",
    legalComments: "eof",
    // Notebook pages may have an AMD loader, which must not capture our dependencies.
    define: { "define.amd": "false" },
    plugins: [textImports],
    ...options,
  });
  return outputFiles[0].text;
}

/** The widget loads from a blob URL, so its styles and its worker have to travel inside it. */
export const textImports = {
  name: "text-imports",
  setup(esbuild) {
    esbuild.onResolve({ filter: /^inline:/ }, ({ path, resolveDir }) => ({
      path: resolve(resolveDir, path.slice("inline:".length)),
      suffix: "?inline",
    }));
    esbuild.onLoad({ filter: /\.tsx?$/ }, async ({ path, suffix }) =>
      suffix === "?inline"
        ? { contents: await bundleText(path, { format: "iife" }), loader: "text" }
        : undefined,
    );
    esbuild.onLoad({ filter: /\.css$/ }, async ({ path }) => ({
      contents: await bundleText(path, { plugins: [] }),
      loader: "text",
    }));
  },
};
