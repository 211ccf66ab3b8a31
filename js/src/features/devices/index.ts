import type { Feature } from "../feature.ts";
import css from "./devices.css";
import { deviceTab } from "./tab.tsx";

export const features: Feature[] = [{ name: "devices", css, tabs: [deviceTab] }];
