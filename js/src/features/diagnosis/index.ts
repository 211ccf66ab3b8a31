import type { Feature } from "../feature.ts";
import { DiagnosisBanner } from "./banner.tsx";
import css from "./diagnosis.css";
import { tabs } from "./tabs.tsx";

export const features: Feature[] = [{ name: "diagnosis", css, tabs, Banner: DiagnosisBanner }];
