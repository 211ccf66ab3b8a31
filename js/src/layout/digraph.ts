/** Adjacency lists: `next[v]` holds the nodes one step from `v`. */
export type Adjacency = number[][];

export function emptyLists<T>(count: number): T[][] {
  const lists: T[][] = [];
  for (let i = 0; i < count; i++) lists.push([]);
  return lists;
}

/** Most lists here hold one item, and a push onto an empty array reserves room for seventeen. */
export function appended<T>(list: T[], item: T): T[] {
  if (!list.length) return [item];
  list.push(item);
  return list;
}

export function range(count: number): number[] {
  const all: number[] = [];
  for (let i = 0; i < count; i++) all.push(i);
  return all;
}

export function reversed(next: Adjacency): Adjacency {
  const previous = emptyLists<number>(next.length);
  next.forEach((heads, tail) => {
    for (const head of heads) previous[head] = appended(previous[head], tail);
  });
  return previous;
}

/** Depth-first finishing order. `treeOf` is filled with the root from which each node was found. */
export function postorder(
  next: Adjacency,
  roots: number[],
  treeOf = new Int32Array(next.length),
): number[] {
  const cursor = new Int32Array(next.length).fill(-1);
  const finished: number[] = [];
  const stack: number[] = [];
  for (const root of roots) {
    if (cursor[root] >= 0) continue;
    cursor[root] = 0;
    stack.push(root);
    while (stack.length) {
      const node = stack[stack.length - 1];
      if (cursor[node] < next[node].length) {
        const child = next[node][cursor[node]++];
        if (cursor[child] >= 0) continue;
        cursor[child] = 0;
        stack.push(child);
      } else {
        treeOf[node] = root;
        finished.push(node);
        stack.pop();
      }
    }
  }
  return finished;
}

const SEARCH_BUDGET = 200_000;

/** Drops the edges that close cycles, choosing among those that point to an earlier node. */
export function withoutCycles(next: Adjacency): Adjacency {
  if (next.every((heads, tail) => heads.every((head) => head > tail))) return next;
  const component = new Int32Array(next.length);
  postorder(reversed(next), postorder(next, range(next.length)).reverse(), component);
  const isSafe = (tail: number, head: number) => head > tail || component[head] !== component[tail];
  const kept = next.map((heads, tail) => heads.filter((head) => isSafe(tail, head)));

  // Not every backward edge of a strong component has to go: restore those that close nothing.
  let budget = SEARCH_BUDGET;
  const mayReach = (from: number, to: number) => {
    const seen = new Set([from]);
    for (const node of seen) {
      budget -= 1 + kept[node].length;
      if (node === to || budget < 0) return true;
      for (const head of kept[node]) if (component[head] === component[to]) seen.add(head);
    }
    return false;
  };
  next.forEach((heads, tail) => {
    for (const head of heads)
      if (!isSafe(tail, head) && !mayReach(head, tail)) kept[tail].push(head);
  });
  return kept;
}
