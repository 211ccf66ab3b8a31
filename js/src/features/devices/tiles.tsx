/** The logical block inside its padded tiles. Each axis has its own scale. */

import { whole } from "../../text.ts";
import type { Block } from "./answer.ts";

const WIDTH = 220;
const TOP = 18;
const MAX_TILES = 4;

/** Padding lies at an axis's far end, so a long axis shows only its last tiles. */
function span({ size, padded, step }: Block, length: number) {
  const count = Math.ceil(padded / step);
  const empty = padded - size;
  const tiles = Math.min(count, Math.max(MAX_TILES, Math.min(24, Math.ceil(empty / step) + 1)));
  const filled = Math.max(2, length * (1 - empty / (tiles * step)));
  const lines = Array.from({ length: tiles - 1 }, (_, i) => ((i + 1) * length) / tiles);
  return { filled: empty > 0 ? Math.min(filled, length - 2) : length, lines, cut: tiles < count };
}

function caption({ axes, size, padded }: Block): string {
  const name = axes.length ? `axis ${axes.join("·")}` : "added axis";
  return `${name}: ${whole(size)}${padded > size ? ` → ${whole(padded)}` : ""}`;
}

export function Tiles({ blocks }: { blocks: Block[] }) {
  const columns = blocks[blocks.length - 1];
  const rows = blocks.length > 1 ? blocks[0] : undefined;
  const height = rows ? 72 : 28;
  const x = span(columns, WIDTH);
  const y = rows ? span(rows, height) : { filled: height, lines: [], cut: false };
  const grid = [
    ...x.lines.map((at) => `M${at} 0v${height}`),
    ...y.lines.map((at) => `M0 ${at}h${WIDTH}`),
  ];
  const cuts = `${x.cut ? `M0 0v${height}` : ""}${y.cut ? `M0 0h${WIDTH}` : ""}`;
  const label = `Values inside their padded tiles. ${blocks.map(caption).join("; ")}`;
  const total = TOP + height + 20;
  return (
    <svg class="tiles" role="img" aria-label={label} viewBox={`-1 0 ${WIDTH + 2} ${total}`}>
      <text y="12">
        ↔ {caption(columns)}
        {x.cut && " (end)"}
      </text>
      <g transform={`translate(0 ${TOP})`}>
        <rect class="padding" width={WIDTH} height={height} />
        <rect class="values" width={x.filled} height={y.filled} />
        <path d={`${grid.join("")}M0 0h${WIDTH}v${height}H0z`} />
        <path class="cut" d={cuts} />
        {(x.filled < WIDTH - 60 || y.filled < height - 18) && (
          <text x={WIDTH - 5} y={height - 5} text-anchor="end">
            padding
          </text>
        )}
      </g>
      {rows && (
        <text y={total - 5}>
          ↕ {caption(rows)}
          {y.cut && " (end)"}
        </text>
      )}
    </svg>
  );
}
