import type { Point, Size } from "./types";

export const PACKING_GAP = 16;
/** Packed blocks are about this many times as wide as high, like the view. */
const ASPECT = 2;
/** Items whose widths differ by less than this are centred in equal cells. */
const GRID_TOLERANCE = 200;

export const areaOf = ({ width, height }: Size) => (width + PACKING_GAP) * (height + PACKING_GAP);

/** Sets items in rows, in reading order. The block may be `freeHeight` high at no cost. */
export function pack(items: Size[], freeHeight: number): Size & { places: Point[] } {
  const widest = items.reduce((most, item) => Math.max(most, item.width), 0);
  const isGrid = items.every((item) => widest - item.width < GRID_TOLERANCE);
  const cells = isGrid ? items.map(({ height }) => ({ width: widest, height })) : items;
  const area = cells.reduce((sum, cell) => sum + areaOf(cell), 0);
  const rowWidth = area / Math.max(freeHeight, Math.sqrt(area / ASPECT));

  let x = 0;
  let y = 0;
  let width = 0;
  let height = 0;
  const places = cells.map((cell, i) => {
    if (x > 0 && x + cell.width / 2 > Math.max(rowWidth, widest)) {
      x = 0;
      y = height + PACKING_GAP;
    }
    const place = { x: x + Math.floor((cell.width - items[i].width) / 2), y };
    width = Math.max(width, x + cell.width);
    height = Math.max(height, y + cell.height);
    x += Math.ceil(cell.width) + PACKING_GAP;
    return place;
  });
  return { width, height, places };
}
