/** Keeps the scene in step with the state. */

import { batch, signal } from "@preact/signals";
import type { App } from "../app.ts";
import { messageOf } from "../data/client.ts";
import type { Pages, Paint } from "../data/pages.ts";
import type { Intent } from "../state.ts";
import type { FoldOptions } from "./fold.ts";
import { Layouter } from "./layouter.ts";
import { canvasRuler } from "./ruler.ts";
import { composeScene, type Scene } from "./scene.ts";
import { planSheets, type Sheet } from "./sheets.ts";

export interface Take {
  scene: Scene;
  /** The colours that the scene's marks belong to. */
  paint: Paint | null;
  /** Null until every page that it waits for has come. */
  intent: Intent | null;
}

const IDLE_MS = 200;
const MOST_AHEAD = 800; // items

export class Stage {
  readonly ruler = canvasRuler();
  readonly take = signal<Take | null>(null);
  /** The scene does not show the state yet. */
  readonly behind = signal(true);
  readonly failed = signal(false);
  private readonly layouter: Layouter;
  private turn = 0;

  constructor(private readonly app: App) {
    this.layouter = new Layouter(app.signal);
    this.followPython();
    app.watch(() => this.rebuild());
  }

  private followPython(): void {
    const { traits, state } = this.app;
    let reveals = -1;
    this.app.watch(() => {
      const name = traits.selected.peek();
      if (reveals !== traits._reveals.value && name !== null)
        state.intent.value = { kind: "reveal", name };
      reveals = traits._reveals.peek();
    });
  }

  private rebuild(): void {
    const { app } = this;
    const pages = app.pages.value;
    const scope = app.traits.scope.value;
    const options = app.foldOptions.value;
    const paint = app.paint.value;
    const intent = app.state.intent.value;
    const turn = ++this.turn;
    const root = pages?.get(scope);
    this.behind.value = true;
    this.failed.value = pages?.failed.has(scope) ?? false;
    if (!pages || !root) return;

    const { sheets, missing } = planSheets(root, (name) => pages.get(name), options, this.ruler);
    const complete = missing.every((name) => pages.failed.has(name));
    const jobs = sheets.map((sheet) => sheet.job);
    this.layouter
      .layout(jobs)
      .then((layouts) => {
        if (!layouts || turn !== this.turn) return;
        batch(() => {
          this.take.value = {
            scene: composeScene(sheets, layouts),
            paint,
            intent: complete ? intent : null,
          };
          this.behind.value = !complete;
        });
        const isStill = () => turn === this.turn && !app.signal.aborted;
        setTimeout(() => isStill() && this.lookAhead(sheets, pages, options), IDLE_MS);
      })
      .catch((error) => {
        this.failed.value = true;
        app.report(`This scope could not be laid out: ${messageOf(error)}`);
      });
  }

  /** Lays out the closed scopes of a small picture, since one of them is opened next. */
  private lookAhead(sheets: Sheet[], pages: Pages, options: FoldOptions): void {
    const boxes = sheets.flatMap((sheet) => sheet.boxes);
    const expanded = new Set(options.expanded);
    let room = MOST_AHEAD - boxes.length;
    for (const { kind, name, target } of boxes) {
      const size = (kind === "scope" && !target && pages.peek(name)?.items.length) || Infinity;
      if (size > room) continue;
      room -= size;
      expanded.add(name);
    }
    if (expanded.size === options.expanded.size) return;
    // It asks the kernel for nothing.
    const pageOf = (name: string) => pages.peek(name);
    const held = this.app.paint.peek();
    const paint = held && { legend: held.legend, get: (name: string) => held.peek(name) };
    const ahead = planSheets(sheets[0].page, pageOf, { ...options, expanded, paint }, this.ruler);
    this.layouter.prepare(ahead.sheets.map((sheet) => sheet.job));
  }
}
