import type { Feature } from "../feature.ts";
import { textTab } from "./tab.tsx";
import css from "./text.css";

export const features: Feature[] = [{ name: "text", css, tabs: [textTab] }];
