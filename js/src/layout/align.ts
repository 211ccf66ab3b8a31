import { isSolid, type Segment, type Terminal, type Vertex, verticesOf } from "./layers";
import { CROWDED_BOXES } from "./ranks";

const MAIN_PATH_WEIGHT = 200;
const TRUNK_WEIGHT = 60;
/** Earned in full by a segment on a path as long as the main one. */
const PATH_WEIGHT = 20;
const BASE_WEIGHT = 4;

/** Chooses the segments to draw vertically: at most one on each side of a vertex, none crossing. */
export function chooseStraightSegments(layers: Vertex[][]): void {
  weighSegments(layers);
  releaseWrappedRows(layers);
  for (let l = 0; l + 1 < layers.length; l++) markHeaviestMatching(layers[l], layers[l + 1].length);
}

/** A vertex's share in the length of a path. Ports count, as the way through the scope matters. */
function lengthOf({ kind, height }: Vertex): number {
  return kind === "box" ? 20 + Math.round(height) : kind === "port" ? 100 : 0;
}

function weighSegments(layers: Vertex[][]): void {
  const vertices = verticesOf(layers);

  const below = (segment: Segment) => segment.lower.vertex.reach;
  let start = vertices[0];
  let longest = 1;
  for (let i = vertices.length - 1; i >= 0; i--) {
    const vertex = vertices[i];
    const length = vertex.downs.reduce((most, s) => Math.max(most, below(s)), 0) + lengthOf(vertex);
    vertex.reach = length;
    if (length >= longest) {
      longest = length;
      start = vertex;
    }
  }
  for (const vertex of vertices) {
    const above = vertex.ups.reduce((most, s) => Math.max(most, s.upper.vertex.score), 0);
    vertex.score = above + lengthOf(vertex);
    for (const segment of vertex.downs) {
      const share = Math.min(1, (vertex.score + below(segment)) / longest);
      if (!isSolid(vertex) && !isSolid(segment.lower.vertex)) segment.weight = TRUNK_WEIGHT;
      else segment.weight = BASE_WEIGHT + Math.round(PATH_WEIGHT * share);
    }
  }
  for (let vertex = start; vertex?.downs.length; ) {
    const rest = vertex.reach - lengthOf(vertex);
    const tied = vertex.downs.filter((segment) => below(segment) === rest);
    tied.sort((a, b) => a.lower.vertex.order - b.lower.vertex.order);
    const middle = tied[(tied.length - 1) >> 1];
    middle.weight = MAIN_PATH_WEIGHT;
    vertex = middle.lower.vertex;
  }
}

/** Rows of a wrapped rank can only lie under each other if their wires are free to run aside. */
function releaseWrappedRows(layers: Vertex[][]): void {
  const isBox = (vertex: Vertex) => vertex.kind === "box";
  const hasBox = layers.map((layer) => layer.some(isBox));
  const isInTheWay = ({ vertex }: Terminal) => vertex.kind === "trunk" && hasBox[vertex.layer];
  for (const layer of layers) {
    const row = layer.length < CROWDED_BOXES ? [] : layer.filter(isBox);
    if (row.length < CROWDED_BOXES) continue;
    for (const { ups, downs } of row) {
      for (const segment of ups) if (isInTheWay(segment.upper)) segment.weight = 0;
      for (const segment of downs) if (isInTheWay(segment.lower)) segment.weight = 0;
    }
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
    const extended = downs
      .filter((segment) => segment.weight)
      .map((last) => {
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
