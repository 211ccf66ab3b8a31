import assert from "node:assert/strict";
import { test } from "node:test";
import { layoutSheets } from "../../src/picture/nesting.ts";
import { Ruler } from "../../src/picture/ruler.ts";
import { composeScene } from "../../src/picture/scene.ts";
import { planSheets } from "../../src/picture/sheets.ts";
import type { Page } from "../../src/protocol.ts";
import { chain, op, options, scope } from "./pages.ts";

const ruler = new Ruler((text) => 7 * text.length);

/** `x`, then the given scopes with two ops each, then `y`. Wire n enters scope n. */
function layOut(names: string[], open: string[], cache = new Map()) {
  const root = chain("", [op("x"), ...names.map((name) => scope(name)), op("y")]);
  const pageOf = (name: string): Page => {
    const id = names.indexOf(name);
    const page = chain(name, [op(`${name}/first`), op(`${name}/last`)], 100 + id);
    page.wires.push({ id, node: "before", from: -1, to: [0] });
    page.wires.push({ id: id + 1, node: `${name}/last`, from: 1, to: [], exits: true });
    return page;
  };
  const { sheets } = planSheets(root, pageOf, options({ expanded: new Set(open) }), ruler);
  const jobs = sheets.map(({ job }) => job);
  return composeScene(sheets, layoutSheets(jobs, cache));
}

test("an edge runs unbroken through a scope's border to its real consumer", () => {
  const scene = layOut(["a"], ["a"]);
  const into = (name: string) => scene.edges.find(({ target }) => target?.box.name === name);
  assert.deepEqual(into("a")?.points.at(-1), into("a/first")?.points[0]);
  assert.deepEqual([into("a")?.arrow, into("a/first")?.arrow], [false, true]);
  const leaving = scene.edges.find(({ target }) => !target);
  assert.deepEqual(leaving?.points.at(-1), into("y")?.points[0]);
});

test("a wire that returns to its scope through a folded node is drawn once the scope is open", () => {
  const pick = { ...op("pick"), role: "relay" as const, ins: [0], outs: [1] };
  const made = { id: 0, node: "a/first" };
  const picked = { id: 1, node: "pick", role: "relay" as const };
  const wires = [
    { ...made, from: 0, to: [1] },
    { ...picked, from: 1, to: [0] },
  ];
  const inner: Page = {
    name: "a",
    items: [op("a/first"), op("a/last")],
    wires: [
      { ...made, from: 0, to: [], exits: true },
      { ...picked, from: -1, to: [1] },
    ],
  };
  const loops = (open: string[]) => {
    const root = { name: "", items: [scope("a"), pick], wires };
    const { sheets } = planSheets(root, () => inner, options({ expanded: new Set(open) }), ruler);
    return sheets[0].links.length;
  };
  assert.deepEqual([loops([]), loops(["a"])], [0, 1]);
});

test("identical scopes share one layout, which outlasts a change elsewhere", () => {
  const cache = new Map();
  layOut(["a", "b", "c"], ["a", "b"], cache);
  assert.equal(cache.size, 2);
  layOut(["a", "b", "c"], ["a", "b", "c"], cache);
  assert.equal(cache.size, 3);
});

test("a long name loses its front", () => {
  const short = ruler.shorten("a_very_long_prefix_and_the_end", 90, "title");
  assert.match(short, /^….*the_end$/);
  assert.ok(ruler.width(short, "title") <= 90);
});
