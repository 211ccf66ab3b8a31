/** What differs between notebooks: how they mark their theme, and who gets the keyboard. */

function hostIsDark(): boolean {
  const { body, documentElement: html } = document;
  const jupyter = body.dataset.jpThemeLight;
  if (jupyter) return jupyter === "false";
  const named = body.dataset.theme ?? html.getAttribute("theme");
  if (named === "dark" || named === "light") return named === "dark";
  if (body.matches(".vscode-light, .vscode-high-contrast-light")) return false;
  if (body.matches(".vscode-dark, .vscode-high-contrast")) return true;
  return matchMedia("(prefers-color-scheme: dark)").matches;
}

export function watchTheme(listener: (dark: boolean) => void, signal: AbortSignal): void {
  const update = () => listener(hostIsDark());
  const observer = new MutationObserver(update);
  const attributeFilter = ["class", "theme", "data-theme", "data-jp-theme-light"];
  for (const element of [document.body, document.documentElement]) {
    observer.observe(element, { attributeFilter });
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", update, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
  update();
}

/** A shadow host whose keys do not reach the notebook. */
export function createHost(): { host: HTMLElement; root: ShadowRoot } {
  const host = document.createElement("div");
  host.className = "graphwidget";
  host.dataset.state = "loading";
  // JupyterLab reads this on the event's target, which outside the shadow root is the host.
  host.dataset.lmSuppressShortcuts = "true";
  for (const type of ["keydown", "keypress", "keyup"]) {
    host.addEventListener(type, (event) => event.stopPropagation());
  }
  return { host, root: host.attachShadow({ mode: "open" }) };
}

export function giveKeyboardBack(root: ShadowRoot): void {
  (root.activeElement as HTMLElement | null)?.blur();
  root.host.parentElement?.closest<HTMLElement>(".jp-Cell")?.focus({ preventScroll: true });
}

export async function copyText(text: string): Promise<void> {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain http has no clipboard API.
  const onCopy = (event: ClipboardEvent) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", onCopy, { once: true });
  document.execCommand("copy");
}
