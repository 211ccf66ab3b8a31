import { useState } from "preact/hooks";
import type { App } from "../app.ts";
import type { Tab } from "../features/feature.ts";
import { activeFeatures } from "../features/index.ts";
import { copyText } from "../host.ts";
import { detailsTab } from "./details.tsx";
import { historyTab } from "./history.tsx";
import { nodesTab } from "./nodes.tsx";

function offeredTabs(app: App): Tab[] {
  return [
    historyTab,
    detailsTab,
    nodesTab,
    ...activeFeatures(app).flatMap(({ tabs }) => tabs ?? []),
  ]
    .filter((tab) => tab.offered?.(app) ?? true)
    .sort((a, b) => a.order - b.order);
}

export function currentTab(app: App): Tab {
  const tabs = offeredTabs(app);
  const chosen = app.state.tab.value;
  return tabs.find(({ id }) => id === chosen) ?? tabs.find((tab) => tab.first?.(app)) ?? historyTab;
}

function CopyButton({ app, code }: { app: App; code: string }) {
  const [copied, setCopied] = useState<string>();
  const copy = () =>
    copyText(code).then(
      () => setCopied(code),
      () => app.report(`The clipboard is not available. The call is: ${code}`),
    );
  return (
    <button
      type="button"
      class="copy"
      aria-label={copied === code ? "Copied" : "Copy as Python"}
      title={code}
      onClick={copy}
      onBlur={() => setCopied(undefined)}
    >
      {copied === code ? (
        "Copied"
      ) : (
        <>
          Copy<span class="optional"> as Python</span>
        </>
      )}
    </button>
  );
}

export function Tabs({ app }: { app: App }) {
  const tabs = offeredTabs(app);
  const current = currentTab(app);
  const { Body, Controls } = current;

  function onKeyDown(event: KeyboardEvent): void {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const index = (tabs.indexOf(current) + by + tabs.length) % tabs.length;
    app.state.tab.value = tabs[index].id;
    ((event.currentTarget as HTMLElement).children[index] as HTMLElement).focus();
  }

  return (
    <>
      <div class="tabbar">
        <div role="tablist" onKeyDown={onKeyDown}>
          {tabs.map((tab) => (
            <button
              type="button"
              role="tab"
              key={tab.id}
              aria-selected={tab === current}
              tabIndex={tab === current ? 0 : -1}
              onClick={() => {
                app.state.tab.value = tab.id;
              }}
            >
              {tab.label}
            </button>
          ))}
        </div>
        {Controls && <Controls app={app} />}
        {current.python && <CopyButton app={app} code={current.python(app)} />}
      </div>
      <div class="tab" role="tabpanel" aria-label={current.label} tabIndex={-1}>
        {app.pages.value && <Body key={current.id} app={app} />}
      </div>
    </>
  );
}
