import { emptyLists } from "./digraph";
import { isSolid, type Terminal, type Vertex, xOf } from "./layers";
import { type Constraint, solve } from "./simplex";

const BOX_GAP = 20;
const LINE_TO_BOX_GAP = 14;
const LINE_GAP = 10;
/** Ports are drawn as small circles. */
const PORT_GAP = 14;
const RELAXATIONS = 4;

/** A neighbouring column, and the distance to it that is required or wanted. */
interface Tie {
  column: number;
  distance: number;
}

function gapBetween(left: Vertex, right: Vertex): number {
  if (left.kind === "port" || right.kind === "port") return PORT_GAP;
  if (isSolid(left) && isSolid(right)) return BOX_GAP;
  return isSolid(left) || isSolid(right) ? LINE_TO_BOX_GAP : LINE_GAP;
}

/**
 * Sets every vertex's x. Straight segments join vertices into rigid columns, which are then placed
 * so that the remaining segments run the least distance sideways.
 */
export function placeColumns(layers: Vertex[][]): void {
  // Until the end, `score` is a vertex's column, from 1, and `x` is relative to that column.
  let count = 1;
  const constraints: Constraint[] = [];
  /** Columns run side by side through many layers, so one constraint keeps their widest gap. */
  const latest: Constraint[] = [];
  for (const layer of layers) {
    let left: Vertex | undefined;
    for (const vertex of layer) {
      const above = vertex.ups.find((segment) => segment.straight);
      vertex.score = above ? above.upper.vertex.score : count++;
      vertex.x = above ? xOf(above.upper) - above.lower.offset : 0;
      const gap = (left ? left.x + left.width + gapBetween(left, vertex) : 0) - vertex.x;
      const tail = left?.score ?? 0;
      const known = above && latest[vertex.score - 1];
      if (known?.tail === tail) known.gap = Math.max(known.gap, gap);
      else {
        latest[vertex.score - 1] = { tail, head: vertex.score, gap, weight: 0 };
        constraints.push(latest[vertex.score - 1]);
      }
      left = vertex;
    }
  }
  const lefts = emptyLists<Tie>(count);
  const rights = emptyLists<Tie>(count);
  for (const { tail, head, gap } of constraints) {
    lefts[head].push({ column: tail, distance: gap });
    rights[tail].push({ column: head, distance: -gap });
  }

  // A bent segment costs its width: one more node, left of both its ends, pulled toward each.
  let nodes = count;
  const wishes = emptyLists<Tie>(count);
  const pullTogether = (p: Terminal, q: Terminal, weight: number) => {
    const from = p.vertex.score;
    const to = q.vertex.score;
    if (from === to || !weight) return;
    constraints.push({ tail: nodes, head: from, gap: -xOf(p), weight });
    constraints.push({ tail: nodes++, head: to, gap: -xOf(q), weight });
    wishes[from].push({ column: to, distance: xOf(q) - xOf(p) });
    wishes[to].push({ column: from, distance: xOf(p) - xOf(q) });
  };
  for (const layer of layers) {
    for (const { downs, turns, kind } of layer) {
      for (const { upper, lower, weight } of downs) pullTogether(upper, lower, weight);
      if (kind === "trunk") for (const { near, far } of turns) pullTogether(near, far, 1);
    }
  }
  const x = solve(nodes, constraints);

  // The solver leaves ties at one extreme, and stops early on huge scopes: move to the medians.
  const at = (tie: Tie) => x[tie.column] + tie.distance;
  const columns = Array.from({ length: count - 1 }, (_, i) => i + 1).sort((a, b) => x[a] - x[b]);
  for (let round = 0; round < RELAXATIONS; round++) {
    for (const column of columns.reverse()) {
      const wanted = wishes[column].map(at).sort((a, b) => a - b);
      if (!wanted.length) continue;
      const low = wanted[(wanted.length - 1) >> 1];
      let best = Math.min(Math.max(x[column], low), wanted[wanted.length >> 1]);
      for (const tie of rights[column]) best = Math.min(best, at(tie));
      for (const tie of lefts[column]) if (tie.column) best = Math.max(best, at(tie));
      x[column] = best;
    }
  }
  for (const layer of layers) for (const vertex of layer) vertex.x += x[vertex.score];
}
