import { biasOf, exact, orderOf, type Segment, type Terminal, type Vertex, xOf } from "./layers";

/** Pins keep this far from each other and from a box's corners, where there is room. */
const TIGHT_SPACING = 10;
const WIDE_SPACING = 28;
const BEYOND_ANY_ORDER = 1e9;

interface Slot {
  terminal: Terminal;
  /** Sum of the far ends' positions, and their number. */
  toward: number;
  lines: number;
  straight: boolean;
}

/** The pins on one side of a box, in the order that keeps their lines from crossing. */
function slotsOf(box: Vertex, top: boolean): Slot[] {
  const slots = new Map<Terminal, Slot>();
  const add = (terminal: Terminal, toward: number, straight: boolean) => {
    const slot = slots.get(terminal) ?? { terminal, toward: 0, lines: 0, straight };
    slot.toward += toward;
    slot.lines++;
    slot.straight ||= straight;
    slots.set(terminal, slot);
  };
  for (const { upper, lower, straight } of top ? box.ups : box.downs) {
    add(top ? lower : upper, orderOf(top ? upper : lower), straight);
  }
  // Turns take the outer pins, the shortest outermost.
  for (const { near, far, above } of box.turns) {
    const side = Math.sign(far.vertex.order - box.order);
    if (above === top) add(near, side * BEYOND_ANY_ORDER - far.vertex.order, false);
  }
  return [...slots.values()].sort((a, b) => a.toward / a.lines - b.toward / b.lines);
}

/** Gives free pins their offsets. A straight line takes the middle if the others fit beside it. */
export function spreadPins(boxes: Vertex[]): void {
  for (const box of boxes) {
    if (box.downs.length + box.turns.length > 1) spreadSide(slotsOf(box, false), box.width);
  }
  // Two wires between the same boxes follow the order that their upper ends just got.
  for (const box of boxes)
    for (const { upper } of box.downs) upper.bias = biasOf(upper.offset, box);
  for (const box of boxes) {
    if (box.ups.length + box.turns.length > 1) spreadSide(slotsOf(box, true), box.width);
  }
}

function spreadSide(slots: Slot[], width: number): void {
  const fixed = slots.filter((slot) => !slot.terminal.free);
  const anchor = slots.findIndex((slot) => slot.straight);
  const reach = Math.max(anchor, slots.length - 1 - anchor) + 1;
  if (!fixed.length && anchor >= 0 && width / 2 / reach >= TIGHT_SPACING) {
    const step = Math.min(WIDE_SPACING, Math.floor(width / 2 / reach));
    slots.forEach(({ terminal }, i) => {
      terminal.offset += (i - anchor) * step;
    });
    return;
  }
  // Each run of free pins shares the stretch between the fixed pins around it.
  const posts = fixed.map((slot) => slot.terminal.offset).sort((a, b) => a - b);
  const stops = [...new Set([0, ...posts, width])];
  const runs = new Map<number, Terminal[]>();
  let passed = 0;
  for (const { terminal } of slots) {
    if (terminal.free) {
      const stop = Math.min(passed && stops.indexOf(posts[passed - 1]), stops.length - 2);
      if (!runs.get(stop)?.push(terminal)) runs.set(stop, [terminal]);
    } else passed++;
  }
  for (const [stop, run] of runs) {
    const step = stop < 0 ? 0 : (stops[stop + 1] - stops[stop]) / (run.length + 1);
    run.forEach((terminal, i) => {
      const offset = (stops[stop] ?? 0) + (i + 1) * step;
      terminal.offset = step >= 4 ? Math.round(offset) : exact(offset);
    });
  }
}

/** Once boxes are placed, slides a free pin under its far end if that takes the bends away. */
export function slidePins(boxes: Vertex[]): void {
  for (const box of boxes) {
    if (box.turns.length) continue;
    if (box.ups.length > 1) slideSide(box, box.ups, true);
    if (box.downs.length > 1) slideSide(box, box.downs, false);
  }
}

function slideSide(box: Vertex, segments: Segment[], top: boolean): void {
  const near = (segment: Segment) => (top ? segment.lower : segment.upper);
  const sorted = segments.slice().sort((a, b) => near(a).offset - near(b).offset);
  const slide = (segment: Segment, i: number) => {
    const pin = near(segment);
    const wanted = xOf(top ? segment.upper : segment.lower) - box.x;
    const left = i ? near(sorted[i - 1]) : undefined;
    const right = i + 1 < sorted.length ? near(sorted[i + 1]) : undefined;
    if (!pin.free || left === pin || right === pin) return;
    if (wanted < (left?.offset ?? 0) + TIGHT_SPACING) return;
    if (wanted > (right?.offset ?? box.width) - TIGHT_SPACING) return;
    pin.offset = wanted;
  };
  sorted.forEach(slide);
  for (let i = sorted.length - 1; i >= 0; i--) slide(sorted[i], i);
}
