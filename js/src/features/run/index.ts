import type { Feature } from "../feature.ts";
import { RunBanner, RunToolbar } from "./controls.tsx";
import { useHistoryColumns } from "./history-columns.tsx";
import { layersTab } from "./layers-tab.tsx";
import css from "./run.css";
import { valuesTab } from "./values-tab.tsx";

export const features: Feature[] = [
  {
    name: "run",
    css,
    tabs: [layersTab],
    Toolbar: RunToolbar,
    Banner: RunBanner,
    useHistoryColumns,
  },
  { name: "values", tabs: [valuesTab] },
];
