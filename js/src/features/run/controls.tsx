/** The step slider, rank selector and notes in the toolbar, and the banner of a failed run. */

import { useEffect, useState } from "preact/hooks";
import type { App } from "../../app.ts";
import { NodeLink } from "../../panels/details.tsx";
import { plural } from "../../text.ts";
import { indexOfStep, type RunInfo, runInfo, stepAt, stepCount } from "./info.ts";

function StepSlider({ app, info }: { app: App; info: RunInfo }) {
  const [wanted, setWanted] = useState<number>();
  const chosen = app.traits.step.value;
  const last = stepCount(info.steps) - 1;
  const caughtUp = info.step === (chosen ?? stepAt(info.steps, last));
  // One step is asked for at a time, so that a drag leaves the kernel no backlog.
  useEffect(() => {
    if (wanted === undefined || !caughtUp) return;
    setWanted(undefined);
    app.set({ step: info.recording && wanted === last ? null : stepAt(info.steps, wanted) });
  });
  const index = wanted ?? (chosen === null ? last : indexOfStep(info.steps, chosen));
  const step = stepAt(info.steps, index);
  return (
    <label class="field step">
      Step
      <input
        type="range"
        aria-label="Step"
        aria-valuetext={`${step}`}
        max={last}
        value={index}
        disabled={app.client.offline}
        onInput={(event) => setWanted(event.currentTarget.valueAsNumber)}
      />
      <b
        class={step === info.step ? "" : "stale"}
        style={{ minWidth: `${`${stepAt(info.steps, last)}`.length}ch` }}
      >
        {step}
      </b>
    </label>
  );
}

function Notes({ notes }: { notes: string[] }) {
  const [open, setOpen] = useState(false);
  return (
    <div class="menu">
      <button
        type="button"
        aria-expanded={open}
        onClick={() => setOpen(!open)}
        onBlur={() => setOpen(false)}
      >
        {plural(notes.length, "note")}
      </button>
      {open && (
        <div class="choices notes" role="note">
          {notes.map((note) => (
            <p key={note}>{note}</p>
          ))}
        </div>
      )}
    </div>
  );
}

export function RunToolbar({ app }: { app: App }) {
  const info = runInfo(app);
  if (!info) return null;
  return (
    <>
      {stepCount(info.steps) > 1 && <StepSlider app={app} info={info} />}
      {info.recording && <span class="bad">● recording</span>}
      {info.ranks.length > 1 && (
        <select
          aria-label="Process rank"
          value={app.traits.process_rank.value ?? info.rank}
          disabled={app.client.offline}
          onChange={(event) => app.set({ process_rank: Number(event.currentTarget.value) })}
        >
          {info.ranks.map((rank) => (
            <option key={rank} value={rank}>
              Rank {rank}
            </option>
          ))}
        </select>
      )}
      {info.notes.length > 0 && <Notes notes={info.notes} />}
    </>
  );
}

export function RunBanner({ app }: { app: App }) {
  const info = runInfo(app);
  if (info?.steps.length === 0 && !info.error) {
    return (
      <div class="banner">{info.recording ? "Waiting for the first step." : info.notes.at(-1)}</div>
    );
  }
  if (!info?.error) return null;
  const { node, kind, text, inputs } = info.error;
  return (
    <div class="banner red failure" role="alert">
      <span>
        <b class="bad">{kind}</b>
        {node && " in "}
        {node && <NodeLink app={app} node={node} />}
        {inputs.length > 0 && `, given ${inputs.join(", ")}`}: {text}
      </span>
    </div>
  );
}
