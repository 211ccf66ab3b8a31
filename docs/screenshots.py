"""Draws docs/images/ in real JupyterLab: `make screenshots`."""

from pathlib import Path

from benchmarks._models import real_model
from tests.browser.chromium import open_chromium, wait_until_drawn
from tests.browser.driving import host, ready
from tests.browser.jupyterlab_host import LabNotebook, jupyterlab_server

IMAGES = Path(__file__).parent / "images"
DIVERGE = """
model, optimizer, batches = gw.examples.diverging_transformer()
with gw.record(model, watch="nan") as run:
    for batch in run.steps(batches):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
run.why()
"""


def main():
    minilm, kokoro, piper = (repr(str(real_model(name))) for name in ("minilm", "kokoro", "piper"))
    cells = {
        "why": DIVERGE,
        "minilm": f"gw.show({minilm})",
        "attention": f"gw.show({minilm}, selected='encoder/layer.3/attention/self/Softmax')",
        "kokoro": f"gw.show({kokoro})",
        "piper": f"gw.show({piper})",
    }
    IMAGES.mkdir(exist_ok=True)
    with open_chromium() as browser, jupyterlab_server() as server:
        for name, cell in cells.items():
            setup = "import graphwidget as gw"
            notebook = LabNotebook(browser, server, [setup, cell], 1440, 1300, name == "piper")
            wait_until_drawn(notebook.page)
            ready(notebook.page)
            notebook.page.locator(".graphwidget tbody tr").first.wait_for()
            notebook.run("pass")  # by now the panels' requests have been answered too
            host(notebook.page).screenshot(path=IMAGES / f"{name}.png")
            notebook.close()


if __name__ == "__main__":
    main()
