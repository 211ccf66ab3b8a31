import assert from "node:assert/strict";
import { test } from "node:test";
import { layoutScope } from "../../src/layout/scope";
import { assertSound } from "./invariants";
import { randomScope } from "./samples";

for (const [mostBoxes, samples] of [
  [4, 800],
  [15, 800],
  [60, 150],
  [400, 6],
]) {
  test(`random scopes of up to ${mostBoxes} boxes are drawn soundly`, () => {
    for (let seed = 1; seed <= samples; seed++) {
      const input = randomScope(seed, mostBoxes);
      try {
        assertSound(input, layoutScope(input));
      } catch (cause) {
        throw new Error(`seed ${seed}: ${cause}`, { cause });
      }
    }
  });
}

test("a layout depends only on its input, and leaves it unchanged", () => {
  for (let seed = 1; seed <= 20; seed++) {
    const input = randomScope(seed, 40);
    const first = layoutScope(input);
    layoutScope(randomScope(seed + 100, 40));
    assert.deepEqual(layoutScope(input), first);
    assert.deepEqual(input, randomScope(seed, 40));
  }
});
