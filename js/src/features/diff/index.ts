import type { Feature } from "../feature.ts";
import { changesTab, DiffBanner } from "./changes.tsx";
import css from "./diff.css";

export const features: Feature[] = [{ name: "diff", css, tabs: [changesTab], Banner: DiffBanner }];
