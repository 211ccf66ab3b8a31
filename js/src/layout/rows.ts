import type { Vertex } from "./layers";
import { type Channel, planChannel } from "./tracks";

const RANK_GAP = 24;
/** Below a row that holds only chips. */
const CHIP_GAP = 13;
const ABOVE_TRACKS = 9;
/** Room for a corner and an arrowhead, or for a label. */
const BELOW_TRACKS = 17;
const TRACK_GAP = 7;
/** Tracks move closer together to keep a channel within this, down to two pixels apart. */
const TRACKS_HEIGHT = 280;
/** A box that is lower than its row by more than this goes to the row's top, not its middle. */
const CENTRING_LIMIT = 32;

/** What a part leaves free above and below its boxes. */
export interface Margins {
  /** Nothing but the verticals from ports goes above this. */
  title: number;
  top: number;
  bottom: number;
}

/** Sets the y of every vertex and bar, and returns the channel below each layer but the last. */
export function placeRows(layers: Vertex[][], margins: Margins): Channel[] {
  const channels: Channel[] = [];
  let y = 0;
  layers.forEach((layer, l) => {
    const height = layer.reduce((most, vertex) => Math.max(most, vertex.height), 0);
    for (const vertex of layer) {
      const spare = height - vertex.height;
      if (!vertex.ups.length && !vertex.turns.length) vertex.y = y + spare;
      else vertex.y = y + (spare > CENTRING_LIMIT ? 0 : Math.floor(spare / 2));
    }
    y += height;
    if (l === layers.length - 1) return;

    const channel = planChannel(layer, layers[l + 1]);
    const step = Math.max(2, Math.min(TRACK_GAP, Math.floor(TRACKS_HEIGHT / channel.tracks)));
    const firstTrack = l ? y + ABOVE_TRACKS : Math.max(ABOVE_TRACKS, margins.title + 2);
    const isLast = l === layers.length - 2;
    channel.top = y;
    if (l === 0) y = Math.max(margins.top, channel.bars.size ? BELOW_TRACKS : 0);
    else if (isLast) y += margins.bottom;
    else y += layer.some((vertex) => vertex.kind === "box") ? RANK_GAP : CHIP_GAP;
    if (channel.tracks) {
      const lastTrack = firstTrack + (channel.tracks - 1) * step;
      y = Math.max(y, lastTrack + (isLast ? ABOVE_TRACKS : BELOW_TRACKS));
    }
    channel.bottom = y;
    for (const bar of channel.bars.values()) {
      bar.y = firstTrack + bar.track * step;
      if (bar.second) bar.second.y = firstTrack + bar.second.track * step;
    }
    channels.push(channel);
  });
  return channels;
}
