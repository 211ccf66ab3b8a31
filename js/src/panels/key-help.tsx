import type { App } from "../app.ts";
import { KEY_HELP } from "../keys.ts";

export function KeyHelp({ app }: { app: App }) {
  const close = () => {
    app.state.helpOpen.value = false;
  };
  return (
    <div class="help" role="dialog" aria-label="Keys">
      <header>
        <b>Keys</b>
        <button type="button" class="quiet" aria-label="Close" onClick={close}>
          ×
        </button>
      </header>
      <dl>
        {KEY_HELP.flatMap(([keys, action]) => [
          <dt key={keys}>
            <kbd>{keys}</kbd>
          </dt>,
          <dd key={action}>{action}</dd>,
        ])}
      </dl>
    </div>
  );
}
