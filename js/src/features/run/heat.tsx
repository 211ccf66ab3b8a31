import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

interface Props {
  label: string;
  rows: number;
  columns: number;
  /** Undefined leaves a cell blank. */
  color(row: number, column: number): string | undefined;
  /** The cells are drawn again when one of these changes. */
  inputs: unknown[];
  /** Both get the pointer's place, as shares of the height and width. */
  onPick(y: number, x: number): void;
  describe?(y: number, x: number): string;
  children?: ComponentChildren;
}

/** A picture with a pixel per cell, stretched over its box. */
export function Heat({ label, rows, columns, color, inputs, onPick, describe, children }: Props) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context) return;
    context.clearRect(0, 0, columns, rows);
    for (let row = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) {
        context.fillStyle = color(row, column) ?? "transparent";
        context.fillRect(column, row, 1, 1);
      }
    }
  }, inputs);

  function place(event: MouseEvent): [number, number] {
    const box = (event.currentTarget as HTMLElement).getBoundingClientRect();
    const share = (value: number) => Math.min(0.999999, Math.max(0, value));
    return [
      share((event.clientY - box.y) / box.height),
      share((event.clientX - box.x) / box.width),
    ];
  }
  return (
    <div class="heat">
      <canvas
        ref={canvas}
        role="img"
        aria-label={label}
        width={columns}
        height={rows}
        onClick={(event) => onPick(...place(event))}
        onMouseMove={(event) => {
          if (describe) event.currentTarget.title = describe(...place(event));
        }}
      />
      {children}
    </div>
  );
}
