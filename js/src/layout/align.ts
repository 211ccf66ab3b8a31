import { isSolid, type Segment, type Vertex } from "./layers";

const MAIN_PATH_WEIGHT = 200;
const TRUNK_WEIGHT = 60;
/** Earned in full by a segment on a path as long as the main one. */
const PATH_WEIGHT = 20;
const BASE_WEIGHT = 4;

/** Chooses the segments to draw vertically: at most one on each side of a vertex, none crossing. */
export function chooseStraightSegments(layers: Vertex[][]): void {
  weighSegments(layers);
  for (let l = 0; l + 1 < layers.length; l++) markHeaviestMatching(layers[l], layers[l + 1].length);
}

/** A vertex's share in the length of a path. Ports count, as the way through the scope matters. */
function lengthOf({ kind, height }: Vertex): number {
  return kind === "box" ? 20 + Math.round(height) : kind === "port" ? 100 : 0;
}

const isDrawn = (s: Segment) => s.upper.vertex.kind !== "turn" && s.lower.vertex.kind !== "turn";

function weighSegments(layers: Vertex[][]): void {
  const vertices = layers.flat();
  const toEnd = new Map<Vertex, number>();
  const below = (segment: Segment) => toEnd.get(segment.lower.vertex) ?? 0;
  let start = vertices[0];
  let longest = 1;
  for (let i = vertices.length - 1; i >= 0; i--) {
    const vertex = vertices[i];
    const length = vertex.downs.reduce((most, s) => Math.max(most, below(s)), 0) + lengthOf(vertex);
    toEnd.set(vertex, length);
    if (length >= longest && vertex.kind !== "turn") {
      longest = length;
      start = vertex;
    }
  }
  for (const vertex of vertices) {
    const above = vertex.ups.reduce((most, s) => Math.max(most, s.upper.vertex.score), 0);
    vertex.score = above + lengthOf(vertex);
    for (const segment of vertex.downs) {
      const share = Math.min(1, (vertex.score + below(segment)) / longest);
      if (!isDrawn(segment)) segment.weight = 1;
      else if (!isSolid(vertex) && !isSolid(segment.lower.vertex)) segment.weight = TRUNK_WEIGHT;
      else segment.weight = BASE_WEIGHT + Math.round(PATH_WEIGHT * share);
    }
  }
  for (let vertex = start; vertex?.downs.length; ) {
    const rest = (toEnd.get(vertex) ?? 0) - lengthOf(vertex);
    const tied = vertex.downs.filter((segment) => below(segment) === rest);
    tied.sort((a, b) => a.lower.vertex.order - b.lower.vertex.order);
    const middle = tied[(tied.length - 1) >> 1];
    if (isDrawn(middle)) middle.weight = MAIN_PATH_WEIGHT;
    vertex = middle.lower.vertex;
  }
}

interface Matching {
  last: Segment;
  rest: Matching | undefined;
  weight: number;
}

/** The heaviest increasing subsequence, with a Fenwick tree of the best matching left of a place. */
function markHeaviestMatching(layer: Vertex[], lowerCount: number): void {
  const tree = new Array<Matching | undefined>(lowerCount + 1).fill(undefined);
  const bestBefore = (order: number) => {
    let best: Matching | undefined;
    for (let i = order; i > 0; i -= i & -i) {
      if ((tree[i]?.weight ?? 0) > (best?.weight ?? 0)) best = tree[i];
    }
    return best;
  };
  for (const { downs } of layer) {
    const extended = downs.filter(isDrawn).map((last) => {
      const rest = bestBefore(last.lower.vertex.order);
      return { last, rest, weight: last.weight + (rest?.weight ?? 0) };
    });
    for (const matching of extended) {
      for (let i = matching.last.lower.vertex.order + 1; i <= lowerCount; i += i & -i) {
        if (matching.weight > (tree[i]?.weight ?? 0)) tree[i] = matching;
      }
    }
  }
  for (let at = bestBefore(lowerCount); at; at = at.rest) at.last.straight = true;
}
