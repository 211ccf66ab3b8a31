import type { ComponentChild } from "preact";

/** Text, or a `%name` with the node or scope that it stands for. */
export type Piece = string | [text: string, target: string];

// The groups are, in order: an op, a string, a number or dtype, and notation.
const TOKEN =
  /((?<=Node\[type=)[^\]]*|get_element|^graph|return(?= \())|("(?:[^"\\]|\\.)*")|(\bDT_\w+|\b(?:true|false)\b|(?<![\w.])-?\d[\d.]*)|(\[#users=\d+\] =|Node\[type=|(?:inputs|attrs) =)/g;
const CLASSES = ["op", "string", "number", "faint"];

export function highlight(text: string): ComponentChild[] {
  const parts: ComponentChild[] = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = CLASSES[match.slice(1).findIndex((group) => group !== undefined)];
    parts.push(text.slice(end, match.index), <span class={kind}>{match[0]}</span>);
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}
