import { BORDER, CHIP, type End, type Part, stubWire, type Wire } from "./parts";

/** The most ranks that a trunk passes without reaching a target. */
const LONGEST_RUN = 48;

/** The most ranks that all trunks of a part pass, added up. */
export function trunkBudget(part: Part): number {
  return 6000 + 2 * part.boxes.length;
}

/** Gives a chip to each end that is too far away, or that the budget of trunks does not reach. */
export function stubFarEnds(part: Part, rank: number[]): Wire[] {
  const bottom = rank.reduce((a, b) => Math.max(a, b), 0) + 1;
  const rankOf = (end: End) => (end.box === BORDER ? bottom : rank[end.box]);

  // An end's run is the longest stretch without a target on the way to it; its cost, the last one.
  const costByRun = new Float64Array(LONGEST_RUN + 1);
  const runs = part.wires.map(({ source, ends }) => {
    if (source.box === CHIP) return [0];
    const from = source.box === BORDER ? 0 : rank[source.box];
    ends.sort((a, b) => Math.abs(rankOf(a) - from) - Math.abs(rankOf(b) - from));
    const down = { reached: from + 1, run: 0 };
    const up = { reached: from + 1, run: 0 };
    return ends.map((end) => {
      const trunk = rankOf(end) > from ? down : up;
      const cost = Math.abs(rankOf(end) - trunk.reached);
      trunk.reached = rankOf(end);
      trunk.run = Math.max(trunk.run, cost);
      if (trunk.run <= LONGEST_RUN) costByRun[trunk.run] += cost;
      return trunk.run;
    });
  });

  // Runs of one cost no more than the ends they serve, so they are always drawn.
  let longest = 1;
  for (let left = trunkBudget(part); longest < LONGEST_RUN; longest++) {
    left -= costByRun[longest + 1];
    if (left < 0) break;
  }

  const wires: Wire[] = [];
  part.wires.forEach(({ net, source, ends }, w) => {
    const near = ends.filter((_, i) => runs[w][i] <= longest);
    if (near.length) wires.push({ net, source, ends: near });
    ends.forEach((end, i) => {
      if (runs[w][i] > longest) wires.push(stubWire(net, end));
    });
  });
  return wires;
}
