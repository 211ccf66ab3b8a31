// Runs test/**/*.test.ts with `node --test`. Usage: node test.mjs [part of a test's path ...]
// Node 20 cannot read TypeScript, so the tests are bundled first.

import { spawnSync } from "node:child_process";
import { mkdir, mkdtemp, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { textImports } from "./bundler.mjs";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));
const wanted = process.argv.slice(2);
const tests = (await readdir("test", { recursive: true }))
  .filter((path) => path.endsWith(".test.ts"))
  .filter((path) => wanted.length === 0 || wanted.some((part) => path.includes(part)));
if (tests.length === 0) {
  console.error("No test file matches.");
  process.exit(1);
}

// Inside this folder, the bundles still find the packages that they import.
await mkdir(".cache", { recursive: true });
const outdir = await mkdtemp(".cache/tests-");
try {
  await build({
    entryPoints: tests.map((path) => join("test", path)),
    outbase: "test",
    outdir,
    outExtension: { ".js": ".mjs" },
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    sourcemap: "inline",
    plugins: [textImports],
  });
  const runs = tests.map((path) => join(outdir, path.replace(/\.ts$/, ".mjs")));
  const flags = ["--enable-source-maps", "--test", "--test-reporter=spec"];
  process.exitCode =
    spawnSync(process.execPath, [...flags, ...runs], { stdio: "inherit" }).status ?? 1;
} finally {
  await rm(outdir, { recursive: true });
}
