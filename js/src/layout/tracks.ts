import { appended, postorder, range } from "./digraph";
import { exact, type Terminal, type Vertex, xOf } from "./layers";

/** A wire's horizontal line between two layers, with the verticals that go up and down from it. */
export interface Bar {
  wire: number;
  ups: number[];
  downs: number[];
  left: number;
  right: number;
  track: number;
  y: number;
  /** Where one bar cannot avoid running along another wire, it steps down to a second one. */
  second: Bar | undefined;
}

/** The space between two neighbouring layers. */
export interface Channel {
  /** By wire. A wire that goes straight through has a bar of no width, and no track. */
  bars: Map<number, Bar>;
  tracks: number;
  top: number;
  bottom: number;
}

/** Bars on one track keep this far apart. */
const BAR_GAP = 8;
/** Verticals nearer than this would read as one line. */
const VERTICAL_GAP = 4;
/** With more bars than this, their first order stands. */
const MAX_SIFTED = 64;

function newBar(wire: number): Bar {
  const left = Infinity;
  return { wire, ups: [], downs: [], left, right: -left, track: 0, y: 0, second: undefined };
}

function addVertical(bar: Bar, x: number, up: boolean): Bar {
  if (!up) bar.downs = appended(bar.downs, x);
  else if (!bar.ups.includes(x)) bar.ups = appended(bar.ups, x);
  bar.left = Math.min(bar.left, x);
  bar.right = Math.max(bar.right, x);
  return bar;
}

/** Plans the channel below a layer, so that wires never run along each other and seldom cross. */
export function planChannel(layer: Vertex[], nextLayer: Vertex[]): Channel {
  const bars = new Map<number, Bar>();
  const add = (wire: number, terminal: Terminal, up: boolean) => {
    const bar = bars.get(wire);
    if (bar) addVertical(bar, xOf(terminal), up);
    else bars.set(wire, addVertical(newBar(wire), xOf(terminal), up));
  };
  for (const { downs, turns } of layer) {
    for (const { wire, upper, lower } of downs) {
      add(wire, upper, true);
      add(wire, lower, false);
    }
    for (const { wire, near, above } of turns) if (!above) add(wire, near, true);
  }
  for (const { turns } of nextLayer) {
    for (const { wire, near, above } of turns) if (above) add(wire, near, false);
  }
  let bent: Bar[] = [];
  for (const bar of bars.values()) if (bar.left < bar.right) bent.push(bar);
  if (bent.length > 1) bent = withoutOverlaps(fewestCrossings(bent), [...bars.values()]);

  const tracks: Bar[][] = [];
  for (const bar of bent) {
    const meets = (other: Bar) =>
      other.left < bar.right + BAR_GAP && bar.left < other.right + BAR_GAP;
    bar.track = tracks.length;
    while (bar.track > 0 && !tracks[bar.track - 1].some(meets)) bar.track--;
    if (bar.track === tracks.length) tracks.push([]);
    tracks[bar.track].push(bar);
  }
  return { bars, tracks: tracks.length, top: 0, bottom: 0 };
}

function crossingsIfAbove(upper: Bar, lower: Bar): number {
  let count = 0;
  for (const x of upper.downs) if (x >= lower.left && x <= lower.right) count++;
  for (const x of lower.ups) if (x >= upper.left && x <= upper.right) count++;
  return count;
}

/** Orders bars from the top down. */
function fewestCrossings(bars: Bar[]): Bar[] {
  // Of bars that head the same way, the one that starts farthest along goes on top.
  const heading = (bar: Bar) => {
    if (!bar.downs.length || !bar.ups.length) return bar.ups.length ? 0 : 3;
    return bar.ups[0] * 2 > bar.left + bar.right ? 1 : 2;
  };
  const along = (bar: Bar) => {
    const width = bar.right - bar.left;
    return [width, bar.ups[0], -bar.ups[0], -width][heading(bar)];
  };
  bars.sort((a, b) => heading(a) - heading(b) || along(a) - along(b));
  if (bars.length > MAX_SIFTED) return bars;

  for (let round = 0, moved = true; moved && round < 4; round++) {
    moved = false;
    for (const bar of bars.slice()) {
      const from = bars.indexOf(bar);
      bars.splice(from, 1);
      const costs = [0];
      for (const other of bars) {
        costs.push(
          costs[costs.length - 1] + crossingsIfAbove(other, bar) - crossingsIfAbove(bar, other),
        );
      }
      const to = costs.indexOf(Math.min(...costs));
      moved ||= costs[to] < costs[from];
      bars.splice(costs[to] < costs[from] ? to : from, 0, bar);
    }
  }
  return bars;
}

/** Where one wire comes down at the x at which another goes on, the first must turn off higher. */
function withoutOverlaps(bent: Bar[], all: Bar[]): Bar[] {
  const verticals = bent.flatMap((bar, index) => [
    ...bar.ups.map((x) => ({ x, index, up: true })),
    ...bar.downs.map((x) => ({ x, index, up: false })),
  ]);
  verticals.sort((a, b) => a.x - b.x || Number(a.up) - Number(b.up));
  const higher = bent.map((): number[] => []);
  for (let i = 1; i < verticals.length; i++) {
    const a = verticals[i - 1];
    const b = verticals[i];
    if (a.up === b.up || a.index === b.index || b.x - a.x >= VERTICAL_GAP) continue;
    higher[a.up ? b.index : a.index].push(a.up ? a.index : b.index);
  }

  const first: Bar[] = [];
  const middle: Bar[] = [];
  const last: Bar[] = [];
  const placed = new Uint8Array(bent.length);
  let taken: number[] | undefined;
  for (const index of postorder(higher, range(bent.length))) {
    const bar = bent[index];
    if (higher[index].every((other) => placed[other])) middle.push(bar);
    else {
      // The demands form a cycle. Two bars, above and below all others, meet them all.
      taken ??= all.flatMap((other) => other.ups.concat(other.downs)).sort((a, b) => a - b);
      const step = claimWidestGap(taken, bar);
      bar.second = addVertical(newBar(bar.wire), step, true);
      for (const x of bar.downs) addVertical(bar.second, x, false);
      bar.downs = [];
      bar.left = Math.min(...bar.ups);
      bar.right = Math.max(...bar.ups);
      first.push(addVertical(bar, step, false));
      last.push(bar.second);
    }
    placed[index] = 1;
  }
  return first.concat(middle, last);
}

function claimWidestGap(taken: number[], { left, right }: Bar): number {
  let best = taken.indexOf(left) + 1;
  for (let i = best; i < taken.length && taken[i] <= right; i++) {
    if (taken[i] - taken[i - 1] > taken[best] - taken[best - 1]) best = i;
  }
  const x = exact((taken[best - 1] + taken[best]) / 2);
  taken.splice(best, 0, x);
  return x;
}
