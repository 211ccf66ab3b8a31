import { type Strand, xOf } from "./layers";
import type { Bar, Channel } from "./tracks";
import type { Point, Route } from "./types";

/** Extends a path, which ends on a vertical, sideways to `x` along a bar. */
function along(path: Point[], bar: Bar, x: number): Point[] {
  const from = path[path.length - 1].x;
  return from === x ? path : [...path, { x: from, y: bar.y }, { x, y: bar.y }];
}

/** Takes a path through a channel, which it enters and leaves by the upper or the lower side. */
function through(path: Point[], bar: Bar, x: number, fromAbove: boolean, toAbove: boolean) {
  const { second } = bar;
  if (!second) return along(path, bar, x);
  const entered = fromAbove ? bar : second;
  if (fromAbove === toAbove) return along(path, entered, x);
  return along(along(path, entered, second.ups[0]), toAbove ? bar : second, x);
}

/** The route to each end of a wire. Routes share the points of their common trunk. */
export function routeStrand(strand: Strand, wire: number, channels: Channel[]): Route[] {
  const { source, forward, back, ends } = strand;
  const { layer, kind, x, y, width, height } = source.vertex;
  const barBelow = (l: number) => channels[l].bars.get(wire) as Bar;
  const start = [{ x: xOf(source), y: y + height }];

  const down = [start];
  forward.forEach((trunk, i) => {
    down.push(through(down[i], barBelow(layer + i), xOf(trunk), true, false));
  });
  const up = [start];
  back.forEach((trunk, i) => {
    up.push(through(up[i], barBelow(layer - i), xOf(trunk), i === 0, true));
  });

  return ends.map(({ target, terminal }) => {
    const drop = terminal.vertex.layer - layer;
    const trunk = drop > 0 ? down[drop - 1] : up[1 - drop];
    const path = through(trunk, barBelow(layer + drop - 1), xOf(terminal), drop > 0, false);
    const points = [...path, { x: xOf(terminal), y: terminal.vertex.y }];
    return kind === "chip" ? { target, points, stub: { x, y, width, height } } : { target, points };
  });
}
