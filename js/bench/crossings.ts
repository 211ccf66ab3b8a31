// Reads a JSON list of samples on standard input, and prints each engine's counts for each of them.

import { text } from "node:stream/consumers";
import { dagreEngine, graphvizEngine, ourEngine, type Sample } from "./engines";
import { countCrossings } from "./geometry";

const samples: Sample[] = JSON.parse(await text(process.stdin));
const engines = {
  ours: ourEngine(true),
  ours_without_stubs: ourEngine(false),
  dagre: dagreEngine,
  graphviz: await graphvizEngine(),
};
const results = Object.entries(engines).map(([name, engine]) => [
  name,
  samples.map((sample) => {
    const { lines, stubs } = engine(sample);
    return { ...countCrossings(lines), stubs };
  }),
]);
console.log(JSON.stringify(Object.fromEntries(results)));
