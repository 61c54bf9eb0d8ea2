// Bundles the page into `dist/`, which the binary embeds. With `--check`, fails if that is stale.

import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const { outputFiles } = await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: { viewer: "src/main.tsx" },
  banner: { js: "/* Includes Preact: MIT licence, copyright (c) 2015-present Jason Miller. */" },
  bundle: true,
  minify: true,
  target: ["es2022", "chrome123", "firefox120", "safari17.5"],
  outdir: "dist",
  write: false,
});

for (const { path, text } of outputFiles) {
  if (!process.argv.includes("--check")) {
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8") !== text) {
    console.error(`${path} is stale. Run \`npm run build\` in viewer/ and commit the result.`);
    process.exitCode = 1;
  }
}
