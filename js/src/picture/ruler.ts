/** Measures text in the canvas's fonts. */

export type Font = "title" | "small";

export const FONT_FAMILY = 'system-ui, -apple-system, "Segoe UI", Inter, Roboto, sans-serif';
export const FONTS: Record<Font, { weight: number; size: number }> = {
  title: { weight: 600, size: 12.5 },
  small: { weight: 400, size: 11 },
};

export function cssFont(font: Font): string {
  return `${FONTS[font].weight} ${FONTS[font].size}px ${FONT_FAMILY}`;
}

const LONGEST = 120;

export class Ruler {
  private readonly widths = { title: new Map<string, number>(), small: new Map<string, number>() };

  constructor(private readonly measure: (text: string, font: Font) => number) {}

  width(text: string, font: Font): number {
    let width = this.widths[font].get(text);
    if (width === undefined) {
      width = text ? this.measure(text, font) : 0;
      this.widths[font].set(text, width);
    }
    return width;
  }

  /** Names lose their front, since their end tells more. */
  shorten(text: string, limit: number, font: Font, cut: "front" | "end" = "front"): string {
    if (text.length <= LONGEST && this.width(text, font) <= limit) return text;
    const letters = cut === "front" ? [...text.slice(-LONGEST)] : [...text.slice(0, LONGEST)];
    for (let kept = letters.length - 1; ; kept = Math.floor(kept * 0.92)) {
      const short =
        cut === "front"
          ? `…${letters.slice(letters.length - kept).join("")}`
          : `${letters.slice(0, kept).join("")}…`;
      if (kept <= 1 || this.width(short, font) <= limit) return short;
    }
  }
}

export function canvasRuler(): Ruler {
  const contexts = { title: contextFor("title"), small: contextFor("small") };
  return new Ruler((text, font) => contexts[font]?.measureText(text).width ?? text.length * 7);
}

function contextFor(font: Font): CanvasRenderingContext2D | null {
  const context = document.createElement("canvas").getContext("2d");
  if (context) context.font = cssFont(font);
  return context;
}
