import { countedTurns, turnCrossings } from "./crossings";
import { orderOf, type Terminal, type Vertex, verticesOf } from "./layers";

/** The work grows with the square of a layer's size, so wider layers and hubs stay as they are. */
const MAX_WIDTH = 96;
/** The price of leaving one's place, in crossings: ties change nothing. */
const MOVE_COST = 1 / 4096;

/**
 * Cuts the graph into downward paths, takes each out and puts it back where it crosses least.
 * That moves a whole trunk or side branch past another, which no swap of neighbours can do.
 * Returns the work done, which passes `budget` by one path at most.
 */
export function reinsertPaths(layers: Vertex[][], random: () => number, budget: number): number {
  const isOpen = ({ score, layer, ups, downs }: Vertex) =>
    !score && Math.max(layers[layer].length, ups.length, downs.length) <= MAX_WIDTH;
  const vertices = verticesOf(layers);
  for (const vertex of vertices) vertex.score = 0;
  const widest = layers.reduce((most, layer) => Math.max(most, layer.length), 1);
  const table = new Float64Array(Math.min(widest, MAX_WIDTH) ** 2);
  let work = 0;
  for (let i = 0; i < vertices.length && work < budget; i++) {
    const path: Vertex[] = [];
    for (let vertex: Vertex | undefined = vertices[i]; vertex && isOpen(vertex); ) {
      vertex.score = 1;
      path.push(vertex);
      const onward: Vertex[] = vertex.downs.map((segment) => segment.lower.vertex).filter(isOpen);
      vertex = onward[Math.floor(random() * onward.length)];
    }
    if (path.length) work += reinsert(path, layers, table);
  }
  return work;
}

/** A shortest path over the slots, that is the places in each layer once the path is taken out. */
function reinsert(path: Vertex[], layers: Vertex[][], table: Float64Array): number {
  let work = 0;
  let costs = [0];
  const cameFrom: number[][] = [];
  for (let step = 0; step <= path.length; step++) {
    const upper = step ? path[step - 1] : undefined;
    const lower = step < path.length ? path[step] : undefined;
    const rows = costs.length;
    const columns = lower ? layers[lower.layer].length : 1;
    work += tabulate(table, rows, columns, layers[path[0].layer + step - 1] ?? [], upper, lower);

    const next: number[] = [];
    const choices: number[] = [];
    for (let j = 0; j < columns; j++) {
      let best = 0;
      let least = Infinity;
      for (let i = 0; i < rows; i++) {
        const cost = costs[i] + table[i * columns + j];
        if (cost < least) {
          least = cost;
          best = i;
        }
      }
      choices.push(best);
      next.push(least + (j === lower?.order ? 0 : MOVE_COST));
    }
    if (lower) work += addTurnCosts(next, layers[lower.layer], lower);
    cameFrom.push(choices);
    costs = next;
  }
  for (let step = path.length - 1, slot = 0; step >= 0; step--) {
    slot = cameFrom[step + 1][slot];
    const { layer, order } = path[step];
    if (slot === order) continue;
    const row = layers[layer];
    row.splice(slot, 0, ...row.splice(order, 1));
    for (let i = 0; i < row.length; i++) row[i].order = i;
  }
  return work;
}

/**
 * How `a` compares with `b` when `moved` is in slot 0: -1, 0 or 1.
 * The comparison flips from the slot that `flipSlot` gives.
 */
function firstSign(a: Terminal, b: Terminal, moved?: Vertex): number {
  if (a.vertex !== b.vertex && a.vertex === moved) return -1;
  if (a.vertex !== b.vertex && b.vertex === moved) return 1;
  return Math.sign(orderOf(a) - orderOf(b));
}

/** Zero if the comparison never flips. */
function flipSlot(a: Vertex, b: Vertex, moved?: Vertex): number {
  if (a === b || !moved || (a !== moved && b !== moved)) return 0;
  const { order } = a === moved ? b : a;
  return order > moved.order ? order : order + 1;
}

/** Fills the table with one channel's crossings, less a constant, for each pair of slots. */
function tabulate(
  table: Float64Array,
  rows: number,
  columns: number,
  above: Vertex[],
  upper?: Vertex,
  lower?: Vertex,
): number {
  let work = rows * columns;
  table.fill(0, 0, work);
  if (work === 1) return work;
  // Two segments cross if their ends compare in opposite ways: record where that changes.
  const moving = (upper?.downs ?? []).concat(
    lower?.ups.filter((s) => s.upper.vertex !== upper) ?? [],
  );
  for (const a of moving) {
    for (const { downs } of above) {
      work += downs.length;
      for (const b of downs) {
        const i = flipSlot(a.upper.vertex, b.upper.vertex, upper);
        const j = flipSlot(a.lower.vertex, b.lower.vertex, lower);
        // A pair of moving segments comes up twice.
        const share = b.upper.vertex === upper || b.lower.vertex === lower ? 0.5 : 1;
        const change =
          share * firstSign(a.upper, b.upper, upper) * firstSign(a.lower, b.lower, lower);
        if (i) table[i * columns] += change;
        if (j) table[j] += change;
        if (i && j) table[i * columns + j] -= 2 * change;
      }
    }
  }
  for (let i = 0, at = 0; i < rows; i++) {
    for (let j = 0, sum = 0; j < columns; j++, at++) {
      sum += table[at];
      table[at] = i ? sum + table[at - columns] : sum;
    }
  }
  return work;
}

function addTurnCosts(costs: number[], layer: Vertex[], moved: Vertex): number {
  const legs = countedTurns(layer);
  if (!legs) return 0;
  const { order } = moved;
  for (let slot = 0; slot < costs.length; slot++) {
    moved.order = slot > order ? slot + 0.5 : slot - 0.5;
    costs[slot] += turnCrossings(layer);
  }
  moved.order = order;
  return (legs * layer.length * layer.length) / 2;
}
