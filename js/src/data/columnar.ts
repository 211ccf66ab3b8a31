/** Reads records out of the columns that graphwidget/widget/columnar.py writes. */

import type { Column, Item, Page, PageTables, Table, Wire } from "../protocol.ts";

function startsOf(counts: number[]): Uint32Array {
  const starts = new Uint32Array(counts.length + 1);
  for (let i = 0; i < counts.length; i++) starts[i + 1] = starts[i] + counts[i];
  return starts;
}

function positionOf(sorted: number[], wanted: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return sorted[low] === wanted ? low : -1;
}

function cellReader(column: Column): (row: number) => unknown {
  if (Array.isArray(column)) return (row) => column[row];
  if ("picks" in column) return (row) => column.values[column.picks[row]];
  if ("counts" in column) {
    const starts = startsOf(column.counts);
    return (row) => column.flat.slice(starts[row], starts[row + 1]);
  }
  const read = cellReader(column.column);
  return (row) => {
    const position = positionOf(column.rows, row);
    return position < 0 ? undefined : read(position);
  };
}

function recordReader<T>(table: Table, shared: Partial<T> = {}): (row: number) => T {
  const fields = Object.keys(table);
  const readers = Object.values(table).map(cellReader);
  return (row) => {
    const record: Record<string, unknown> = { ...shared };
    for (let i = 0; i < fields.length; i++) {
      const value = readers[i](row);
      if (value !== undefined) record[fields[i]] = value;
    }
    return record as T;
  };
}

const rowsFrom = <T>(start: number, end: number, read: (row: number) => T): T[] =>
  Array.from({ length: end - start }, (_, i) => read(start + i));

/** A page that makes its records when they are first read, since most are never opened. */
export interface LazyPage extends Page {
  /** Its items' names, without making the items. */
  names(): string[];
}

export function readPages(tables: PageTables): LazyPage[] {
  const node = recordReader<Item>(tables.nodes);
  const scope = recordReader<Item>(tables.scopes, { kind: "scope" });
  const wire = recordReader<Wire>(tables.wires);
  const { items, nodes, scopes } = tables;
  const item = (i: number) => (items[i] < 0 ? scope(~items[i]) : node(items[i]));
  const nameOf = (i: number) => (items[i] < 0 ? scopes.name[~items[i]] : nodes.name[items[i]]);
  const [itemStarts, wireStarts] = [startsOf(tables.itemCounts), startsOf(tables.wireCounts)];

  class TablePage implements LazyPage {
    readonly training: boolean;
    private madeItems?: Item[];
    private madeWires?: Wire[];

    constructor(
      readonly name: string,
      private readonly row: number,
    ) {
      this.training = tables.training[row];
    }

    get items(): Item[] {
      this.madeItems ??= rowsFrom(itemStarts[this.row], itemStarts[this.row + 1], item);
      return this.madeItems;
    }

    get wires(): Wire[] {
      this.madeWires ??= rowsFrom(wireStarts[this.row], wireStarts[this.row + 1], wire);
      return this.madeWires;
    }

    names(): string[] {
      return rowsFrom(itemStarts[this.row], itemStarts[this.row + 1], nameOf);
    }
  }
  return tables.names.map((name, row) => new TablePage(name, row));
}
