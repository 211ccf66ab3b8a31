import assert from "node:assert/strict";
import { test } from "node:test";
import { seededRandom } from "../../src/layout/order";
import { type Constraint, solve } from "../../src/layout/simplex";
import { times } from "./samples";

const NODES = 6;
const HIGHEST = 7;

function cost(values: ArrayLike<number>, constraints: Constraint[]): number {
  return constraints.reduce((sum, { tail, head, gap, weight }) => {
    const length = values[head] - values[tail];
    return length < gap ? Infinity : sum + weight * length;
  }, 0);
}

test("network simplex finds the cost that trying every assignment finds", () => {
  const random = seededRandom(1);
  const below = (limit: number) => Math.floor(random() * limit);
  const assignments = times(HIGHEST ** (NODES - 1), (code) =>
    times(NODES, (node) => (node ? Math.floor(code / HIGHEST ** (node - 1)) % HIGHEST : 0)),
  );
  for (let round = 0; round < 100; round++) {
    const constraints = times(2 * (NODES - 1), (i) => {
      const head = 1 + (i >> 1);
      return { tail: below(head), head, gap: below(4) ? 1 : 0, weight: below(3) * below(9) };
    });
    const best = assignments.reduce((least, v) => Math.min(least, cost(v, constraints)), Infinity);
    assert.equal(cost(solve(NODES, constraints), constraints), best);
  }
});
