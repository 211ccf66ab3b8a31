/** The only module that touches the widget model. */

import type { AnyModel } from "@anywidget/types";
import { type Params, TRAIT_NAMES, type TraitValues } from "./protocol.ts";

export interface Answer<T> {
  data: T;
  buffers: DataView[];
}

export interface Transport {
  /** No kernel can ever answer. */
  readonly offline: boolean;
  read(): TraitValues;
  write(changes: Partial<TraitValues>): void;
  onChange(listener: () => void): void;
  /** The kernel refused a change. */
  onRefusal(listener: (message: string) => void): void;
  /** Never times out: a running cell may hold the kernel for hours. */
  request<T>(kind: string, params: Params): Promise<Answer<T>>;
}

export class OfflineError extends Error {
  constructor() {
    super("This needs a running kernel; it was not saved with the page.");
  }
}

interface Reply {
  id: string | null;
  packed?: string;
  error?: string;
}

export function fromBase64(encoded: string): Uint8Array<ArrayBuffer> {
  // Browsers before 2025 lack the built-in, which is many times faster.
  const builtIn = (Uint8Array as { fromBase64?: typeof fromBase64 }).fromBase64;
  if (builtIn) return builtIn(encoded);
  const text = atob(encoded);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

export async function unpack<T>(packed: string): Promise<T> {
  const deflated = new Response(fromBase64(packed)).body;
  const inflated = deflated?.pipeThrough(new DecompressionStream("deflate"));
  return JSON.parse(await new Response(inflated).text());
}

export function kernelTransport(model: AnyModel, signal: AbortSignal): Transport {
  // Every view of a widget hears every reply. crypto.randomUUID is missing on plain http.
  const prefix = Math.random().toString(36).slice(2);
  const pending = new Map<string, (reply: Reply, buffers: DataView[]) => void>();
  let sent = 0;

  function listen(event: string, listener: (reply: Reply, buffers: DataView[]) => void): void {
    model.on(event, listener);
    signal.addEventListener("abort", () => model.off(event, listener));
  }

  listen("msg:custom", (reply, buffers) => {
    pending.get(reply.id ?? "")?.(reply, buffers ?? []);
    pending.delete(reply.id ?? "");
  });

  return {
    offline: false,
    read: () =>
      Object.fromEntries(
        TRAIT_NAMES.map((name) => [name, model.get(name)]),
      ) as unknown as TraitValues,
    write(changes) {
      for (const [name, value] of Object.entries(changes)) model.set(name, value);
      try {
        model.save_changes();
      } catch {
        // A widget restored from a saved notebook has no kernel to tell.
      }
    },
    onChange(listener) {
      for (const name of TRAIT_NAMES) listen(`change:${name}`, listener);
    },
    onRefusal(listener) {
      listen("msg:custom", (reply) => reply.id === null && reply.error && listener(reply.error));
    },
    request<T>(kind: string, params: Params) {
      return new Promise<Answer<T>>((resolve, reject) => {
        const id = `${prefix}-${sent++}`;
        pending.set(id, ({ packed, error }, buffers) => {
          if (packed === undefined) reject(new Error(error));
          else unpack<T>(packed).then((data) => resolve({ data, buffers }), reject);
        });
        model.send({ id, kind, params });
      });
    },
  };
}

export function offlineTransport(traits: TraitValues): Transport {
  return {
    offline: true,
    read: () => traits,
    write: (changes) => void Object.assign(traits, changes),
    onChange() {},
    onRefusal() {},
    request: () => Promise.reject(new OfflineError()),
  };
}
