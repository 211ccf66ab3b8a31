/** The traits as signals, and the state that only this view has. */

import { batch, type ReadonlySignal, type Signal, signal } from "@preact/signals";
import { TRAIT_NAMES, type TraitValues } from "./protocol.ts";
import type { Transport } from "./transport.ts";

export type Traits = { readonly [Name in keyof TraitValues]: ReadonlySignal<TraitValues[Name]> };

/** What the camera should do once the next picture is laid out. */
export type Intent =
  | { kind: "start" }
  | { kind: "reveal"; name: string }
  | { kind: "anchor"; name: string }
  | { kind: "restore"; camera: Camera };

/** Screen position = scene position × k + (x, y). */
export interface Camera {
  x: number;
  y: number;
  k: number;
}

function same(a: unknown, b: unknown): boolean {
  return a === b || (typeof a === "object" && JSON.stringify(a) === JSON.stringify(b));
}

export class State {
  readonly traits: Traits;
  /** Stacks that the user unfolded, by their first member. */
  readonly unfolded = signal<ReadonlySet<string>>(new Set());
  /** What the user asked to see although the picture would fold it away. */
  readonly revealed = signal<ReadonlySet<string>>(new Set());
  readonly intent = signal<Intent | null>({ kind: "start" });
  readonly tab = signal<string | null>(null);
  readonly problem = signal<string | null>(null);
  readonly dark = signal(false);
  readonly helpOpen = signal(false);
  camera: Camera = { x: 0, y: 0, k: 1 };
  private readonly signals: Record<string, Signal<unknown>>;
  private writing = false;

  constructor(private readonly transport: Transport) {
    const values = transport.read();
    this.signals = Object.fromEntries(TRAIT_NAMES.map((name) => [name, signal(values[name])]));
    this.traits = this.signals as unknown as Traits;
    transport.onChange(() => this.writing || this.adopt(transport.read()));
    transport.onRefusal((message) => {
      this.problem.value = message;
    });
  }

  /** Changes traits here and in the kernel. */
  set(changes: Partial<TraitValues>): void {
    this.writing = true;
    try {
      this.transport.write(changes);
    } finally {
      this.writing = false;
    }
    this.adopt(changes);
  }

  private adopt(values: Partial<TraitValues>): void {
    batch(() => {
      for (const [name, value] of Object.entries(values)) {
        if (!same(this.signals[name].peek(), value)) this.signals[name].value = value;
      }
    });
  }
}

export function toggled(set: ReadonlySet<string>, names: string[], on: boolean): Set<string> {
  const next = new Set(set);
  for (const name of names) on ? next.add(name) : next.delete(name);
  return next;
}
