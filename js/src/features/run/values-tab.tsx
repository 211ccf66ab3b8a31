/** The Values tab: a tensor of the selection, or its change since the step before. */

import { useRef, useState } from "preact/hooks";
import type { App } from "../../app.ts";
import { localHistory } from "../../data/local.ts";
import { useAnswer } from "../../data/use-answer.ts";
import { Pending } from "../../panels/pending.tsx";
import type { Tab } from "../feature.ts";
import { ArrayViewer } from "./array-viewer.tsx";
import { runInfo, stepCount } from "./info.ts";

interface Choices {
  choices: [tensor: string, kept: boolean][];
}

const WEIGHT_OPS = /^(Parameter|Const)/;

/** With no kernel, the tensors that the loaded pages know of. */
function offlineChoices(app: App, name: string) {
  const pages = app.pages.value;
  const rows = (pages && localHistory(pages, name, 0)?.data.rows) || [];
  const choices = rows.map((row): [string, boolean] => [
    row.name,
    runInfo(app) !== undefined || WEIGHT_OPS.test(row.node_type ?? ""),
  ]);
  return { data: { choices }, exact: true };
}

function Values({ app }: { app: App }) {
  const [name, info] = [app.subject, runInfo(app)];
  const step = info?.step ?? null;
  const [picked, setPicked] = useState<{ name: string; tensor: string }>();
  const [of, setOf] = useState("value");
  const local = app.client.offline ? offlineChoices(app, name) : undefined;
  const asked = useAnswer<Choices>(app, "values.choices", { name, step }, local);
  const known = useRef<(Choices & { name: string }) | null>(null);
  if (asked.data) known.current = { ...asked.data, name };
  if (asked.error || known.current?.name !== name) return <Pending asked={asked} />;
  const { choices } = known.current;
  if (choices.length === 0) {
    const advice = "No weights here. To see what ops compute, give inputs: gw.show(model, x).";
    return <p class="note">{info ? "Select a node to see its values." : advice}</p>;
  }
  const [tensor] =
    choices.find(([tensor]) => picked?.name === name && tensor === picked.tensor) ??
    choices.find(([, kept]) => kept) ??
    choices[0];
  return (
    <ArrayViewer key={tensor} app={app} kind="values" params={{ tensor, of, step }}>
      <select
        aria-label="Tensor"
        value={tensor}
        onChange={(event) => setPicked({ name, tensor: event.currentTarget.value })}
      >
        {choices.map(([choice, kept]) => (
          <option key={choice} value={choice}>
            {kept ? choice : `${choice} (not kept)`}
          </option>
        ))}
      </select>
      {info && stepCount(info.steps) > 1 && !app.client.offline && (
        <select aria-label="Show" value={of} onChange={(event) => setOf(event.currentTarget.value)}>
          <option value="value">Value</option>
          <option value="change">Change since previous step</option>
        </select>
      )}
    </ArrayViewer>
  );
}

export const valuesTab: Tab = {
  id: "values",
  label: "Values",
  order: 20,
  height: 270,
  Body: Values,
  offered: (app) => !app.feature("compare"), // a comparison brings its own
};
