"""Times Netron and Model Explorer, each serving on loopback from an environment of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil
from playwright.sync_api import Browser, Error

from benchmarks._models import CACHE
from benchmarks._quiet import wait_until_idle
from tests.browser.servers import listening

CAP_SECONDS = 60
PACKAGES = ["netron", "ai-edge-model-explorer", "model-explorer-onnx"]
# Model Explorer draws with WebGL, which needs these on a machine with no GPU.
SOFTWARE_WEBGL = ("--use-angle=swiftshader-webgl", "--enable-unsafe-swiftshader")

_SERVERS = {
    "Netron": """
import sys, netron
netron.start(sys.argv[1], ("127.0.0.1", int(sys.argv[-1])), browse=False)
netron.wait()
""",
    # It would otherwise ask the internet for a newer version.
    "Model Explorer": """
import sys, model_explorer.server as server
server._check_new_version = lambda *_: {"version": ""}
server.start("127.0.0.1", int(sys.argv[-1]), no_open_in_browser=True,
             extensions=["model_explorer_onnx"])
""",
}
# Skips each viewer's welcome screen, and tells the console when its first graph has been shown.
_WATCH = """
document.cookie = "consent=1";
localStorage.setItem("model_explorer_settings", JSON.stringify({ show_welcome_card: false }));
let drawing;
for (const method of ["drawArraysInstanced", "drawElementsInstanced"]) {
  const original = WebGL2RenderingContext.prototype[method];
  WebGL2RenderingContext.prototype[method] = function () {
    drawing = this;
    return original.apply(this, arguments);
  };
}
const timer = setInterval(() => {
  if (!drawing && !document.querySelector("body.default #canvas .node")) return;
  clearInterval(timer);
  drawing?.readPixels(0, 0, 1, 1, drawing.RGBA, drawing.UNSIGNED_BYTE, new Uint8Array(4));
  requestAnimationFrame(() => requestAnimationFrame(() => console.log("graph drawn")));
}, 10);
"""

PEERS = tuple(_SERVERS)


def peer_python() -> str:
    """$GRAPHWIDGET_PEER_PYTHON, or an environment made on first use."""
    if given := os.environ.get("GRAPHWIDGET_PEER_PYTHON"):
        return given
    python = CACHE / "peers/bin/python"
    if not (CACHE / "peers/complete").exists():
        subprocess.run([sys.executable, "-m", "venv", CACHE / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        (CACHE / "peers/complete").touch()
    return str(python)


def time_peer(browser: Browser, peer: str, model: Path) -> float | None:
    """Seconds from asking the started server for the page; None past the cap or on a crash."""
    command = [peer_python(), "-c", _SERVERS[peer], str(model)]
    with listening(command, CACHE, {}) as address:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.add_init_script(_WATCH)
        if peer == "Model Explorer":
            address += "/?data=" + quote(json.dumps({"models": [{"url": str(model)}]}))
        wait_until_idle()
        start = time.perf_counter()
        try:
            with page.expect_console_message(
                lambda message: message.text == "graph drawn", timeout=CAP_SECONDS * 1000
            ):
                page.goto(address, wait_until="commit", timeout=0)
            return time.perf_counter() - start
        except Error:
            return None
        finally:
            with suppress(Error, psutil.Error):
                page.context.close()
