import { appended, emptyLists, postorder } from "./digraph";

/** Requires `value[head] - value[tail] >= gap`, and costs `weight` per unit of that difference. */
export interface Constraint {
  tail: number;
  head: number;
  gap: number;
  weight: number;
}

/** Steps of work after which the current, always feasible, values are returned. */
const WORK_BUDGET = 1_500_000;
/** How many improving tree edges are compared before the best of them leaves the tree. */
const CANDIDATES = 12;

/**
 * Network simplex: the cheapest values that meet acyclic constraints, with node 0 at zero.
 * A node that node 0 does not reach must have only outgoing constraints, to nodes that it does.
 */
export function solve(count: number, constraints: Constraint[]): Float64Array {
  const value = new Float64Array(count).fill(-Infinity);
  const incident = emptyLists<Constraint>(count);
  const next = emptyLists<number>(count);
  /** The cost of raising a node's whole subtree by one: the cut value of its tree edge. */
  const pull = new Float64Array(count);
  for (const edge of constraints) {
    incident[edge.tail].push(edge);
    incident[edge.head].push(edge);
    next[edge.tail] = appended(next[edge.tail], edge.head);
    pull[edge.head] += edge.weight;
    pull[edge.tail] -= edge.weight;
  }

  const parent = new Int32Array(count).fill(-1);
  const treeEdge = new Array<Constraint | undefined>(count).fill(undefined);
  const attach = (node: number, edge: Constraint) => {
    treeEdge[node] = edge;
    parent[node] = edge.tail + edge.head - node;
  };
  value[0] = 0;
  const parentsFirst = postorder(next, [0]).reverse();
  for (const node of parentsFirst) {
    for (const edge of incident[node]) {
      if (edge.tail !== node || value[node] + edge.gap <= value[edge.head]) continue;
      value[edge.head] = value[node] + edge.gap;
      attach(edge.head, edge);
    }
  }
  for (let node = 1; node < count; node++) {
    if (value[node] > -Infinity) continue;
    value[node] = Infinity;
    for (const edge of incident[node]) {
      if (value[edge.head] - edge.gap >= value[node]) continue;
      value[node] = value[edge.head] - edge.gap;
      attach(node, edge);
    }
    parentsFirst.push(node);
  }
  for (let i = count - 1; i > 0; i--) pull[parent[parentsFirst[i]]] += pull[parentsFirst[i]];

  const movedIn = new Int32Array(count);
  const subtree = new Int32Array(count);
  let cursor = 0;
  let work = 0;
  // The cap on pivots also ends the rare cycle of pivots that move nothing.
  for (let pivot = 1; pivot < 8 * count && work < WORK_BUDGET; pivot++) {
    let top = 0;
    let steepest = 0;
    for (let seen = 0, found = 0; seen < count && found < CANDIDATES; seen++, work++) {
      cursor = cursor + 1 < count ? cursor + 1 : 0;
      const gain = treeEdge[cursor]?.head === cursor ? -pull[cursor] : pull[cursor];
      if (cursor === 0 || gain <= 0) continue;
      found++;
      if (gain > steepest) {
        steepest = gain;
        top = cursor;
      }
    }
    if (!top) break;

    let size = 1;
    subtree[0] = top;
    for (let i = 0; i < size; i++) {
      const node = subtree[i];
      movedIn[node] = pivot;
      for (const edge of incident[node]) {
        const other = edge.tail + edge.head - node;
        if (treeEdge[other] === edge) subtree[size++] = other;
      }
      work += incident[node].length;
    }

    const total = pull[top];
    let entering = constraints[0];
    let slack = Infinity;
    for (let i = 0; i < size && slack > 0; i++) {
      for (const edge of incident[subtree[i]]) {
        if (movedIn[total < 0 ? edge.head : edge.tail] === pivot) continue;
        const room = value[edge.head] - value[edge.tail] - edge.gap;
        if (room < slack) {
          slack = room;
          entering = edge;
        }
      }
    }
    for (let i = 0; i < size; i++) value[subtree[i]] += total < 0 ? slack : -slack;

    // Hang the subtree from the entering edge, which reverses the path up to its old top.
    for (let node = parent[top]; node > 0; node = parent[node], work++) pull[node] -= total;
    const newTop = total < 0 ? entering.tail : entering.head;
    for (let node = newTop, edge = entering, below = 0; ; ) {
      const oldParent = parent[node];
      const oldEdge = treeEdge[node] as Constraint;
      const oldPull = pull[node];
      attach(node, edge);
      pull[node] = total - below;
      if (node === top) break;
      node = oldParent;
      edge = oldEdge;
      below = oldPull;
    }
    for (let node = parent[newTop]; node > 0; node = parent[node], work++) pull[node] += total;
  }
  return value;
}
