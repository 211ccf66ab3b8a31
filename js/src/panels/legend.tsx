import type { App } from "../app.ts";
import { FAMILIES, type Palette, paletteFor, scaleGradient } from "../canvas/palette.ts";
import type { Surface } from "../canvas/surface.ts";
import type { Legend, Tone } from "../protocol.ts";
import { measureText } from "../text.ts";

function Scale({ legend, palette }: { legend: Legend; palette: Palette }) {
  const { title, low, high, unit, log } = legend;
  if (low === null || high === null) return <div>{title}: nothing known</div>;
  return (
    <>
      <div>{log ? `${title} (log)` : title}</div>
      <div class="ramp" style={{ background: scaleGradient(palette) }} />
      <div class="ends">
        <span>{measureText(low, unit)}</span>
        <span>{measureText(high, unit)}</span>
      </div>
    </>
  );
}

export function ColourLegend({ app, surface }: { app: App; surface: Surface }) {
  const legend = surface.look.value?.paint?.legend;
  const palette = paletteFor(app.state.dark.value);
  const { tones } = palette;
  const shown = new Set<string | undefined>(
    surface.scene.value?.boxes.map(({ box }) => box.family),
  );
  const keys: { label: string; tone: Tone; glyph?: string }[] = legend
    ? legend.categories.filter(({ present }) => present).reverse()
    : Object.entries(FAMILIES).flatMap(([family, key]) => (shown.has(family) ? [key] : []));
  return (
    <div class="legend">
      {legend && legend.categories.length === 0 && <Scale legend={legend} palette={palette} />}
      {legend && legend.categories.length > 0 && keys.length === 0 && (
        <div>{legend.title}: nothing known</div>
      )}
      {keys.map(
        ({ label, tone, glyph }) =>
          tone !== "none" && (
            <div key={label}>
              <i style={{ background: tones[tone].fill, borderColor: tones[tone].stroke }} />
              {label} {glyph}
            </div>
          ),
      )}
    </div>
  );
}
