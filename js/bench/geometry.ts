import type { Point } from "../src/layout/types";

/** One drawn edge: a tensor on its way to one consumer. */
export interface Polyline {
  net: number;
  points: Point[];
}

export interface Crossings {
  /** Places where the lines of two tensors cross. Edges that share a trunk cross it in one place. */
  visible: number;
  /** The same, but once for every pair of edges, as if nothing shared a trunk. */
  pairwise: number;
}

function side(a: Point, b: Point, p: Point): number {
  return (b.x - a.x) * (p.y - a.y) - (b.y - a.y) * (p.x - a.x);
}

/** Intersects every two segments of different tensors. Lines that only touch do not cross. */
export function countCrossings(lines: Polyline[]): Crossings {
  const segments = lines.flatMap(({ net, points }, line) =>
    points.slice(1).map((point, i) => {
      // A shift too small to see, so that a crossing at a shared bend point is found exactly once.
      const nudge = ({ x, y }: Point) => ({ x: x + line * 1.3e-7, y: y + line * 0.7e-7 });
      const [a, b] = [nudge(points[i]), nudge(point)].sort((p, q) => p.y - q.y);
      return { net, a, b, tips: [points[0], points[points.length - 1]] };
    }),
  );
  segments.sort((s, t) => s.a.y - t.a.y);
  const places = new Set<string>();
  let pairwise = 0;
  segments.forEach((s, i) => {
    for (let j = i + 1; j < segments.length && segments[j].a.y <= s.b.y; j++) {
      const t = segments[j];
      const before = side(s.a, s.b, t.a);
      const after = side(s.a, s.b, t.b);
      if (s.net === t.net || before * after >= 0) continue;
      if (side(t.a, t.b, s.a) * side(t.a, t.b, s.b) >= 0) continue;
      const share = before / (before - after);
      const x = t.a.x + share * (t.b.x - t.a.x);
      const y = t.a.y + share * (t.b.y - t.a.y);
      if ([...s.tips, ...t.tips].some((tip) => Math.hypot(tip.x - x, tip.y - y) < 0.01)) continue;
      pairwise++;
      const nets = `${Math.min(s.net, t.net)} ${Math.max(s.net, t.net)}`;
      places.add(`${nets} ${Math.round(x + 0.123)} ${Math.round(y + 0.123)}`);
    }
  });
  return { visible: places.size, pairwise };
}
