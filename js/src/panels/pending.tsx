import type { Asked } from "../data/use-answer.ts";

/** Stands in for an answer that has failed or not come yet. */
export function Pending({ asked }: { asked: Asked<unknown> }) {
  if (asked.error) {
    return (
      <p class="note bad" role="alert">
        {asked.error}
      </p>
    );
  }
  return asked.waiting ? <p class="note late">Waiting for the kernel…</p> : null;
}
