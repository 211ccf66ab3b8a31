/** An accessible tree that keeps only the rows in view on the page. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export interface TreeRow {
  key: string;
  label: string;
  level: number;
  title?: string;
  /** Undefined for a leaf. */
  open?: boolean;
  selected?: boolean;
  faint?: boolean;
  aside?: ComponentChildren;
  activate(): void;
  toggle?(): void;
}

const ROW_HEIGHT = 24;
const WINDOW = 300;
const DEEPEST_INDENT = 12;

export function TreeView({ rows, label }: { rows: TreeRow[]; label: string }) {
  const box = useRef<HTMLDivElement>(null);
  const [scrolled, setScrolled] = useState(0);
  const [cursorKey, setCursorKey] = useState<string>();
  const selected = rows.findIndex((row) => row.selected);
  const found = rows.findIndex((row) => row.key === cursorKey);
  const cursor = found >= 0 ? found : Math.max(0, selected);

  function scrollTo(index: number): void {
    const element = box.current;
    if (!element) return;
    const lowest = (index + 2) * ROW_HEIGHT - element.clientHeight;
    element.scrollTop = Math.min((index - 1) * ROW_HEIGHT, Math.max(lowest, element.scrollTop));
  }

  useLayoutEffect(() => {
    if (selected < 0) return;
    setCursorKey(rows[selected].key);
    const { scrollTop = 0, clientHeight = 0 } = box.current ?? {};
    const top = selected * ROW_HEIGHT;
    if (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight) {
      box.current?.scrollTo({ top: top - clientHeight / 2 });
    }
  }, [rows[selected]?.key]);

  function moveTo(index: number): void {
    if (!rows[index]) return;
    setCursorKey(rows[index].key);
    scrollTo(index);
  }

  function onKeyDown(event: KeyboardEvent): void {
    const row = rows[cursor];
    const parent = () => rows.findLastIndex((other, i) => i < cursor && other.level < row.level);
    const action = {
      ArrowDown: () => moveTo(cursor + 1),
      ArrowUp: () => moveTo(cursor - 1),
      Home: () => moveTo(0),
      End: () => moveTo(rows.length - 1),
      ArrowRight: () => (row.open === false ? row.toggle?.() : row.open && moveTo(cursor + 1)),
      ArrowLeft: () => (row.open && row.toggle ? row.toggle() : moveTo(parent())),
      Enter: () => row.activate(),
      " ": () => row.activate(),
    }[event.key];
    if (!action || !row) return;
    event.preventDefault();
    action();
  }

  const first = Math.max(0, Math.min(scrolled - WINDOW / 3, rows.length - WINDOW));
  const last = Math.min(rows.length, first + WINDOW);
  return (
    <div
      ref={box}
      class="tree"
      role="tree"
      aria-label={label}
      aria-activedescendant={`row-${cursor}`}
      tabIndex={0}
      onKeyDown={onKeyDown}
      onScroll={(event) =>
        setScrolled(20 * Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT / 20))
      }
    >
      <div role="none" style={{ height: `${first * ROW_HEIGHT}px` }} />
      {rows.slice(first, last).map((row, offset) => (
        // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the tree holds the focus
        <div
          key={row.key}
          id={`row-${first + offset}`}
          class={`row${row.faint ? " faint" : ""}${first + offset === cursor ? " cursor" : ""}`}
          role="treeitem"
          aria-label={row.label}
          aria-level={row.level + 1}
          aria-expanded={row.open}
          aria-selected={row.selected ?? false}
          title={row.title}
          style={{ paddingLeft: `${2 + 12 * Math.min(row.level, DEEPEST_INDENT)}px` }}
          onClick={(event) => {
            setCursorKey(row.key);
            const onChevron = (event.target as HTMLElement).matches(".chevron");
            if (onChevron && row.toggle) row.toggle();
            else if (event.detail <= 1) row.activate();
          }}
        >
          <span class="chevron" aria-hidden="true" />
          <span class="clip-front">
            <bdi>{row.label}</bdi>
          </span>
          <span class="aside">{row.aside}</span>
        </div>
      ))}
      <div role="none" style={{ height: `${(rows.length - last) * ROW_HEIGHT}px` }} />
    </div>
  );
}
