/** Colours. The hues follow Okabe and Ito's set, which colour-blind people can tell apart. */

import { interpolateYlGnBu } from "d3-scale-chromatic";
import type { Family, Legend, Mark, Tone } from "../protocol.ts";

export interface Swatch {
  fill: string;
  stroke: string;
  /** Text colour, where the usual one would not read. */
  ink?: string;
}

export interface Palette {
  background: string;
  ink: string;
  faint: string;
  edge: string;
  accent: string;
  frames: [string, string];
  frameStroke: string;
  tones: Record<Tone, Swatch>;
}

const LIGHT: Palette = {
  background: "#ffffff",
  ink: "#1b2233",
  faint: "#566074",
  edge: "#8690a6",
  accent: "#1f62d0",
  frames: ["#f6f8fb", "#ecf0f7"],
  frameStroke: "#b3bccd",
  tones: {
    none: { fill: "#ffffff", stroke: "#8690a6" },
    grey: { fill: "#f1f2f5", stroke: "#a3abbb" },
    blue: { fill: "#e1edfc", stroke: "#2f72c4" },
    green: { fill: "#e0f4ea", stroke: "#1d8f68" },
    amber: { fill: "#fff1da", stroke: "#d18a08" },
    red: { fill: "#fde1dd", stroke: "#c62f1c" },
    purple: { fill: "#eee7fb", stroke: "#7c5bc6" },
    teal: { fill: "#e0f5fb", stroke: "#3aa0cc" },
    pink: { fill: "#fbe7f2", stroke: "#c2649a" },
  },
};

const DARK: Palette = {
  background: "#15181f",
  ink: "#e6e9f0",
  faint: "#a4adbf",
  edge: "#77819a",
  accent: "#6cabff",
  frames: ["#1b1f29", "#222734"],
  frameStroke: "#454e63",
  tones: {
    none: { fill: "#232835", stroke: "#7b869e" },
    grey: { fill: "#2a2e38", stroke: "#626b7f" },
    blue: { fill: "#1b3152", stroke: "#5b9be8" },
    green: { fill: "#16392e", stroke: "#3fb98d" },
    amber: { fill: "#40300f", stroke: "#e6a52e" },
    red: { fill: "#4d1f1b", stroke: "#ff6f5c" },
    purple: { fill: "#31274f", stroke: "#a58bea" },
    teal: { fill: "#143642", stroke: "#56b4e9" },
    pink: { fill: "#42223a", stroke: "#dc86b8" },
  },
};

export function paletteFor(dark: boolean): Palette {
  return dark ? DARK : LIGHT;
}

export const FAMILIES: Record<Family, { tone: Tone; label: string }> = {
  linear: { tone: "blue", label: "linear" },
  activation: { tone: "green", label: "activation" },
  normalise: { tone: "purple", label: "normalisation" },
  reduce: { tone: "teal", label: "reduction" },
  control: { tone: "pink", label: "control flow" },
  quantise: { tone: "amber", label: "quantisation" },
  layout: { tone: "grey", label: "data movement" },
  math: { tone: "none", label: "other" },
};

/** The scale's colour at a fraction of its range. */
export function scaleColor(fraction: number): string {
  return interpolateYlGnBu(0.04 + 0.86 * fraction);
}

/** On the canvas the largest values must stand out most, so a dark one turns the scale round. */
export function onScale(fraction: number, palette: Palette): number {
  return palette === DARK ? 1 - fraction : fraction;
}

export function scaleGradient(palette = LIGHT): string {
  const stops = [0, 0.25, 0.5, 0.75, 1].map((fraction) => scaleColor(onScale(fraction, palette)));
  return `linear-gradient(to right, ${stops})`;
}

export function scaleFraction(value: number, { low, high, log }: Legend): number {
  if (low === null || high === null) return 1;
  if (high <= low) return value > low || low !== 0 ? 1 : 0;
  const fraction = log
    ? Math.log(Math.max(value, low) / low) / Math.log(high / low)
    : (value / 2 - low / 2) / (high / 2 - low / 2);
  return Math.min(1, Math.max(0, fraction));
}

/** Undefined where the mark says nothing, so that unknown never looks like a low value. */
export function markSwatch(
  mark: Mark | null | undefined,
  legend: Legend,
  palette: Palette,
): Swatch | undefined {
  if (!mark) return undefined;
  if (legend.categories.length > 0) {
    const { tone } = legend.categories[mark.value];
    return tone === "none" ? undefined : palette.tones[tone];
  }
  if (legend.combine === "sum" && mark.value === 0) return undefined;
  const fraction = onScale(scaleFraction(mark.value, legend), palette);
  const ink = fraction > 0.58 ? "#ffffff" : LIGHT.ink;
  return { fill: scaleColor(fraction), stroke: palette.edge, ink };
}
