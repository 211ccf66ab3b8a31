/** The choice of device, and of sizes for symbolic dimensions. */

import type { App } from "../../app.ts";
import type { DevicesInfo } from "./answer.ts";

export function infoOf(app: App): DevicesInfo {
  return app.feature<DevicesInfo>("devices") ?? { devices: [], symbols: [], sizes: "{}" };
}

export function DevicePicker({ app }: { app: App }) {
  const chosen = app.traits.device.value ?? "";
  const families = new Map<string, string[]>();
  for (const name of new Set([...infoOf(app).devices, chosen])) {
    const family = name.split(/[:-]/)[0];
    if (name) families.set(family, [...(families.get(family) ?? []), name]);
  }
  const options = (names: string[]) => names.map((name) => <option key={name}>{name}</option>);
  return (
    <label class="field">
      <span class="faint optional">Device</span>
      <select
        aria-label="Device"
        class="device"
        value={chosen}
        onChange={(event) => app.set({ device: event.currentTarget.value || null })}
      >
        <option value="">as recorded</option>
        {[...families].map(([family, names]) =>
          names.length > 1 ? (
            <optgroup key={family} label={family}>
              {options(names)}
            </optgroup>
          ) : (
            options(names)
          ),
        )}
      </select>
    </label>
  );
}

export function SizeFields({ app }: { app: App }) {
  const { symbols, sizes } = infoOf(app);
  const bound = new Map<string, number>(Object.entries(JSON.parse(sizes)));

  function bind(symbol: string, text: string): void {
    const size = text ? Number(text) : null;
    app.client.askKernel("device_sizes", { symbol, size }).catch((error) => app.report(error));
  }

  return (
    <>
      {symbols.map((symbol) => (
        <label class="field" key={symbol}>
          {symbol}
          <input
            type="number"
            min="0"
            placeholder="?"
            defaultValue={bound.get(symbol)}
            onChange={(event) => bind(symbol, event.currentTarget.value)}
          />
        </label>
      ))}
    </>
  );
}
