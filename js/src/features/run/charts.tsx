/** Small drawings of statistics. */

import { countText, numberText } from "../../text.ts";
import { bytesOf, type Stats } from "./info.ts";

const [TOP, GAP, BROKEN] = [126, 127, 128];

/** "3 NaN, 1 +inf"; empty if there are none. */
export function nonFiniteText({ nan, pos_inf, neg_inf }: Stats): string {
  return [nan, pos_inf, neg_inf]
    .flatMap((count, i) =>
      count ? [`${countText(count)}\u00a0${["NaN", "+inf", "−inf"][i]}`] : [],
    )
    .join(", ");
}

/** A bin with anything in it stays visible, since outliers are what people look for. */
export function Bars({ bins, label }: { bins: number[]; label: string }) {
  const most = Math.max(...bins);
  const bar = (count: number, x: number) =>
    count ? `M${x + 0.1} 100v${-5 - (95 * count) / most}h.8V100z` : "";
  return (
    <svg class="bars" viewBox={`0 0 ${bins.length} 100`} preserveAspectRatio="none" role="img">
      <title>{label}</title>
      <path d={bins.map(bar).join("")} />
    </svg>
  );
}

/** Stands in for a distribution where only statistics were kept. */
export function Spread({ stats: { min = 0, max = 0, mean = 0, std = 0 } }: { stats: Stats }) {
  const at = (value: number) =>
    max > min ? Math.min(1, Math.max(0, (value / 2 - min / 2) / (max / 2 - min / 2))) * 74 : 37;
  const [from, to] = [at(mean - std), at(mean + std)];
  return (
    <svg class="bars" viewBox="0 0 76 18" role="img">
      <title>{`Mean ± ${numberText(std)}, between the minimum and maximum`}</title>
      <path d={`M0 8.5h76v1H0zM${from} 6H${to + 2}v6H${from}z`} />
    </svg>
  );
}

interface SparklineProps {
  trend: string;
  top: number | null;
  steps: number[];
  step: number | null;
}

/** The peak at each step, from zero up. Steps with a NaN or +inf have a red tick. */
export function Sparkline({ trend, top, steps, step }: SparklineProps) {
  const [first, last] = [steps[0], steps[steps.length - 1]];
  let [line, ticks, dot, drawing] = ["", "", "", false];
  const codes = bytesOf(trend);
  codes.forEach((code, index) => {
    const x = (3 + (104 * (steps[index] - first)) / (last - first)).toFixed(1);
    const height = code % BROKEN;
    const point = `${x} ${(16 - (13 * height) / TOP).toFixed(1)}`;
    if (code >= BROKEN) ticks += `M${x} 1v16`;
    if (height !== GAP) line += drawing ? `L${point}` : `M${point}h0`;
    if (height !== GAP && steps[index] === step) dot = `M${point}h0`;
    drawing = height !== GAP;
  });
  return (
    <svg
      class={codes[steps.indexOf(step ?? -1)] >= BROKEN ? "spark bad" : "spark"}
      viewBox="0 0 110 18"
      role="img"
    >
      <title>{`Peak over steps ${first} to ${last}, at most ${numberText(top) || "unknown"}`}</title>
      <path d={ticks} class="bad" stroke="currentColor" opacity={0.5} />
      <path d={line} />
      <path d={dot} stroke-width={4.5} />
    </svg>
  );
}
