import { orderOf, type Vertex } from "./layers";

const MAX_LEGS = 256;

/** The crossings that the layers' order implies. `scratch` must hold any one channel's segments. */
export function countCrossings(layers: Vertex[][], scratch: Float64Array): number {
  let crossings = 0;
  for (const layer of layers) {
    if (layer.length) crossings += segmentCrossings(layer, scratch) + turnCrossings(layer);
  }
  return crossings;
}

/** Counts inversions by inserting lower ends into a sorted list, one upper pin after another. */
function segmentCrossings(layer: Vertex[], sorted: Float64Array): number {
  let crossings = 0;
  let size = 0;
  for (const { downs } of layer) {
    for (let i = 0, inserted = 0; i < downs.length; i++) {
      crossings += size - placeOf(orderOf(downs[i].lower), sorted, size);
      if (i + 1 < downs.length && downs[i + 1].upper.bias === downs[i].upper.bias) continue;
      for (; inserted <= i; inserted++) {
        const value = orderOf(downs[inserted].lower);
        const at = placeOf(value, sorted, size);
        if (at < size) sorted.copyWithin(at + 1, at, size);
        sorted[at] = value;
        size++;
      }
    }
  }
  return crossings;
}

function placeOf(value: number, sorted: Float64Array, size: number): number {
  let low = 0;
  for (let high = size; low < high; ) {
    const middle = (low + high) >> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The number of turns' legs in a layer, or zero if they are too many to weigh. */
export function countedTurns(layer: Vertex[]): number {
  let legs = 0;
  for (const { turns } of layer) legs += turns.length;
  return legs > MAX_LEGS ? 0 : legs;
}

/** A turn crosses each line that has exactly one end between its two legs. */
export function turnCrossings(layer: Vertex[]): number {
  if (!countedTurns(layer)) return 0;
  let crossings = 0;
  for (const { turns } of layer) {
    for (const { wire, near, far, above } of turns) {
      const a = orderOf(near);
      const b = orderOf(far);
      if (a > b) continue;
      for (const other of layer) {
        for (const segment of above ? other.ups : other.downs) {
          const end = orderOf(above ? segment.lower : segment.upper);
          if (a < end && end < b && segment.wire !== wire) crossings++;
        }
        for (const turn of other.turns) {
          if (turn.above !== above || turn.wire === wire) continue;
          const end = orderOf(turn.near);
          if (a < end && end < b && orderOf(turn.far) > b) crossings++;
        }
      }
    }
  }
  return crossings;
}
