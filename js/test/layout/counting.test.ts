import assert from "node:assert/strict";
import { test } from "node:test";
import { countCrossings } from "../../bench/geometry";
import { times } from "./samples";

const line = (net: number, ...xy: number[]) => ({
  net,
  points: times(xy.length / 2, (i) => ({ x: xy[2 * i], y: xy[2 * i + 1] })),
});

test("lines that cross at a bend point of both count once", () => {
  const lines = [line(0, 0, 0, 5, 5, 10, 10), line(1, 10, 0, 5, 5, 0, 10)];
  assert.deepEqual(countCrossings(lines), { visible: 1, pairwise: 1 });
});

test("a shared trunk is one visible crossing, but one for each of its edges pairwise", () => {
  const lines = [line(0, 5, 0, 5, 10), line(0, 5, 0, 5, 20, 9, 20), line(1, 0, 5, 10, 5)];
  assert.deepEqual(countCrossings(lines), { visible: 1, pairwise: 2 });
});

test("lines of one tensor, and lines that end at one point, do not cross", () => {
  assert.equal(countCrossings([line(0, 0, 0, 9, 9), line(0, 9, 0, 0, 9)]).pairwise, 0);
  assert.equal(countCrossings([line(0, 0, 0, 5, 9), line(1, 9, 0, 5, 9)]).pairwise, 0);
});
