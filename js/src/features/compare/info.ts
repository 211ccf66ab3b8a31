/** What graphwidget/widget/features/compare.py sends. */

import type { App } from "../../app.ts";
import { useAnswer } from "../../data/use-answer.ts";
import type { Cell } from "../../protocol.ts";

/** A tensor with no partner has only a name. */
export type Pair = {
  name: string;
  other: string;
  matched_by: string;
  error: Cell;
  added: Cell;
  max_abs: Cell;
  tolerance: number;
  diverged: boolean;
  basis: string;
};

export interface CompareInfo {
  message: string;
  notes: string[];
  first: string | null;
  /** Values were compared, and the outputs are within their tolerance. */
  sure: boolean;
}

export function compareInfo(app: App): CompareInfo | undefined {
  return app.feature<CompareInfo>("compare");
}

export function usePairs(app: App): Pair[] {
  return useAnswer<{ rows: Pair[] }>(app, "compare.pairs", {}).data?.rows ?? [];
}

/** Infinity travels as text. */
export function sizeOf(value: Cell): number {
  return typeof value === "string" ? Number.POSITIVE_INFINITY : Number(value);
}
