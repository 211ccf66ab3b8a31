/** Which boxes and edges stand out, and which recede. */

import { boxFor, type Edge, type Placed, type Scene } from "../picture/scene.ts";

export interface Emphasis {
  selected?: Placed;
  /** Edges into and out of the selection, or on the trace. */
  edges: ReadonlySet<Edge>;
  matches: ReadonlySet<Placed>;
  /** With a trace, every other box recedes. */
  traced?: ReadonlySet<Placed>;
}

function boxesOf(scene: Scene, names: Iterable<string>): Set<Placed> {
  const boxes = new Set<Placed>();
  for (const name of names) {
    const box = scene.byName.get(name);
    if (box) boxes.add(box);
  }
  return boxes;
}

function edgesAround(scene: Scene, selected: Placed): Edge[] {
  const around = new Set<Placed | undefined>([undefined]);
  for (let box: Placed | undefined = selected; box; box = box.frame) around.add(box);
  const idsOf = (edges: Edge[]) =>
    new Set(edges.flatMap(({ link }) => link.wires.map(({ id }) => id)));
  const read = idsOf(scene.edges.filter((edge) => edge.target === selected));
  const made = idsOf(scene.edges.filter((edge) => edge.source === selected));
  return scene.edges.filter(({ link, target, frame }) => {
    const towardSelection = target ? around.has(target) : !around.has(frame);
    return link.wires.some(({ id }) => made.has(id) || (towardSelection && read.has(id)));
  });
}

export function emphasise(
  scene: Scene,
  selectedPath: readonly string[],
  matches: readonly string[],
  trace: ReadonlySet<string> | undefined,
): Emphasis {
  const selected = boxFor(scene, selectedPath);
  const base = { selected, matches: boxesOf(scene, matches) };
  if (!trace) return { ...base, edges: new Set(selected ? edgesAround(scene, selected) : []) };

  const traced = boxesOf(scene, trace);
  const isOn = (box?: Placed) => box === undefined || box.box.kind === "border" || traced.has(box);
  const edges = scene.edges.filter(({ link, source, target }) => {
    const fromOutside = !source || source.box.kind === "border";
    return isOn(target) && (fromOutside ? trace.has(link.wires[0].node) : traced.has(source));
  });
  for (const { source, target } of edges)
    for (const box of [source, target]) if (box) traced.add(box);
  return { ...base, edges: new Set(edges), traced };
}
