/** A histogram, heat map and number grid. graphwidget/widget/tensors/viewer.py answers it. */

import type { ComponentChildren } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type { App } from "../../app.ts";
import { useAnswer } from "../../data/use-answer.ts";
import { Pending } from "../../panels/pending.tsx";
import type { Params } from "../../protocol.ts";
import { countText, numberText } from "../../text.ts";
import { Bars, nonFiniteText } from "./charts.tsx";
import { Heat } from "./heat.tsx";
import { bytesOf, type Stats } from "./info.ts";
import { type Axis, NumberGrid, type Window } from "./number-grid.tsx";
import { gradient, type Scale, SPECIALS, shadeColors, TOP_SHADE } from "./shades.ts";

interface Overview {
  dtype: string;
  shape: string;
  slice: string;
  rows: Axis;
  columns: Axis;
  stats: Stats;
  histogram: number[];
  scale: Scale;
  heat: { size: [number, number]; shades: string };
}

interface Props {
  app: App;
  /** As given to `viewer_handlers`. */
  kind: string;
  params: Params;
  /** Controls to show before the slice field. */
  children?: ComponentChildren;
}

function Summary({ stats, histogram }: Overview) {
  const facts = [
    ["mean", numberText(stats.mean)],
    ["std", numberText(stats.std)],
    ["zeros", stats.zero === undefined ? "" : countText(stats.zero)],
    ["non-finite", stats.nan === undefined ? "" : nonFiniteText(stats) || "none"],
  ];
  return (
    <div class="summary">
      {histogram.length > 0 && <Bars bins={histogram} label="Histogram of the whole tensor" />}
      <div class="ends faint">
        <span>{numberText(stats.min)}</span>
        <span>{numberText(stats.max)}</span>
      </div>
      <dl>
        {facts.flatMap(([key, text]) =>
          text ? [<dt key={key}>{key}</dt>, <dd key={`${key}.`}>{text}</dd>] : [],
        )}
      </dl>
    </div>
  );
}

function Slice({ app, kind, params, overview }: Props & { overview: Overview }) {
  const [window, setWindow] = useState<Window>();
  const [target, setTarget] = useState<[number, number]>();
  const { rows, columns, heat, scale, dtype } = overview;
  const dark = app.state.dark.value;
  const colors = useMemo(() => shadeColors(scale, dark), [scale, dark]);
  const shades = useMemo(() => bytesOf(heat.shades), [heat]);
  if (rows[2] === 0) return <p class="note">The slice is empty.</p>;
  const percent = (count: number, [, , total]: Axis) => `${(100 * count) / total}%`;
  const at = (share: number, [start, stride, count]: Axis) =>
    start + stride * Math.floor(share * count);
  return (
    <>
      {shades.length > 0 && (
        <div class="picture">
          <Heat
            label="Heat map of the slice"
            rows={heat.size[0]}
            columns={heat.size[1]}
            color={(row, column) => colors[shades[row * heat.size[1] + column]]}
            inputs={[shades, colors]}
            onPick={(y, x) => setTarget([y, x])}
            describe={(y, x) => `${at(y, rows)}, ${at(x, columns)}`}
          >
            {window && (
              <i
                style={{
                  top: percent(window.first[0], rows),
                  left: percent(window.first[1], columns),
                  height: percent(window.size[0], rows),
                  width: percent(window.size[1], columns),
                }}
              />
            )}
          </Heat>
          <div class="key">
            {numberText(scale[0])}
            {scale[0] !== null && <span class="ramp" style={{ background: gradient(colors) }} />}
            {numberText(scale[1])}
            {SPECIALS.map(
              ([label, background], i) =>
                shades.includes(TOP_SHADE + 1 + i) && (
                  <b key={label} style={{ background }}>
                    {label}
                  </b>
                ),
            )}
          </div>
        </div>
      )}
      <NumberGrid
        app={app}
        kind={kind}
        params={params}
        axes={[rows, columns]}
        colors={colors}
        rounds={dtype.includes("float")}
        target={target}
        onWindow={setWindow}
      />
    </>
  );
}

/** Give it a `key` that changes with the tensor, so that the slice starts afresh. */
export function ArrayViewer({ app, kind, params: given, children }: Props) {
  const [slice, setSlice] = useState("");
  const [draft, setDraft] = useState<string>();
  const params = { ...given, slice };
  const asked = useAnswer<Overview>(app, kind, params);
  // The last answer stays, dimmed, until the next: stepping through a run must not flicker.
  const shown = useRef<{ overview: Overview; params: Params } | null>(null);
  if (asked.data) shown.current = { overview: asked.data, params };
  else if (asked.error) shown.current = null;
  const overview = shown.current?.overview;
  const absent = "This page does not hold these values. Save it with save_html(values=True).";
  return (
    <div class="viewer">
      <div class="line">
        {children}
        <label class="field">
          Slice
          <input
            spellcheck={false}
            title="As in NumPy: 0, :, 2:10"
            disabled={app.client.offline}
            value={draft ?? (slice || overview?.slice || "")}
            onInput={(event) => setDraft(event.currentTarget.value)}
            onChange={(event) => {
              setSlice(event.currentTarget.value);
              setDraft(undefined);
            }}
          />
        </label>
        {overview && <span class="faint">{`${overview.dtype} ${overview.shape}`}</span>}
      </div>
      {shown.current ? (
        <div class={asked.data ? "panes" : "panes stale"}>
          <Summary {...shown.current.overview} />
          <Slice app={app} kind={kind} {...shown.current} />
        </div>
      ) : (
        <Pending asked={asked.error && app.client.offline ? { ...asked, error: absent } : asked} />
      )}
    </div>
  );
}
