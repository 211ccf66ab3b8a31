import dagre from "@dagrejs/dagre";
import { Graphviz } from "@hpcc-js/wasm-graphviz";
import { layoutScope } from "../src/layout/scope";
import type { Point, ScopeInput, Size } from "../src/layout/types";
import type { Polyline } from "./geometry";

/** Boxes in execution order, and for each tensor its source box followed by its target boxes. */
export interface Sample {
  boxes: Size[];
  nets: number[][];
}

export type Engine = (sample: Sample) => { lines: Polyline[]; stubs: number };

const POINTS_PER_INCH = 72;
const STEPS_PER_CURVE = 12;

function edgesOf({ nets }: Sample) {
  return nets.flatMap(([source, ...targets], net) =>
    targets.map((target) => ({ net, source, target })),
  );
}

function toInput({ boxes, nets }: Sample): ScopeInput {
  return {
    boxes,
    nets: nets.map(([source, ...targets]) => ({
      source: { box: source },
      targets: targets.map((box) => ({ box })),
      exits: false,
      labelWidth: 0,
      stubWidth: 80,
    })),
    title: { width: 0, height: 0 },
    padding: 16,
  };
}

export function ourEngine(autoStubs: boolean): Engine {
  return (sample) => {
    const { nets } = layoutScope({ ...toInput(sample), autoStubs });
    const lines = nets.flatMap(({ routes }, net) => routes.map((route) => ({ net, ...route })));
    return { lines, stubs: lines.filter((line) => line.stub).length };
  };
}

export const dagreEngine: Engine = (sample) => {
  const graph = new dagre.graphlib.Graph({ multigraph: true }).setGraph({});
  sample.boxes.forEach((size, box) => {
    graph.setNode(`n${box}`, { ...size });
  });
  const labelled = edgesOf(sample).map(({ net, source, target }, edge) => {
    // dagre writes the route into the label.
    const label: Polyline = { net, points: [] };
    graph.setEdge(`n${source}`, `n${target}`, label, `e${edge}`);
    return label;
  });
  dagre.layout(graph);
  return { lines: labelled, stubs: 0 };
};

export async function graphvizEngine(): Promise<Engine> {
  const graphviz = await Graphviz.load();
  return (sample) => {
    const inches = (pixels: number) => (pixels / POINTS_PER_INCH).toFixed(3);
    const dot = [
      'digraph { node [shape=box, fixedsize=true, label=""]; edge [arrowhead=none];',
      ...sample.boxes.map(
        (b, i) => `n${i} [width=${inches(b.width)}, height=${inches(b.height)}];`,
      ),
      ...edgesOf(sample).map(({ net, source, target }) => `n${source} -> n${target} [net=${net}];`),
      "}",
    ].join("\n");
    const drawn: { edges: { net: string; pos: string }[] } = JSON.parse(
      graphviz.layout(dot, "json", "dot"),
    );
    const lines = drawn.edges.map(({ net, pos }) => ({ net: Number(net), points: flatten(pos) }));
    return { lines, stubs: 0 };
  };
}

/** Graphviz gives a route as the control points of cubic Bézier curves, joined end to end. */
function flatten(spline: string): Point[] {
  const controls = spline.split(" ").map((pair) => pair.split(",").map(Number));
  const points = [{ x: controls[0][0], y: controls[0][1] }];
  for (let i = 0; i + 3 < controls.length; i += 3) {
    for (let step = 1; step <= STEPS_PER_CURVE; step++) {
      const t = step / STEPS_PER_CURVE;
      const weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t ** 2 * (1 - t), t ** 3];
      const at = (axis: number) =>
        weights.reduce((sum, w, k) => sum + w * controls[i + k][axis], 0);
      points.push({ x: at(0), y: at(1) });
    }
  }
  return points;
}
