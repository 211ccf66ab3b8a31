import type { App } from "../../app.ts";
import { plural } from "../../text.ts";
import { diagnosisInfo, jump } from "./info.ts";

export function DiagnosisBanner({ app }: { app: App }) {
  const info = diagnosisInfo(app);
  const why = info?.why;
  if (!why || (why.step === null && !why.warnings && !info.asked)) return null;
  const found = why.step !== null;
  const tone = found ? "red" : why.warnings || !why.checked ? "amber" : "green";
  const listed = (text: string) => (
    <button
      type="button"
      class="link faint"
      onClick={() => {
        app.state.tab.value = "findings";
      }}
    >
      {text}
    </button>
  );
  return (
    <div class={`banner why ${tone}`} role="status">
      <span>
        {found && <b class="bad">Step {why.step}: </b>}
        {why.phrases.map(([text, node, step]) =>
          node === null ? (
            text
          ) : (
            <button key={node} type="button" class="link" onClick={() => jump(app, step, node)}>
              {text}
            </button>
          ),
        )}{" "}
        {why.warnings > 0 && listed(`${plural(why.warnings, "warning")}.`)}{" "}
        {why.ignored && listed(`Ignored: ${why.ignored}.`)}{" "}
        <span class="faint">{why.notes.join(" ")}</span>
      </span>
    </div>
  );
}
