import { seededRandom } from "../../src/layout/order";
import type { Net, Pin, ScopeInput, Size } from "../../src/layout/types";

export const BOX = { width: 120, height: 40 };

export function net(source: number | null, targets: number[], more: Partial<Net> = {}): Net {
  return {
    source: source === null ? null : { box: source },
    targets: targets.map((box) => ({ box })),
    exits: false,
    labelWidth: 0,
    stubWidth: 60,
    ...more,
  };
}

export function scope(boxes: number | Size[], nets: Net[]): ScopeInput {
  const sizes = typeof boxes === "number" ? times(boxes, () => BOX) : boxes;
  return { boxes: sizes, nets, title: { width: 110, height: 24 }, padding: 14 };
}

export function times<T>(count: number, make: (i: number) => T): T[] {
  return Array.from({ length: count }, (_, i) => make(i));
}

export function chain(length: number, more: Partial<Net> = {}): Net[] {
  return times(length - 1, (i) => net(i, [i + 1], more));
}

/** A scope with a bit of everything: cycles, self loops, open scopes with ports, chips, labels. */
export function randomScope(seed: number, mostBoxes: number): ScopeInput {
  const random = seededRandom(seed * 7919 + 13);
  const below = (limit: number) => Math.floor(random() * limit);
  random();
  const isOpen = times(below(mostBoxes + 1), () => random() < 0.15);
  const alike = random() < 0.3;
  const boxes = isOpen.map((open) => {
    if (open) return { width: 300 + below(900), height: 100 + below(1500) };
    return alike ? BOX : { width: 80 + random() * 180, height: 30 + below(19) };
  });
  const ports = new Set<string>();
  const pin = (box: number, side: string): Pin => {
    const offset = 14 * (1 + below(boxes[box].width / 14 - 2));
    const port = `${box} ${side} ${offset}`;
    if (!isOpen[box] || random() < 0.1 || ports.has(port)) return { box };
    ports.add(port);
    return { box, offset };
  };
  const backward = random() < 0.5 ? 0 : 0.15;
  const reach = 1 + below(12);
  const nets = times(below(2 * boxes.length + 3), (): Net => {
    const source = random() < 0.12 || !boxes.length ? -1 : below(boxes.length);
    const targets = times(random() < 0.7 ? 1 : below(5), () =>
      random() < backward || source < 0 ? below(boxes.length) : source + 1 + below(reach),
    );
    return {
      source: source < 0 ? null : pin(source, "bottom"),
      targets: targets.filter((box) => box < boxes.length).map((box) => pin(box, "top")),
      exits: random() < 0.12,
      labelWidth: random() < 0.6 ? 20 + random() * 150 : 0,
      stubWidth: 30 + random() * 90,
      forceStubs: random() < 0.06,
    };
  });
  const title =
    random() < 0.2 ? { width: 0, height: 0 } : { width: 40 + random() * 300, height: 24 };
  return { boxes, nets, title, padding: below(20) };
}
