"""Time from opening a file to its first drawn graph, beside Netron and Model Explorer."""

import statistics
import time

import graphwidget as gw
from benchmarks._models import CACHE, generated_model, real_model
from benchmarks._peers import CAP_SECONDS, PEERS, SOFTWARE_WEBGL, time_peer
from benchmarks._quiet import wait_until_idle
from tests.browser.chromium import new_page, open_chromium
from tests.browser.jupyterlab_host import LabNotebook, jupyterlab_server

REPEATS = 5
WARM_UP = "import time, graphwidget as gw\ngw.show(gw.examples.transformer(1)).close()"
WHEN_DRAWN = """new Promise(resolve => {
  const timer = setInterval(() => {
    if (!document.querySelector(".graphwidget[data-state=ready]")) return;
    clearInterval(timer);
    requestAnimationFrame(() => requestAnimationFrame(() => resolve(Date.now() / 1000)));
  }, 10);
})"""


def time_live(notebook, model):
    notebook.page.evaluate(f"void (window.drawn = {WHEN_DRAWN})")
    wait_until_idle()
    notebook.add_cell(f"start = time.time()\nw = gw.show({str(model)!r})\nw")
    seconds = notebook.page.evaluate("window.drawn") - float(notebook.run("start"))
    notebook.run("w.close()")
    notebook.page.locator(".graphwidget").wait_for(state="detached")
    return seconds


def time_saved(browser, model):
    page = new_page(browser, 1400, 900, dark=False)
    page.add_init_script(f"{WHEN_DRAWN}.then(console.log)")
    wait_until_idle()
    start = time.time()
    widget = gw.show(model)
    widget.save_html(CACHE / "saved.html")
    with page.expect_console_message() as drawn:
        page.goto((CACHE / "saved.html").as_uri(), wait_until="commit")
    seconds = float(drawn.value.text) - start
    page.context.close()
    widget.close()
    return seconds


def time_peers(model):
    """The faster peer sets the bar, so its figure is the median of three."""

    def once(peer):
        with open_chromium(SOFTWARE_WEBGL) as browser:
            return time_peer(browser, peer, model)

    times = {peer: once(peer) for peer in PEERS}
    faster = min(PEERS, key=lambda peer: times[peer] or CAP_SECONDS)
    if times[faster]:
        times[faster] = statistics.median(filter(None, [times[faster], once(faster), once(faster)]))
    return list(times.values())


def main():
    cases = [
        ("MiniLM", real_model("minilm"), 4),
        ("Kokoro", real_model("kokoro"), 5),
        ("Piper", real_model("piper"), 5),
        ("Generated, 10,000 nodes", generated_model(10_000), 10),
    ]
    exec(WARM_UP, {})
    with open_chromium() as browser:
        saved = [[time_saved(browser, path) for _ in range(REPEATS)] for _, path, _ in cases]
        with jupyterlab_server() as server:
            notebook = LabNotebook(browser, server, [WARM_UP], height=900)
            live = [[time_live(notebook, path) for _ in range(REPEATS)] for _, path, _ in cases]
            notebook.close()

    print(f"| Model | {' | '.join(PEERS)} | In JupyterLab | `save_html` and open | Target |")
    print("| --- " * 6 + "|")
    for (title, path, target), *ours in zip(cases, live, saved, strict=True):
        theirs = time_peers(path)
        best = min(filter(None, theirs), default=CAP_SECONDS)
        medians = [statistics.median(times) for times in ours]
        cells = [f"{seconds:.1f} s" if seconds else "not drawn" for seconds in theirs]
        cells += [f"{seconds:.2f} s ({best / seconds:.1f}x)" for seconds in medians]
        verdict = "met" if best / max(medians) >= target else "missed"
        print(f"| {title} | {' | '.join(cells)} | {target}x, {verdict} |", flush=True)


if __name__ == "__main__":
    main()
