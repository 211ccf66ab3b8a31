import { useEffect, useRef, useState } from "preact/hooks";
import type { App } from "../app.ts";
import type { Params } from "../protocol.ts";
import { answerKey, messageOf } from "./client.ts";
import type { Local } from "./local.ts";

export interface Asked<T> {
  /** While the same question is asked again after a change, the earlier answer. */
  data?: T;
  buffers: DataView[];
  error?: string;
  waiting: boolean;
  /** `data` was pieced together from the loaded pages and may lack rows. */
  approximate?: boolean;
}

interface Settled<T> {
  key: string;
  revision: number;
  data?: T;
  buffers?: DataView[];
  error?: string;
}

/**
 * The answer to a request, asked again whenever the kernel's revision changes. Null params ask
 * nothing. One request is under way at a time, so a busy kernel collects no backlog.
 */
export function useAnswer<T>(
  app: App,
  kind: string,
  params: Params | null,
  local?: Local<T>,
): Asked<T> {
  const { revision } = app.traits._info.value;
  const key = params && !local?.exact ? answerKey(kind, params) : null;
  const [settled, setSettled] = useState<Settled<T>>();
  const busy = useRef(false);
  const answered = settled?.key === key ? settled : undefined;
  const due = key !== null && answered?.revision !== revision;

  useEffect(() => {
    if (!due || !params || busy.current) return;
    busy.current = true;
    app.client
      .ask<T>(kind, params, local !== undefined)
      .catch((error) => ({ error: messageOf(error) }))
      .then((outcome) => {
        busy.current = false;
        setSettled({ key, revision, ...outcome });
      });
  });

  if (key === null) return { data: local?.data, buffers: [], waiting: false };
  if (answered?.data === undefined && local && (app.client.offline || !answered)) {
    return { data: local.data, buffers: [], waiting: false, approximate: true };
  }
  const { data, buffers = [], error } = answered ?? {};
  return { data, buffers, error, waiting: due };
}
