import type { Feature } from "../feature.ts";
import { CompareBanner } from "./banner.tsx";
import css from "./compare.css";
import { pairsTab, valuesTab } from "./tabs.tsx";

export const features: Feature[] = [
  { name: "compare", css, tabs: [pairsTab, valuesTab], Banner: CompareBanner },
];
