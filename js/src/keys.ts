/** The keys that work anywhere in the widget, and on the canvas. */

import type { App } from "./app.ts";
import { type Direction, neighbour, toggle } from "./canvas/gestures.ts";
import type { Surface } from "./canvas/surface.ts";
import { giveKeyboardBack } from "./host.ts";
import type { Trace } from "./protocol.ts";

export const KEY_HELP: [keys: string, action: string][] = [
  ["↑ ↓", "Follow an edge; in the tree and tables, the next row"],
  ["← →", "The box beside; in the tree, close and open"],
  ["Enter", "Open or close the selected scope"],
  ["Shift + arrows", "Pan"],
  ["+ −", "Zoom (also Ctrl + wheel, or pinch)"],
  ["f", "Fit everything"],
  ["d  u", "Let the selected scope fill the canvas; go up again"],
  ["[  ]", "Back, forward"],
  ["c", "Close all scopes"],
  ["/", "Search: text, /regex/, op:MatMul, category:weight"],
  ["n  N", "Next and previous match"],
  ["t", "Trace inputs, outputs, both or nothing"],
  ["s", "Simplify on or off"],
  ["x", "Full screen"],
  ["?", "This list"],
  ["Esc", "Give the keyboard back to the notebook"],
];

export const TRACES: Trace[] = ["none", "inputs", "outputs", "both"];
const ARROWS: Record<string, [Direction, number, number]> = {
  ArrowUp: ["up", 0, -1],
  ArrowDown: ["down", 0, 1],
  ArrowLeft: ["left", -1, 0],
  ArrowRight: ["right", 1, 0],
};
const PAN_STEP = 80;

export interface Commands {
  focusSearch(): void;
  stepMatch(by: number): void;
  toggleFullScreen(): void;
}

function canvasAction(app: App, surface: Surface, event: KeyboardEvent): (() => void) | undefined {
  const scene = surface.scene.peek();
  const selected = surface.look.peek()?.emphasis.selected;
  if (event.key === "Enter" || event.key === " ") return () => selected && toggle(app, selected);
  if (!(event.key in ARROWS) || !scene) return undefined;
  const [direction, dx, dy] = ARROWS[event.key];
  if (event.shiftKey) return () => surface.panBy(dx * PAN_STEP, dy * PAN_STEP);
  return () => {
    const next = neighbour(scene, selected, direction);
    if (next) app.navigation.focus(next);
  };
}

function globalActions(app: App, surface: Surface, commands: Commands): Record<string, () => void> {
  const { navigation, traits, state } = app;
  return {
    "+": () => surface.zoomBy(1.25),
    "=": () => surface.zoomBy(1.25),
    "-": () => surface.zoomBy(0.8),
    f: () => surface.fit(),
    d: () => {
      const spot = app.pages.peek()?.find(traits.selected.peek() ?? "");
      if (spot) navigation.drill(spot.item.kind === "scope" ? spot.item.name : spot.page.name);
    },
    u: () => navigation.up(),
    "[": () => navigation.back(),
    "]": () => navigation.forward(),
    c: () => navigation.collapseAll(),
    "/": commands.focusSearch,
    n: () => commands.stepMatch(1),
    N: () => commands.stepMatch(-1),
    t: () => app.set({ trace: TRACES[(TRACES.indexOf(traits.trace.peek()) + 1) % TRACES.length] }),
    s: () => app.set({ simplify: !traits.simplify.peek() }),
    x: commands.toggleFullScreen,
    "?": () => {
      state.helpOpen.value = !state.helpOpen.peek();
    },
  };
}

export function handleKey(
  app: App,
  surface: Surface,
  commands: Commands,
  event: KeyboardEvent,
): void {
  const target = event.target as HTMLElement;
  // AltGr, which types [ and ] on many keyboards, reports Ctrl and Alt.
  const chord = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (event.defaultPrevented || chord) return;
  if (event.key === "Escape") {
    if (app.state.helpOpen.peek()) app.state.helpOpen.value = false;
    else giveKeyboardBack(target.getRootNode() as ShadowRoot);
    return;
  }
  if (target.matches("select, textarea, input:not([type=range], [type=checkbox])")) return;
  const action =
    (target === surface.element ? canvasAction(app, surface, event) : undefined) ??
    globalActions(app, surface, commands)[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}
