"""Runs cells in real marimo."""

import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page

from tests.browser.chromium import new_page
from tests.browser.servers import serve


@contextmanager
def marimo_page(
    browser: Browser, cells: list[str], width=1400, height=1000, dark=False
) -> Iterator[Page]:
    """The cells as a running marimo app. They start when the page connects."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        source = 'import marimo\n\napp = marimo.App(width="full")\n'
        for cell in cells:
            source += f"\n\n@app.cell\ndef _():\n{textwrap.indent(cell, '    ')}\n    return\n"
        (home / "app.py").write_text(source + '\n\nif __name__ == "__main__":\n    app.run()\n')
        (home / ".marimo.toml").write_text(f'[display]\ntheme = "{"dark" if dark else "light"}"\n')
        arguments = ["marimo", "run", "app.py", "--headless", "--host", "127.0.0.1"]
        variables = {
            "MARIMO_SKIP_UPDATE_CHECK": "1",
            "XDG_CONFIG_HOME": str(home / "config"),
            "XDG_STATE_HOME": str(home / "state"),
        }
        with serve(arguments, home, variables) as address:
            page, stacks = new_page(browser, width, height, dark), []
            page.on("pageerror", lambda error: stacks.append(error.stack or ""))
            try:
                page.goto(address)
                yield page
            finally:
                page.context.close()
                # Shown when a test fails: a cell's traceback goes here, not to the page.
                print((home / "server.log").read_text())
            # marimo serves a widget's code as a virtual file.
            if errors := [stack for stack in stacks if "/@file/" in stack or "blob:" in stack]:
                raise AssertionError("The widget had errors:\n" + "\n".join(errors))
