import { appended, emptyLists } from "./digraph";
import { BORDER, CHIP, type End, type Part, type Wire } from "./parts";
import { type Net, type Pin, STUB_HEIGHT } from "./types";

/** A trunk is a wire passing through a layer. */
export type Kind = "box" | "chip" | "port" | "trunk";

export interface Vertex {
  kind: Kind;
  layer: number;
  width: number;
  height: number;
  /** Position within the layer, from the left. */
  order: number;
  /** Top left corner. */
  x: number;
  y: number;
  /** Working value of whichever step is running. */
  score: number;
  /** Length of the longest path that starts here. */
  reach: number;
  ups: Segment[];
  downs: Segment[];
  turns: Turn[];
}

/** Where a wire meets the top or the bottom of a vertex. */
export interface Terminal {
  vertex: Vertex;
  /** From the vertex's left side. */
  offset: number;
  free: boolean;
  /** The offset as a fraction below a half, to add to the vertex's order. Equal for all free pins. */
  bias: number;
}

/** A wire's step from one layer to the next. */
export interface Segment {
  wire: number;
  upper: Terminal;
  lower: Terminal;
  weight: number;
  straight: boolean;
}

/** Where a back edge turns round, above or below a layer. Both legs' vertices list it. */
export interface Turn {
  wire: number;
  near: Terminal;
  far: Terminal;
  above: boolean;
}

export interface Strand {
  net: number;
  source: Terminal;
  /** Trunks going away from the source, one a layer; `back` starts in the source's own layer. */
  forward: Terminal[];
  back: Terminal[];
  ends: { target: number; terminal: Terminal }[];
}

/** The first and last layers are the scope's borders. */
export interface Layered {
  layers: Vertex[][];
  boxes: Vertex[];
  /** One for each wire. */
  strands: Strand[];
}

const MIN_CHIP_WIDTH = 16;

export const xOf = (terminal: Terminal) => terminal.vertex.x + terminal.offset;
export const orderOf = (terminal: Terminal) => terminal.vertex.order + terminal.bias;
export const biasOf = (offset: number, { width }: Vertex) => (offset + 1) / (width + 2) / 2;
export const isSolid = (vertex: Vertex) => vertex.kind === "box" || vertex.kind === "chip";

/** Several times faster than `layers.flat()`. */
export function verticesOf(layers: Vertex[][]): Vertex[] {
  const vertices: Vertex[] = [];
  for (const layer of layers) for (const vertex of layer) vertices.push(vertex);
  return vertices;
}

/** Rounds to a binary fraction, so that sums are exact and aligned pins compare equal. */
export const exact = (x: number) => Math.round(x * 65536) / 65536;

function terminalOn(vertex: Vertex, offset?: number): Terminal {
  const free = offset === undefined;
  return {
    vertex,
    offset: free ? Math.round(vertex.width / 2) : exact(offset),
    free: free && vertex.kind === "box",
    bias: free ? 0.25 : biasOf(offset, vertex),
  };
}

/** Cuts wires into segments between neighbouring layers, with one trunk for all ends of a wire. */
export function buildLayers(part: Part, wires: Wire[], rank: number[], nets: Net[]): Layered {
  const rankOf = (pin: Pin) => (pin.box === BORDER ? lastRank + 1 : rank[pin.box]);
  const lastRank = rank.reduce((a, b) => Math.max(a, b), 0);
  const chipOnTop = wires.some((wire) => wire.source.box === CHIP && rankOf(wire.ends[0]) === 1);
  const layerOf = (pin: Pin) => rankOf(pin) + (chipOnTop ? 1 : 0);
  const layers = emptyLists<Vertex>(lastRank + (chipOnTop ? 3 : 2));
  const add = (kind: Kind, layer: number, width = 0, height = 0) => {
    const order = layers[layer].length;
    const vertex: Vertex = {
      kind,
      layer,
      width,
      height,
      order,
      x: 0,
      y: 0,
      score: 0,
      reach: 0,
      ups: [],
      downs: [],
      turns: [],
    };
    layers[layer].push(vertex);
    return vertex;
  };
  const boxes = part.boxes.map(({ width, height }, box) =>
    add("box", layerOf({ box }), Math.ceil(width), height),
  );

  const startOf = ({ net, source, ends }: Wire) => {
    if (source.box === BORDER) return add("port", 0);
    if (source.box !== CHIP) return boxes[source.box];
    const width = Math.max(MIN_CHIP_WIDTH, Math.ceil(nets[net].stubWidth));
    return add("chip", layerOf(ends[0]) - 1, width, STUB_HEIGHT);
  };
  const finishOf = (end: End) => (end.box === BORDER ? add("port", layerOf(end)) : boxes[end.box]);

  const strands = wires.map((drawn, wire): Strand => {
    const join = (upper: Terminal, lower: Terminal) => {
      const segment = { wire, upper, lower, weight: 1, straight: false };
      upper.vertex.downs = appended(upper.vertex.downs, segment);
      lower.vertex.ups = appended(lower.vertex.ups, segment);
    };
    const turn = (near: Terminal, far: Terminal, above: boolean) => {
      near.vertex.turns.push({ wire, near, far, above });
      far.vertex.turns.push({ wire, near: far, far: near, above });
    };
    const source = terminalOn(startOf(drawn), drawn.source.offset);
    const from = source.vertex.layer;
    const ends = drawn.ends.map((end) => ({
      target: end.target,
      terminal: terminalOn(finishOf(end), end.offset),
    }));
    let highest = from + 1;
    let lowest = from;
    for (const { terminal } of ends) {
      highest = Math.min(highest, terminal.vertex.layer);
      lowest = Math.max(lowest, terminal.vertex.layer);
    }

    const down = [source];
    for (let layer = from + 1; layer < lowest; layer++) {
      down.push(terminalOn(add("trunk", layer)));
      join(down[down.length - 2], down[down.length - 1]);
    }
    const back: Terminal[] = [];
    for (let i = 0; i <= from - highest; i++) {
      back.push(terminalOn(add("trunk", from - i)));
      if (i) join(back[i], back[i - 1]);
      else turn(source, back[0], false);
    }
    for (const { terminal } of ends) {
      const { layer } = terminal.vertex;
      if (layer === highest && layer <= from) turn(terminal, back[from - layer], true);
      else join(layer > from ? down[layer - from - 1] : back[from - layer + 1], terminal);
    }
    return { net: drawn.net, source, forward: down.slice(1), back, ends };
  });
  return { layers, boxes, strands };
}
