import type { Feature } from "../feature.ts";

export const features: Feature[] = [];
