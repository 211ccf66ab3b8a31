import { useState } from "preact/hooks";

interface Props {
  label: string;
  /** The pane that it sizes: the one to its left, or the one below it. */
  pane: "before" | "after";
  onResize(size: number): void;
}

const KEY_STEPS: Record<string, number> = {
  ArrowLeft: -24,
  ArrowUp: -24,
  ArrowRight: 24,
  ArrowDown: 24,
};

export function Splitter({ label, pane, onResize }: Props) {
  const [size, setSize] = useState(0);
  const sideways = pane === "before";

  function moveBy(handle: HTMLElement, distance: number): void {
    const sized = sideways ? handle.previousElementSibling : handle.nextElementSibling;
    const { width = 0, height = 0 } = sized?.getBoundingClientRect() ?? {};
    const next = Math.max(0, Math.round(sideways ? width + distance : height - distance));
    setSize(next);
    onResize(next);
  }

  return (
    <hr
      class={sideways ? "splitter sideways" : "splitter"}
      tabIndex={0}
      aria-label={label}
      aria-orientation={sideways ? "vertical" : "horizontal"}
      aria-valuenow={size}
      onPointerDown={(event) => {
        event.preventDefault();
        event.currentTarget.setPointerCapture(event.pointerId);
      }}
      onPointerMove={({ currentTarget: handle, pointerId, clientX, clientY }) => {
        const { left, top } = handle.getBoundingClientRect();
        if (handle.hasPointerCapture(pointerId))
          moveBy(handle, sideways ? clientX - left : clientY - top);
      }}
      onKeyDown={(event) => {
        if (!(event.key in KEY_STEPS)) return;
        event.preventDefault();
        moveBy(event.currentTarget, KEY_STEPS[event.key]);
      }}
    />
  );
}
