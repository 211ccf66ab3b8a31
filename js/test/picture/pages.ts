import type { FoldOptions } from "../../src/picture/fold.ts";
import type { Item, Page, ScopeItem } from "../../src/protocol.ts";

export function scope(name: string, changes: Partial<ScopeItem> = {}): ScopeItem {
  const sizes = { children: 3, ops: 3, drawn: 3, parameters: 0 };
  return { kind: "scope", name, scopeKind: "name", signature: "same", ...sizes, ...changes };
}

export function op(name: string): Item {
  return { kind: "op", name, op: "Add", family: "math", ins: [], outs: [] };
}

/** Each item reads the one before it. */
export function chain(name: string, items: Item[], firstId = 0): Page {
  const wires = items
    .slice(1)
    .map((_, i) => ({ id: firstId + i, node: items[i].name, from: i, to: [i + 1] }));
  return { name, items, wires };
}

export function options(changes: Partial<FoldOptions> = {}): FoldOptions {
  const none = new Set<string>();
  const sets = { expanded: none, selectedPath: none, unfolded: none, revealed: none };
  return { simplify: true, selected: null, paint: null, ...sets, ...changes };
}
