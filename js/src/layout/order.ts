import { orderOf, type Segment, type Vertex } from "./layers";

/** Segments swept, over all attempts: small scopes get many fresh starts, huge ones a few sweeps. */
const SWEEP_BUDGET = 60_000;
const MIN_SWEEPS = 2;
const MAX_ATTEMPTS = 24;
/** Sweeps without progress that end an attempt. */
const PATIENCE = 3;
/** Two neighbours with more pairs of segments than this are not compared. */
const MAX_PAIRS = 2000;

/** Sorts each layer so that few segments cross. */
export function orderLayers(layers: Vertex[][]): void {
  let size = 0;
  let widest = 0;
  for (const layer of layers) {
    let segments = 0;
    for (const { downs } of layer) {
      if (downs.length > 1) downs.sort((a, b) => a.upper.bias - b.upper.bias);
      segments += downs.length;
    }
    size += segments;
    widest = Math.max(widest, segments);
  }
  const scratch = new Float64Array(widest);
  let seed = 1;
  const random = () => {
    seed = (seed * 48271) % 2147483647;
    return seed / 2147483647;
  };

  let best = layers;
  let fewest = Infinity;
  const measure = () => {
    const crossings = countCrossings(layers, scratch);
    if (crossings < fewest) {
      fewest = crossings;
      best = layers.map((layer) => layer.slice());
    }
    return crossings;
  };
  let sweeps = Math.max(MIN_SWEEPS, SWEEP_BUDGET / size);
  // Few crossings leave little to gain, so they earn few attempts.
  for (let attempt = 0; sweeps > 0 && attempt < Math.min(MAX_ATTEMPTS, 6 * fewest); attempt++) {
    const fromTop = attempt % 2 === 0;
    orderDepthFirst(layers, fromTop, attempt < 2 ? undefined : random);
    let reached = measure();
    for (let pass = 0, idle = 0; fewest > 0 && idle < PATIENCE && sweeps > 0; pass++, sweeps--) {
      sweep(layers, (pass % 2 === 0) !== fromTop, pass % 4 >= 2);
      const crossings = measure();
      idle = crossings < reached ? 0 : idle + 1;
      reached = Math.min(reached, crossings);
    }
  }
  best.forEach((layer, i) => {
    layers[i] = layer;
    renumber(layer);
  });
}

function renumber(layer: Vertex[]): void {
  for (let i = 0; i < layer.length; i++) layer[i].order = i;
}

/** Places vertices as a walk meets them, which draws a tree without crossings. */
function orderDepthFirst(layers: Vertex[][], fromTop: boolean, random?: () => number): void {
  const roots = (fromTop ? layers : layers.slice().reverse()).flat();
  for (const vertex of roots) vertex.score = 0;
  for (const layer of layers) layer.length = 0;
  const stack: Vertex[] = [];
  for (const root of roots) {
    stack.push(root);
    for (let vertex = stack.pop(); vertex; vertex = stack.pop()) {
      if (vertex.score) continue;
      vertex.score = 1;
      vertex.order = layers[vertex.layer].push(vertex) - 1;
      const base = stack.length;
      const onward = fromTop ? vertex.downs : vertex.ups;
      for (let i = onward.length - 1; i >= 0; i--) {
        const top = stack.push((fromTop ? onward[i].lower : onward[i].upper).vertex) - 1;
        if (!random) continue;
        const other = base + Math.floor(random() * (top + 1 - base));
        [stack[top], stack[other]] = [stack[other], stack[top]];
      }
    }
  }
}

function sweep(layers: Vertex[][], downward: boolean, flipTies: boolean): void {
  const byScore = (a: Vertex, b: Vertex) =>
    a.score - b.score || (flipTies ? b.order - a.order : a.order - b.order);
  for (let i = 1; i < layers.length; i++) {
    const layer = layers[downward ? i : layers.length - 1 - i];
    if (layer.length < 2) continue;
    const movable: Vertex[] = [];
    for (const vertex of layer) {
      const segments = downward ? vertex.ups : vertex.downs;
      let sum = 0;
      for (const segment of segments) sum += orderOf(downward ? segment.upper : segment.lower);
      vertex.score = segments.length ? sum / segments.length : -1;
      if (segments.length) movable.push(vertex);
    }
    movable.sort(byScore);
    for (let at = 0, taken = 0; at < layer.length; at++) {
      if (layer[at].score >= 0) layer[at] = movable[taken++];
    }
    renumber(layer);
  }
  transpose(layers, flipTies);
}

/** How many crossings go away when the owners of these segments change places. */
function swapGain(left: Segment[], right: Segment[], above: boolean): number {
  if (left.length * right.length > MAX_PAIRS) return 0;
  let gain = 0;
  for (const a of left) {
    const far = orderOf(above ? a.upper : a.lower);
    for (const b of right) gain += Math.sign(far - orderOf(above ? b.upper : b.lower));
  }
  return gain;
}

/** Swaps neighbours while that helps. Swaps that change nothing let a crossing slide elsewhere. */
function transpose(layers: Vertex[][], flipTies: boolean): void {
  const stale = new Uint8Array(layers.length + 2).fill(1);
  for (let round = 0, improved = true; improved && round < 8; round++) {
    improved = false;
    for (let l = 0; l < layers.length; l++) {
      if (!stale[l + 1]) continue;
      stale[l + 1] = 0;
      const layer = layers[l];
      for (let i = 1; i < layer.length; i++) {
        const left = layer[i - 1];
        const right = layer[i];
        const above = swapGain(left.ups, right.ups, true);
        const gain = above + swapGain(left.downs, right.downs, false);
        if (gain < 0 || (gain === 0 && !(flipTies && above > 0))) continue;
        layer[i - 1] = right;
        layer[i] = left;
        left.order++;
        right.order--;
        stale[l] = stale[l + 1] = stale[l + 2] = 1;
        if (gain > 0) improved = true;
      }
    }
  }
}

/** Counts inversions by inserting lower ends into a sorted list, one upper pin after another. */
function countCrossings(layers: Vertex[][], sorted: Float64Array): number {
  let crossings = 0;
  let size = 0;
  const placeOf = (value: number) => {
    let low = 0;
    for (let high = size; low < high; ) {
      const middle = (low + high) >> 1;
      if (sorted[middle] > value) high = middle;
      else low = middle + 1;
    }
    return low;
  };
  for (const layer of layers) {
    size = 0;
    for (const { downs } of layer) {
      for (let i = 0, inserted = 0; i < downs.length; i++) {
        crossings += size - placeOf(orderOf(downs[i].lower));
        if (i + 1 < downs.length && downs[i + 1].upper.bias === downs[i].upper.bias) continue;
        for (; inserted <= i; inserted++) {
          const value = orderOf(downs[inserted].lower);
          const at = placeOf(value);
          if (at < size) sorted.copyWithin(at + 1, at, size);
          sorted[at] = value;
          size++;
        }
      }
    }
  }
  return crossings;
}
