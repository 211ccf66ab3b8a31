import type { AnyWidget } from "@anywidget/types";
import { mount } from "./mount.tsx";
import type { TraitValues } from "./protocol.ts";
import { kernelTransport, offlineTransport } from "./transport.ts";

/** The entry of a page written by `save_html`. */
export function showStandalone(el: HTMLElement, traits: TraitValues): void {
  mount(el, offlineTransport(traits), new AbortController().signal);
}

export default {
  render({ model, el }) {
    const view = new AbortController();
    mount(el, kernelTransport(model, view.signal), view.signal);
    return () => view.abort();
  },
} satisfies AnyWidget;
