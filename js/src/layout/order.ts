import { countCrossings } from "./crossings";
import { orderOf, type Segment, type Vertex, verticesOf } from "./layers";
import { reinsertPaths } from "./reinsert";

/** Steps of work over all attempts: small scopes get many fresh starts, huge ones two sweeps. */
const WORK_BUDGET = 1_000_000;
const STEPS_PER_SWEPT_SEGMENT = 30;
const MAX_ATTEMPTS = 12;
/** Few crossings leave little to gain, so they earn few attempts. */
const ATTEMPTS_PER_CROSSING = 3;
/** Two neighbours with more pairs of segments than this are not compared. */
const MAX_PAIRS = 2000;

/** The Park-Miller generator: numbers in (0, 1) that are the same on every run. */
export function seededRandom(seed: number): () => number {
  let state = seed;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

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
  const random = seededRandom(1);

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
  let budget = WORK_BUDGET;
  const attempts = () => Math.min(MAX_ATTEMPTS, ATTEMPTS_PER_CROSSING * fewest);
  for (let attempt = 0; budget > 0 && attempt < attempts(); attempt++) {
    const fromTop = attempt % 2 === 0;
    orderDepthFirst(layers, fromTop, attempt < 2 ? undefined : random);
    let crossings = measure();
    for (const downward of [!fromTop, fromTop]) {
      if (!fewest) break;
      sweep(layers, downward);
      transpose(layers);
      crossings = measure();
      budget -= STEPS_PER_SWEPT_SEGMENT * size;
    }
    for (let before = Infinity; crossings < before && fewest > 0 && budget > 0; ) {
      before = crossings;
      budget -= reinsertPaths(layers, random, budget) + size;
      crossings = measure();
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
  const roots = verticesOf(fromTop ? layers : layers.slice().reverse());
  for (const vertex of roots) vertex.score = 0;
  for (const layer of layers) layer.length = 0;
  const stack: Vertex[] = [];
  for (const root of roots) {
    stack.push(root);
    for (let vertex = stack.pop(); vertex; vertex = stack.pop()) {
      if (vertex.score) continue;
      vertex.score = 1;
      vertex.order = layers[vertex.layer].push(vertex) - 1;
      for (const { far } of vertex.turns) stack.push(far.vertex);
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

/** Sorts each layer by the mean position of its neighbours in the layer before. */
function sweep(layers: Vertex[][], downward: boolean): void {
  for (let i = 1; i < layers.length; i++) {
    const layer = layers[downward ? i : layers.length - 1 - i];
    if (layer.length < 2) continue;
    const movable: Vertex[] = [];
    for (const vertex of layer) {
      const segments = downward ? vertex.ups : vertex.downs;
      let sum = 0;
      for (const segment of segments) sum += orderOf(downward ? segment.upper : segment.lower);
      vertex.score = segments.length ? sum / segments.length : -1;
    }
    for (const vertex of layer) {
      // The leg of a back edge stays by the box that it turns round to.
      if (vertex.score < 0 && vertex.turns.length) vertex.score = vertex.turns[0].far.vertex.score;
      if (vertex.score >= 0) movable.push(vertex);
    }
    movable.sort((a, b) => a.score - b.score);
    for (let at = 0, taken = 0; at < layer.length; at++) {
      if (layer[at].score >= 0) layer[at] = movable[taken++];
    }
    renumber(layer);
  }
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

/** Swaps neighbours while that helps. */
function transpose(layers: Vertex[][]): void {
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
        if (above + swapGain(left.downs, right.downs, false) <= 0) continue;
        layer[i - 1] = right;
        layer[i] = left;
        left.order++;
        right.order--;
        stale[l] = stale[l + 1] = stale[l + 2] = 1;
        improved = true;
      }
    }
  }
}
