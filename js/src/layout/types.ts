/** The layout of one scope. Units are CSS pixels, y grows downward, and data flows down. */

export interface Size {
  width: number;
  height: number;
}

export interface Point {
  x: number;
  y: number;
}

export interface Rect extends Point, Size {}

/** A net's end on a box. */
export interface Pin {
  box: number;
  /** Fixed distance from the box's left side, as for an open scope's port. Absent: anywhere. */
  offset?: number;
}

/** One tensor: a single trunk from its source to all of its targets. */
export interface Net {
  /** Leaves the bottom of this box. Null: enters through the scope's top border. */
  source: Pin | null;
  /** Each enters the top of its box. */
  targets: Pin[];
  /** Also leaves through the scope's bottom border. */
  exits: boolean;
  /** Width of the text to show beside the net, or 0. */
  labelWidth: number;
  /** Width of the chip that stands in for the net at a target that is too far to reach. */
  stubWidth: number;
  /** Draw chips at all targets, however near; such a net takes no top port. */
  forceStubs?: boolean;
}

export interface ScopeInput {
  /** In execution order, which settles ties and the direction of cycles. */
  boxes: Size[];
  nets: Net[];
  /** Kept free of boxes, ports and lines at the top left. Zero for the scope that fills the canvas. */
  title: Size;
  padding: number;
  /** False draws every line however long, which can be slow. `forceStubs` still holds. */
  autoStubs?: boolean;
}

export interface Route {
  /** Index into the net's targets, or EXIT. */
  target: number;
  /** Axis-parallel, from the source (or the stub) to the target. Routes of a net share their trunk. */
  points: Point[];
  /** Where the chip stands, if this target got one instead of a line. EXIT can get one too. */
  stub?: Rect;
}

export interface NetLayout {
  /** One for each target, in their order, after the one for EXIT. */
  routes: Route[];
  /** Port positions on the top and bottom border. No `entryX` if all routes start at chips. */
  entryX?: number;
  exitX?: number;
  /** Free space for the label, if some was found. */
  label?: Rect;
}

/** Positions are relative to the scope's top left corner. */
export interface ScopeLayout extends Size {
  boxes: Point[];
  nets: NetLayout[];
}

export const EXIT = -1;
export const LABEL_HEIGHT = 14;
export const STUB_HEIGHT = 20;
