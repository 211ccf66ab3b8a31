/** Lays out nested sheets from the inside out. This runs in the worker. */

import { layoutScope } from "../layout/scope.ts";
import type { Net, Pin, ScopeInput, ScopeLayout, Size } from "../layout/types.ts";
import type { End } from "./links.ts";

export interface SheetJob {
  /** A box with a sheet takes its size from that sheet's layout. */
  boxes: (Size & { sheet?: number })[];
  nets: (Omit<Net, "source" | "targets"> & { source: End | null; targets: End[] })[];
  title: Size;
  padding: number;
}

const MOST_CACHED = 4_000;

/** Identical scopes, and scopes that did not change, find their layout in the cache. */
export function layoutSheets(jobs: SheetJob[], cache: Map<string, ScopeLayout>): ScopeLayout[] {
  if (cache.size > MOST_CACHED) cache.clear();
  const layouts: ScopeLayout[] = new Array(jobs.length);
  for (let i = jobs.length - 1; i >= 0; i--) {
    const job = jobs[i];
    const inner = (box: number): ScopeLayout | undefined => layouts[job.boxes[box].sheet ?? -1];
    const pin = (end: End, side: "entryX" | "exitX"): Pin => ({
      box: end.box,
      offset: inner(end.box)?.nets[end.inner ?? -1]?.[side],
    });
    const input: ScopeInput = {
      ...job,
      boxes: job.boxes.map((box, index) => {
        const { width, height } = inner(index) ?? box;
        return { width, height };
      }),
      nets: job.nets.map((net) => ({
        ...net,
        source: net.source && pin(net.source, "exitX"),
        targets: net.targets.map((end) => pin(end, "entryX")),
      })),
    };
    const key = JSON.stringify(input);
    layouts[i] = cache.get(key) ?? layoutScope(input);
    cache.set(key, layouts[i]);
  }
  return layouts;
}
