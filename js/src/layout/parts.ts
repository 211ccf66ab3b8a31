import { range } from "./digraph";
import { EXIT, type Pin, type ScopeInput, type Size } from "./types";

/** Stand in for a box number: the scope's border, and a stub's chip. */
export const BORDER = -1;
export const CHIP = -2;

export interface End extends Pin {
  /** As in `Route`. */
  target: number;
}

/** What is drawn as one connected line: a net, or the piece from a chip to its target. */
export interface Wire {
  net: number;
  source: Pin;
  ends: End[];
}

/** Boxes that are laid out together. Wires count boxes within the part. */
export interface Part {
  /** Each box's number in the scope. */
  members: number[];
  boxes: Size[];
  wires: Wire[];
}

export function stubWire(net: number, end: End): Wire {
  return { net, source: { box: CHIP, offset: undefined }, ends: [end] };
}

function wiresOf({ nets }: ScopeInput): Wire[] {
  const wires: Wire[] = [];
  nets.forEach(({ source, targets, exits, forceStubs }, net) => {
    const ends: End[] = [];
    const add = (end: End, stubbed?: boolean) =>
      stubbed ? wires.push(stubWire(net, end)) : ends.push(end);
    targets.forEach(({ box, offset }, target) => {
      add({ box, offset, target }, forceStubs);
    });
    if (exits) add({ box: BORDER, offset: undefined, target: EXIT }, forceStubs && !source);
    if (ends.length) {
      wires.push({ net, source: { box: source?.box ?? BORDER, offset: source?.offset }, ends });
    }
  });
  return wires;
}

/** The connected parts of a scope. The first, which may be empty, is all that touches the border. */
export function splitIntoParts(input: ScopeInput): Part[] {
  const wires = wiresOf(input);
  // Union-find over box numbers plus one, which puts the border at zero.
  const leader = range(input.boxes.length + 1);
  const find = (box: number) => {
    let at = box + 1;
    while (leader[at] !== at) at = leader[at] = leader[leader[at]];
    return at;
  };
  for (const { source, ends } of wires) {
    if (source.box === CHIP) continue;
    for (const end of ends) {
      const a = find(source.box);
      const b = find(end.box);
      leader[Math.max(a, b)] = Math.min(a, b);
    }
  }

  const parts = new Map<number, Part>();
  const partOf = (box: number) => {
    const part = parts.get(find(box)) ?? { members: [], boxes: [], wires: [] };
    parts.set(find(box), part);
    return part;
  };
  partOf(BORDER);
  const local = input.boxes.map((size, box) => {
    const part = partOf(box);
    part.members.push(box);
    return part.boxes.push(size) - 1;
  });
  for (const wire of wires) {
    partOf(wire.ends[0].box).wires.push(wire);
    for (const pin of [wire.source, ...wire.ends]) if (pin.box >= 0) pin.box = local[pin.box];
  }
  return [...parts.values()];
}
