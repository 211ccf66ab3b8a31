import assert from "node:assert/strict";
import {
  EXIT,
  type Pin,
  type Point,
  type Rect,
  type ScopeInput,
  type ScopeLayout,
} from "../../src/layout/types";

const EPSILON = 1e-4;
const ARROWHEAD = 7;

function overlap(a: Rect, b: Rect): boolean {
  return (
    a.x + EPSILON < b.x + b.width &&
    b.x + EPSILON < a.x + a.width &&
    a.y + EPSILON < b.y + b.height &&
    b.y + EPSILON < a.y + a.height
  );
}

function runAlong(a: Rect, b: Rect): boolean {
  if (!a.width && !b.width) return a.x === b.x && a.y <= b.y + b.height && b.y <= a.y + a.height;
  if (!a.height && !b.height) return a.y === b.y && a.x <= b.x + b.width && b.x <= a.x + a.width;
  return false;
}

/** Checks everything that a layout promises, from its input and its geometry alone. */
export function assertSound(input: ScopeInput, layout: ScopeLayout): void {
  const boxes = input.boxes.map((size, i) => ({ ...size, ...layout.boxes[i] }));
  const solids: Rect[] = [...boxes];
  if (input.title.width) solids.push({ x: 0, y: 0, ...input.title });
  const lines: (Rect & { net: number })[] = [];

  const assertOn = (point: Point, box: Rect, y: number, offset?: number) => {
    assert.ok(Math.abs(point.y - y) < EPSILON, "a route ends off its box's side");
    assert.ok(point.x > box.x && point.x < box.x + box.width, "a route misses its box");
    if (offset === undefined) return;
    assert.ok(Math.abs(point.x - box.x - offset) < EPSILON, "a route misses its fixed pin");
  };
  const assertLeaves = (point: Point, { box, offset }: Pin) =>
    assertOn(point, boxes[box], boxes[box].y + boxes[box].height, offset);

  input.nets.forEach(({ source, targets, exits, forceStubs, labelWidth }, net) => {
    const { routes, entryX, exitX, label } = layout.nets[net];
    const expected = [...(exits ? [EXIT] : []), ...targets.keys()];
    assert.deepEqual(
      routes.map((route) => route.target),
      expected,
    );
    assert.equal(entryX !== undefined, !source && routes.some((route) => !route.stub));
    assert.equal(exitX !== undefined, exits);
    if (entryX !== undefined) assert.ok(entryX > input.title.width, "a port is over the title");
    if (label) {
      assert.equal(label.width, labelWidth);
      solids.push(label);
    }
    for (const { target, points, stub } of routes) {
      const last = points[points.length - 1];
      if (stub) {
        solids.push(stub);
        assertOn(points[0], stub, stub.y + stub.height);
      } else if (source) assertLeaves(points[0], source);
      else assert.deepEqual(points[0], { x: entryX, y: 0 });
      assert.ok(points[1].y > points[0].y, "a route does not start downward");
      if (target === EXIT) assert.deepEqual(last, { x: exitX, y: layout.height });
      else {
        const { box, offset } = targets[target];
        assertOn(last, boxes[box], boxes[box].y, offset);
        assert.ok(last.y - points[points.length - 2].y > ARROWHEAD, "no room for an arrowhead");
        assert.ok(stub || !forceStubs, "a forced stub is missing");
      }
      points.slice(1).forEach((b, i) => {
        const a = points[i];
        assert.ok((a.x === b.x) !== (a.y === b.y), "a segment is slanted or empty");
        const size = { width: Math.abs(a.x - b.x), height: Math.abs(a.y - b.y) };
        lines.push({ net, x: Math.min(a.x, b.x), y: Math.min(a.y, b.y), ...size });
      });
    }
  });

  for (const { x, y, width, height } of [...solids, ...lines]) {
    const inside = x >= 0 && y >= 0 && x + width <= layout.width && y + height <= layout.height;
    assert.ok(inside, "something lies outside the scope");
  }
  solids.forEach((solid, i) => {
    const meets = (other: Rect) => overlap(solid, other);
    assert.equal(
      solids.slice(0, i).find(meets),
      undefined,
      "boxes, chips, labels or title overlap",
    );
    assert.equal(lines.find(meets), undefined, "a line crosses a box, chip, label or the title");
  });
  lines.forEach((line, i) => {
    for (let j = 0; j < i; j++) {
      if (lines[j].net !== line.net && runAlong(line, lines[j]))
        assert.fail("two nets share a line");
    }
  });
}
