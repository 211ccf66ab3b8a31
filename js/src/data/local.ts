/** Answers worked out from the pages alone, so that a busy or absent kernel is not missed. */

import type { NodeItem, Page, Row, TableData, Trace, Wire } from "../protocol.ts";
import type { Pages } from "./pages.ts";

export type HistoryRow = {
  name: string;
  type: "output" | "input";
  depth: number;
  node: string;
  node_type: string;
  dtype: string | null;
  shape: string | null;
};

export interface Match {
  name: string;
  op: string | null;
}

export interface Matches {
  matches: Match[];
  total: number;
}

/** `exact` says that the kernel would give the same. */
export interface Local<T> {
  data: T;
  exact: boolean;
}

const MOST_MATCHES = 500;
const MOST_ROWS = 1000;

function historyRow(wire: Wire, type: HistoryRow["type"], depth: number): HistoryRow {
  const { node, slot, op = "", dtype = null, shape = null } = wire;
  return { name: `${node}:${slot}`, type, depth, node, node_type: op, dtype, shape };
}

function borderOf(pages: Pages, name: string): [leaving: Wire[], entering: Wire[]] | undefined {
  const spot = pages.find(name);
  if (!spot) {
    const root = name === "" ? pages.peek("") : undefined;
    const inputs = root?.wires.filter(({ from }) => root.items[from]?.kind === "input") ?? [];
    return root && [root.wires.filter((wire) => wire.exits), inputs];
  }
  const { page, index, item } = spot;
  if (item.kind !== "scope") {
    return [item.outs.map((i) => page.wires[i]), item.ins.map((i) => page.wires[i])];
  }
  return [
    page.wires.filter((wire) => wire.from === index),
    page.wires.filter((wire) => wire.to.includes(index)),
  ];
}

export function localHistory(
  pages: Pages,
  name: string,
  depth: number,
): Local<TableData<HistoryRow>> | undefined {
  const border = borderOf(pages, name);
  if (!border) return undefined;
  const isPlain = (node: string) => {
    const item = pages.find(node)?.item;
    return item !== undefined && item.kind !== "scope" && !item.partial;
  };
  let exact = isPlain(name);
  const rows = new Map<number, HistoryRow>();
  for (const wire of border[0]) if (!wire.control) rows.set(wire.id, historyRow(wire, "output", 0));
  let frontier = border[1];
  for (let level = 0; level <= depth && frontier.length > 0; level++) {
    const producers = new Set<string>();
    for (const wire of frontier) {
      if (wire.control || rows.has(wire.id)) continue;
      rows.set(wire.id, historyRow(wire, "input", level));
      if (level < depth) producers.add(wire.node);
    }
    exact &&= [...producers].every(isPlain);
    frontier = [...producers].flatMap((node) => borderOf(pages, node)?.[1] ?? []);
  }
  return { data: { rows: [...rows.values()].slice(0, MOST_ROWS), total: rows.size }, exact };
}

/** Every loaded page's items, depth first in execution order. */
function* walk(pages: Pages, root: string) {
  const opened = (name: string) => {
    const page = pages.peek(name);
    return page?.items.map((item) => ({ page, item })).reverse() ?? [];
  };
  const pending = opened(root);
  for (let next = pending.pop(); next; next = pending.pop()) {
    yield next;
    if (next.item.kind === "scope") for (const child of opened(next.item.name)) pending.push(child);
  }
}

/** The search field's syntax: text or /regex/, with op:Type and category:name filters. */
export function parseQuery(query: string) {
  const filter = /(?:^|\s)(op|category):(\S+)/g;
  const filters = Object.fromEntries([...query.matchAll(filter)].map((m) => [m[1], m[2]]));
  const text = query.replace(filter, "").trim();
  const regex = text.length > 2 && text.startsWith("/") && text.endsWith("/");
  return {
    text: regex ? text.slice(1, -1) : text,
    regex,
    ops: filters.op?.toLowerCase().split(","),
    category: filters.category as string | undefined,
  };
}

/** Throws for a bad regex. */
export function localSearch(pages: Pages, query: string): Local<Matches> | undefined {
  pages.version.value;
  const { text, regex, ops, category } = parseQuery(query);
  if (category) return undefined;
  const pattern = regex ? new RegExp(text, "i") : undefined;
  const lower = text.toLowerCase();
  const matches: Match[] = [];
  for (const { page, item } of walk(pages, "")) {
    if (item.name === page.name || (item.kind === "scope" && item.displayOnly)) continue;
    if (ops && !ops.includes(item.op?.toLowerCase() ?? "")) continue;
    if (pattern ? pattern.test(item.name) : item.name.toLowerCase().includes(lower)) {
      matches.push({ name: item.name, op: item.op ?? null });
    }
  }
  const data = { matches: matches.slice(0, MOST_MATCHES), total: matches.length };
  // Python's regex syntax is richer than JavaScript's.
  return { data, exact: pages.snapshot.whole && !regex };
}

export function localListing(page: Page): Local<TableData> {
  const known = (count: number) => (count < 0 ? null : count);
  const rows = page.items
    .filter((item) => item.name !== page.name)
    .map((item): Row => {
      const scope = item.kind === "scope" ? item : undefined;
      const first = item.kind === "scope" ? undefined : page.wires[item.outs[0]];
      const aggregated = scope?.scopeKind === "aggregation";
      return {
        name: item.name,
        type: item.op ?? (aggregated ? "aggregation_scope" : "name_scope"),
        module: scope?.label ?? null,
        subnode_count: scope?.children ?? 0,
        op_count: scope?.ops ?? Number(item.kind === "op"),
        parameters: known(item.parameters ?? 0),
        dtype: first?.dtype ?? null,
        shape: first?.shape || null,
      };
    });
  const exact = !page.items.some((item) => item.kind === "scope" && item.displayOnly);
  return { data: { rows, total: rows.length }, exact };
}

/** The names of all nodes on a trace, and of the scopes that hold them. */
export function localTrace(pages: Pages, name: string, direction: Trace): Local<string[]> {
  pages.version.value;
  const producers = new Map<string, string[]>();
  const consumers = new Map<string, string[]>();
  for (const { page, item } of walk(pages, "")) {
    if (item.kind === "scope") continue;
    const sources = item.ins.map((wire) => page.wires[wire].node);
    producers.set(item.name, sources);
    for (const source of sources) {
      if (!consumers.get(source)?.push(item.name)) consumers.set(source, [item.name]);
    }
  }
  const isNode = (item: { kind: string }): item is NodeItem => item.kind !== "scope";
  const inside = [...walk(pages, name)].map(({ item }) => item).filter(isNode);
  const starts = producers.has(name) ? [name] : inside.map((item) => item.name);
  const reach = (edges: Map<string, string[]>) => {
    const seen = new Set(starts);
    for (const node of seen) for (const next of edges.get(node) ?? []) seen.add(next);
    return [...seen];
  };
  const names = new Set([
    ...(direction === "outputs" ? [] : reach(producers)),
    ...(direction === "inputs" ? [] : reach(consumers)),
  ]);
  for (const found of names) names.add(pages.find(found)?.page.name ?? "");
  return { data: [...names], exact: pages.snapshot.whole };
}
