import type { ScopeLayout } from "../layout/types.ts";
import { layoutSheets, type SheetJob } from "./nesting.ts";

const cache = new Map<string, ScopeLayout>();

self.onmessage = (event: MessageEvent<SheetJob[]>) => {
  self.postMessage(layoutSheets(event.data, cache));
};
