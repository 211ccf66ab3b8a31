self.onmessage = ({ data }: MessageEvent<{ pattern: RegExp; names: string[] }>) => {
  self.postMessage(data.names.map((name) => data.pattern.test(name)));
};

export {};
