// Fails unless web/vendor holds uPlot's release, unmodified, in the version that the lock file names.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { basename } from "node:path";

const FILES = ["LICENSE", "dist/uPlot.iife.min.js", "dist/uPlot.min.css"];
const vendored = new URL("../web/vendor/uplot/", import.meta.url);
const released = new URL("../node_modules/uplot/", import.meta.url);

assert.deepEqual(
  readdirSync(vendored).sort(),
  FILES.map((file) => basename(file)),
);
for (const file of FILES) {
  const isSame = readFileSync(new URL(file, released)).equals(
    readFileSync(new URL(basename(file), vendored)),
  );
  assert(isSame, `web/vendor/uplot/${basename(file)} differs: copy node_modules/uplot/${file} over it`);
}
