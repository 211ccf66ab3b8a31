/** The pages and colours of one graph, as far as they have arrived. */

import { signal } from "@preact/signals";
import type { Item, Legend, Mark, Page, PageTables, PaintSnapshot, Snapshot } from "../protocol.ts";
import { type LazyPage, readPages } from "./columnar.ts";

export interface Spot {
  page: Page;
  index: number;
  item: Item;
}

/** Fetches what it lacks, once, and wakes its readers when that arrives, perhaps with more. */
class Shelf<T> {
  readonly version = signal(0);
  readonly failed = new Set<string>();
  protected readonly held = new Map<string, T>();
  private readonly asked = new Set<string>();

  constructor(private readonly fetch: (name: string) => Promise<[string, T][]>) {}

  /** Only what is here already. */
  peek(name: string): T | undefined {
    return this.held.get(name);
  }

  get(name: string): T | undefined {
    this.version.value;
    if (!this.held.has(name) && !this.asked.has(name)) {
      this.asked.add(name);
      this.fetch(name)
        .then(
          (found) => {
            for (const [key, value] of found) if (!this.held.has(key)) this.add(key, value);
          },
          () => this.failed.add(name),
        )
        .then(() => this.version.value++);
    }
    return this.held.get(name);
  }

  /** Lets a failed request be made again. */
  forgive(name: string): void {
    if (this.failed.delete(name)) this.asked.delete(name);
  }

  protected add(name: string, found: T): void {
    this.held.set(name, found);
  }
}

export class Pages extends Shelf<LazyPage> {
  private readonly places = new Map<string, Omit<Spot, "item">>();
  private readonly unindexed: LazyPage[] = [];

  constructor(
    readonly snapshot: Snapshot,
    fetch: (name: string) => Promise<PageTables>,
  ) {
    super(async (name) => readPages(await fetch(name)).map((page) => [page.name, page]));
    for (const page of readPages(snapshot.pages)) this.add(page.name, page);
  }

  protected override add(name: string, page: LazyPage): void {
    super.add(name, page);
    this.unindexed.push(page);
  }

  private indexNames(): void {
    for (const page of this.unindexed.splice(0)) {
      page.names().forEach((name, index) => {
        // An op that owns bodies is also on its own page; the outer item stands for it.
        if (name !== page.name) this.places.set(name, { page, index });
      });
    }
  }

  find(name: string): Spot | undefined {
    this.version.value;
    if (name === "") return undefined;
    this.indexNames();
    const place = this.places.get(name);
    return place && { ...place, item: place.page.items[place.index] };
  }

  /** The scopes around a name, from the root down, if their pages are here. */
  ancestors(name: string): string[] | undefined {
    const found: string[] = [];
    for (let at = name; at !== ""; at = found[found.length - 1]) {
      const spot = this.find(at);
      if (!spot) return undefined;
      found.push(spot.page.name);
    }
    return found.reverse();
  }
}

export class Paint extends Shelf<(Mark | null)[]> {
  readonly legend: Legend;
  readonly path: ReadonlySet<number>;

  constructor(snapshot: PaintSnapshot, fetch: (name: string) => Promise<(Mark | null)[]>) {
    super(async (name) => [[name, await fetch(name)]]);
    this.legend = snapshot.legend;
    this.path = new Set(snapshot.legend.path);
    for (const [name, marks] of snapshot.pages) this.add(name, marks);
  }
}
