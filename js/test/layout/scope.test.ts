import assert from "node:assert/strict";
import { test } from "node:test";
import { countCrossings } from "../../bench/geometry";
import { layoutScope } from "../../src/layout/scope";
import type { ScopeInput, ScopeLayout } from "../../src/layout/types";
import { assertSound } from "./invariants";
import { BOX, chain, net, scope, times } from "./samples";

function drawn(input: ScopeInput): ScopeLayout {
  const layout = layoutScope(input);
  assertSound(input, layout);
  return layout;
}

function crossings({ nets }: ScopeLayout): number {
  const lines = nets.flatMap(({ routes }, net) => routes.map(({ points }) => ({ net, points })));
  return countCrossings(lines).visible;
}

const stubs = ({ nets }: ScopeLayout) => nets.flatMap((n) => n.routes).filter((r) => r.stub).length;
const through = (length: number) => [net(null, [0]), net(length - 1, [], { exits: true })];

test("a chain is one straight line through the middles of its boxes, with every label", () => {
  const boxes = times(8, (i) => ({ width: 80 + 22 * i, height: 30 + 2 * i }));
  const layout = drawn(scope(boxes, [...chain(8, { labelWidth: 190 }), ...through(8)]));
  const xs = layout.nets.flatMap(({ routes }) => routes[0].points.map((point) => point.x));
  const middles = layout.boxes.map(({ x }, i) => x + boxes[i].width / 2);
  assert.equal(new Set([...xs, ...middles]).size, 1);
  assert.ok(layout.nets.slice(0, 7).every(({ label }) => label));
  assert.equal(layout.boxes[1].y - layout.boxes[0].y - boxes[0].height, 24);
});

test("residual edges run beside a straight main path", () => {
  const nets = times(12, (i) => net(i, i % 4 ? [i + 1] : [i + 1, i + 4]));
  const layout = drawn(scope(13, [...nets, ...through(13)]));
  assert.equal(new Set(layout.boxes.map((box) => box.x)).size, 1);
  assert.equal(layout.nets[0].routes[1].points.length, 6);
  assert.equal(crossings(layout), 0);
});

test("a line goes straight into and out of an open scope's ports", () => {
  const nets = [
    { ...net(0, []), targets: [{ box: 1, offset: 700 }] },
    { ...net(1, [2]), source: { box: 1, offset: 90 } },
  ];
  const layout = drawn(scope([BOX, { width: 900, height: 3000 }, BOX], nets));
  assert.ok(layout.nets.every(({ routes }) => routes[0].points.length === 2));
});

test("sources are ordered by the fixed pins that they feed", () => {
  const nets = [300, 100, 500].map((offset, i) => ({
    ...net(i, []),
    targets: [{ box: 3, offset }],
  }));
  const layout = drawn(scope([BOX, BOX, BOX, { width: 600, height: 200 }], nets));
  assert.ok(layout.boxes[1].x < layout.boxes[0].x && layout.boxes[0].x < layout.boxes[2].x);
  assert.equal(crossings(layout), 0);
});

test("wires that swap places between fixed pins cross once and never share a line", () => {
  const open = { width: 300, height: 100 };
  const wire = (from: number, to: number) => ({
    ...net(0, []),
    source: { box: 0, offset: from },
    targets: [{ box: 1, offset: to }],
  });
  assert.equal(
    crossings(drawn(scope([open, open], [wire(50, 50), wire(100, 200), wire(200, 100)]))),
    1,
  );
});

test("a mask that feeds every layer is one trunk", () => {
  const layout = drawn(
    scope(10, [
      net(
        null,
        times(10, (i) => i),
      ),
      ...chain(10),
    ]),
  );
  const trunks = layout.nets[0].routes.slice(1).map(({ points }) => points[points.length - 3].x);
  assert.equal(new Set(trunks).size, 1);
  assert.equal(crossings(layout), 0);
});

test("a side branch without a source stands just above its consumer", () => {
  const { boxes } = drawn(scope(12, [net(0, [1]), net(1, [11]), ...chain(12).slice(2)]));
  assert.deepEqual([boxes[0].y, boxes[1].y], [boxes[9].y, boxes[10].y]);
});

test("a cycle is cut where it goes against execution order, and only a cycle is", () => {
  const loop = drawn(scope(3, [net(2, [0]), net(1, [1, 2]), net(0, [1])])).boxes;
  assert.ok(loop[0].y < loop[1].y && loop[1].y < loop[2].y);
  const unsorted = drawn(scope(3, [net(2, [1]), net(1, [0])])).boxes;
  assert.ok(unsorted[2].y < unsorted[1].y && unsorted[1].y < unsorted[0].y);
});

test("many short cycles through one box nest without crossing", () => {
  const nets = times(8, (i) => [net(0, [i + 1]), net(i + 1, [0])]).flat();
  assert.equal(crossings(drawn(scope(9, nets))), 0);
});

test("only a very long edge becomes a stub, unless stubs are off", () => {
  const input = scope(100, [net(0, [30, 99]), ...chain(100)]);
  assert.deepEqual(
    drawn(input).nets[0].routes.map((route) => Boolean(route.stub)),
    [false, true],
  );
  assert.equal(stubs(drawn({ ...input, autoStubs: false })), 0);
});

test("a net of forced stubs takes no port", () => {
  const layout = drawn(scope(3, [net(null, [0, 2], { forceStubs: true }), ...chain(3)]));
  assert.equal(layout.nets[0].entryX, undefined);
  assert.equal(stubs(layout), 2);
});

test("past the budget of trunks, the longest edges become stubs first", () => {
  const skips = times(360, (i) => net(i, [i + (i % 2 ? 40 : 5)]));
  const { nets } = layoutScope(scope(400, [...skips, ...chain(400)]));
  assert.ok(skips.every((_, i) => Boolean(nets[i].routes[0].stub) === (i % 2 === 1)));
});

test("unconnected boxes form a grid in reading order", () => {
  const { boxes, width, height } = drawn(scope(200, []));
  const columns = new Set(boxes.map((box) => box.x)).size;
  assert.ok(boxes.every(({ x }, i) => x === boxes[i % columns].x));
  assert.ok(width > height && width < 3 * height);
});

test("a very wide rank wraps into rows", () => {
  const fanOut = [
    net(
      200,
      times(200, (i) => i),
    ),
  ];
  const fanIn = times(200, (i) => net(i, [200]));
  const exits = times(200, (i) => net(i, [], { exits: true }));
  for (const nets of [fanOut, fanIn, exits]) {
    assert.ok(drawn(scope(201, nets)).width < (200 * BOX.width) / 4);
  }
});

test("a net that only passes through keeps clear of the boxes", () => {
  const { nets, boxes } = drawn(scope(1, [net(null, [], { exits: true })]));
  assert.ok(boxes[0].x - Number(nets[0].entryX) >= 10);
});

test("an empty scope is as wide as its title", () => {
  assert.ok(drawn(scope(0, [])).width >= 110);
});

test("a cycle of 100,000 boxes does not overflow the stack", () => {
  const layout = layoutScope(scope(100_000, [...chain(100_000), net(99_999, [0])]));
  assert.ok(layout.boxes.every((box, i) => !i || box.y > layout.boxes[i - 1].y));
  assert.equal(stubs(layout), 1);
});
