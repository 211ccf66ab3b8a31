import {
  type Adjacency,
  appended,
  emptyLists,
  postorder,
  range,
  reversed,
  withoutCycles,
} from "./digraph";
import { BORDER, CHIP, type Part } from "./parts";
import { type Constraint, solve } from "./simplex";
import { trunkBudget } from "./stubs";

const BOX_WEIGHT = 24;
/** Lighter, so that a side branch stays by its consumer or producer and not by the border. */
const BORDER_WEIGHT = 18;
/** A rank wraps only past both of these. */
export const CROWDED_BOXES = 16;
const CROWDED_WIDTH = 2400;
/** A box's share of the gaps around it, when estimating how much room it takes. */
const MARGIN = 30;

/** The rank of each box, from 1, with none skipped. Edges point down, except to close a cycle. */
export function rankBoxes(part: Part): number[] {
  const all = emptyLists<number>(part.boxes.length);
  for (const { source, ends } of part.wires) {
    if (source.box < 0) continue;
    for (const { box } of ends) if (box >= 0) all[source.box] = appended(all[source.box], box);
  }
  const next = withoutCycles(all);
  const previous = reversed(next);
  const sinks = range(next.length).filter((box) => !next[box].length);
  const order = postorder(previous, sinks);
  return wrapCrowdedRanks(part, shortestRanks(part, next, order), previous, order);
}

function shortestRanks({ boxes, wires }: Part, next: Adjacency, order: number[]): number[] {
  // The solver's nodes: the top border, the boxes, the bottom border.
  const bottom = boxes.length + 1;
  const place = new Int32Array(bottom + 1).fill(bottom);
  place[0] = 0;
  order.forEach((box, i) => {
    place[box + 1] = i + 1;
  });
  const constraints: Constraint[] = [{ tail: 0, head: bottom, gap: 1, weight: BOX_WEIGHT }];
  const upwardPull = new Int32Array(bottom + 1);
  const fed = new Uint8Array(bottom + 1);
  const link = (tail: number, head: number, weight: number) => {
    constraints.push({ tail, head, gap: 1, weight });
    upwardPull[head] += weight;
    upwardPull[tail] -= weight;
    fed[head] = 1;
  };
  for (const { source, ends } of wires) {
    if (source.box === CHIP) continue;
    for (const { box } of ends) {
      const tail = source.box + 1;
      const head = box === BORDER ? bottom : box + 1;
      const weight = source.box === BORDER || box === BORDER ? BORDER_WEIGHT : BOX_WEIGHT;

      if (place[tail] < place[head]) link(tail, head, weight);
      // An edge that closes a cycle is kept short too.
      else if (tail !== head) link(head, tail, 1);
    }
  }
  next.forEach((heads, box) => {
    if (!fed[box + 1]) link(0, box + 1, 0);
    if (!heads.length) link(box + 1, bottom, 0);
  });
  const rank = Array.from(solve(bottom + 1, constraints).subarray(1, bottom));

  // Settles ties toward the consumer, and finishes the job if the solver ran out of budget.
  for (let i = order.length - 1; i >= 0; i--) {
    const box = order[i];
    if (upwardPull[box + 1] > 0 || !next[box].length) continue;
    rank[box] = next[box].reduce((least, head) => Math.min(least, rank[head]), Infinity) - 1;
  }
  return withoutGaps(rank);
}

function withoutGaps(rank: number[]): number[] {
  const renumbered = new Int32Array(rank.reduce((a, b) => Math.max(a, b), 0) + 1);
  for (const r of rank) renumbered[r] = 1;
  for (let r = 1; r < renumbered.length; r++) renumbered[r] += renumbered[r - 1];
  return rank.map((r) => renumbered[r]);
}

function trunkLength({ wires }: Part, rank: number[]): number {
  const bottom = rank.reduce((a, b) => Math.max(a, b), 0) + 1;
  let total = 0;
  for (const { source, ends } of wires) {
    if (source.box === CHIP) continue;
    const from = source.box === BORDER ? 0 : rank[source.box];
    total += ends.reduce((to, { box }) => Math.max(to, box < 0 ? bottom : rank[box]), from) - from;
  }
  return total;
}

/** Pushes boxes down out of full ranks, as far as the longer wires stay affordable. */
function wrapCrowdedRanks(part: Part, rank: number[], previous: Adjacency, order: number[]) {
  if (rank.length <= CROWDED_BOXES) return rank;
  const area = part.boxes.reduce((sum, b) => sum + (b.width + MARGIN) * (b.height + MARGIN), 0);
  for (let limit = Math.max(CROWDED_WIDTH, Math.sqrt(2 * area)); ; limit *= 2) {
    const wrapped = rank.slice();
    const counts = new Int32Array(2 * rank.length + 2);
    const widths = new Float64Array(counts.length);
    let wraps = false;
    for (const box of order) {
      let r = previous[box].reduce((least, tail) => Math.max(least, wrapped[tail] + 1), rank[box]);
      for (; counts[r] >= CROWDED_BOXES && widths[r] >= limit; r++) wraps = true;
      wrapped[box] = r;
      counts[r]++;
      widths[r] += part.boxes[box].width + MARGIN;
    }
    if (!wraps) return rank;
    const added = trunkLength(part, wrapped) - trunkLength(part, rank);
    if (added <= trunkBudget(part) / 2) return withoutGaps(wrapped);
  }
}
