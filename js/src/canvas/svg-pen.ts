import type { Point, Rect, Size } from "../layout/types.ts";
import { FONT_FAMILY, FONTS } from "../picture/ruler.ts";
import { DASH, type Pen, type Style, type TextStyle, traceLine } from "./pen.ts";

/** Markup becomes text, and what XML cannot hold becomes a replacement mark. */
function escaped(text: string): string {
  return text
    .replace(/[&<>"]/g, (letter) => `&#${letter.charCodeAt(0)};`)
    .replace(/[\p{Cc}\p{Cs}\ufffe\uffff]/gu, "\ufffd");
}

const short = (value: number) => Math.round(value * 100) / 100;

function pathData(lines: Point[][], radius: number): string {
  const parts: string[] = [];
  const command =
    (letter: string) =>
    (...values: number[]) =>
      parts.push(letter + values.map(short).join(" "));
  const sink = { moveTo: command("M"), lineTo: command("L"), quadraticCurveTo: command("Q") };
  for (const points of lines) traceLine(sink, points, radius);
  return parts.join("");
}

function paintOf({ fill = "none", stroke, width, dashed, alpha }: Style) {
  const dashes = dashed ? DASH.join(" ") : undefined;
  return { fill, stroke, "stroke-width": width, "stroke-dasharray": dashes, opacity: alpha };
}

function element(
  tag: string,
  attributes: Record<string, string | number | undefined>,
  inside = "",
) {
  const given = Object.entries(attributes).filter(([, value]) => value !== undefined);
  const text = given.map(
    ([key, value]) =>
      ` ${key}="${typeof value === "number" ? short(value) : escaped(value ?? "")}"`,
  );
  return `<${tag}${text.join("")}>${inside}</${tag}>`;
}

export class SvgPen implements Pen {
  private readonly elements: string[] = [];

  rect({ x, y, width, height }: Rect, rx: number, style: Style): void {
    this.elements.push(element("rect", { x, y, width, height, rx, ...paintOf(style) }));
  }

  lines(lines: Point[][], radius: number, style: Style): void {
    if (lines.length > 0)
      this.elements.push(element("path", { d: pathData(lines, radius), ...paintOf(style) }));
  }

  polygons(polygons: Point[][], style: Style): void {
    this.lines(polygons, 0, style);
  }

  text(text: string, { x, y }: Point, { font, color, centred, alpha }: TextStyle): void {
    const attributes = {
      x,
      y,
      fill: color,
      opacity: alpha,
      "font-size": FONTS[font].size,
      "font-weight": FONTS[font].weight,
      "text-anchor": centred ? "middle" : undefined,
      "dominant-baseline": "central",
    };
    this.elements.push(element("text", attributes, escaped(text)));
  }

  document({ width, height }: Size): string {
    const xmlns = "http://www.w3.org/2000/svg";
    const viewBox = `0 0 ${width} ${height}`;
    const attributes = { xmlns, width, height, viewBox, "font-family": FONT_FAMILY };
    return element("svg", attributes, `\n${this.elements.join("\n")}\n`);
  }
}
