"""Hosts any anywidget on a bare page, wired to its real Python object. No port is opened."""

import asyncio
import base64
import json
import logging
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import traitlets.log
from comm.base_comm import BaseComm
from ipywidgets.widgets.widget import _remove_buffers
from jupyter_client.session import json_packer
from playwright.sync_api import Browser, Page

from tests.browser.chromium import TIMEOUT_MS, new_page, open_chromium, wait_until_drawn

# Playwright answers for this address itself.
ADDRESS = "https://widget.invalid/"
NEXT_FRAME = "new Promise(requestAnimationFrame)"


class StandInComm(BaseComm):
    def __init__(self, comm_id):
        self.kernels = []
        super().__init__(comm_id=comm_id, primary=False)
        self._closed = False

    def publish_msg(self, msg_type, data=None, metadata=None, buffers=None, **keys):
        for kernel in self.kernels:
            message = {"method": "close"} if msg_type == "comm_close" else data
            kernel.post(self.comm_id, message, buffers or ())


class ExceptionLog(logging.Handler):
    """ipywidgets logs the exceptions of handlers instead of raising them."""

    def __init__(self, errors):
        super().__init__()
        self.errors = errors

    def emit(self, record):
        if record.exc_info:
            self.errors.append("Python: " + "".join(traceback.format_exception(*record.exc_info)))


class Kernel:
    """Python's end of a page. It handles messages whenever the caller is waiting on Playwright.

    `errors` holds uncaught exceptions of both sides, console errors and network requests.
    `requests` holds the content of each custom message from the page.
    """

    def __init__(self, page: Page, connected: bool):
        self.page, self.connected = page, connected
        self.errors: list[str] = []
        self.requests: list[object] = []
        self._comms: dict[str, StandInComm] = {}
        self._inbox: deque[dict] = deque()
        self._paused = False
        self._sent = self._received = 0
        self._handling = None
        self._loop = asyncio.get_running_loop()
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", self._on_console)
        page.on("close", self._on_close)
        page.route("http*://**/*", self._on_request)
        page.route_web_socket("wss://widget.invalid/kernel", self._on_socket)
        page.goto(ADDRESS)
        page.locator("body[data-connected]").wait_for(state="attached")

    def display(self, widget, *, wait: bool = True) -> int:
        """Adds a view inside `#view-<number>` and returns the number."""
        if widget.model_id not in self._comms:
            self._open(widget)
        self.page.evaluate("count => host.caughtUp(count)", self._sent)
        number = self.page.evaluate("id => host.display(id)", widget.model_id)
        if wait and self.page.locator(f"#view-{number} .graphwidget").count():
            self.wait_until(lambda: not self.page.locator("[data-state=loading]").count())
            wait_until_drawn(self.page)
        return number

    def remove_view(self, number: int) -> None:
        self.page.evaluate("number => host.remove(number)", number)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """As while a cell runs: the page's messages wait, and Python's still arrive."""
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._drain()

    def settle(self) -> None:
        """Returns after a frame in which no message was under way in either direction."""
        script = (
            f"async count => (await host.caughtUp(count), await {NEXT_FRAME}, host.caughtUp(0))"
        )

        def is_quiet():
            before = (self._sent, self._received)
            sent_by_page = self.page.evaluate(script, self._sent)
            return before == (self._sent, self._received) and sent_by_page == self._received

        self.wait_until(is_quiet)

    def wait_until(self, condition: Callable[[], object], timeout_ms: int = TIMEOUT_MS) -> None:
        """Handles messages until a Python condition holds. An error ends the wait at once."""
        deadline = time.monotonic() + timeout_ms / 1000
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"The condition was still false after {timeout_ms} ms.")
            self.page.evaluate(NEXT_FRAME)

    def check(self) -> None:
        """Raises the errors so far, and forgets them."""
        errors, self.errors[:] = list(self.errors), []
        if errors:
            raise AssertionError("The page had errors:\n" + "\n".join(errors))

    def post(self, model: str, data: dict, buffers) -> None:
        encoded = [base64.b64encode(bytes(buffer)).decode() for buffer in buffers]
        message = {"model": model, "parent": self._handling, "data": data, "buffers": encoded}
        self._sent += 1
        # Any thread may send, and only the loop's may touch Playwright.
        self._loop.call_soon_threadsafe(self._socket.send, json_packer(message).decode())

    def _open(self, widget) -> None:
        if not isinstance(widget.comm, StandInComm):
            widget.comm = StandInComm(widget.model_id)
        self._comms[widget.model_id] = widget.comm
        if self.connected:
            widget.comm.kernels.append(self)
        state, paths, buffers = _remove_buffers(widget.get_state())
        data = {"method": "open", "state": state, "buffer_paths": paths}
        self.post(widget.model_id, {**data, "connected": self.connected}, buffers)

    def _on_socket(self, socket) -> None:
        self._socket = socket
        socket.on_message(self._on_message)

    def _on_message(self, text) -> None:
        message = json.loads(text)
        if message["data"]["method"] == "custom":
            self.requests.append(message["data"]["content"])
        self._inbox.append(message)
        self._received += 1
        self._drain()

    def _drain(self) -> None:
        log, handler = traitlets.log.get_logger(), ExceptionLog(self.errors)
        log.addHandler(handler)
        try:
            while self._inbox and not self._paused:
                message = self._inbox.popleft()
                buffers = [memoryview(base64.b64decode(text)) for text in message["buffers"]]
                self._handling = message["id"]
                if comm := self._comms.get(message["model"]):
                    comm.handle_msg({"content": {"data": message["data"]}, "buffers": buffers})
        finally:
            self._handling = None
            log.removeHandler(handler)

    def _on_request(self, route) -> None:
        if route.request.url == ADDRESS:
            route.fulfill(path=Path(__file__).with_suffix(".html"))
        else:
            self.errors.append(f"network request: {route.request.url}")
            route.abort()

    def _on_console(self, message) -> None:
        if message.type == "error":
            self.errors.append(f"console: {message.text}")

    def _on_close(self, _page) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        for comm in self._comms.values():
            if self in comm.kernels:
                comm.kernels.remove(self)
        self._comms.clear()


class BarePages:
    """Call it with a widget to get a page; `page.kernel` is that page's Kernel.

    `kernel` is "live", "paused" (until `page.kernel.resume()`) or None (a saved notebook).
    """

    def __init__(self, browser: Browser):
        self.browser = browser
        self.pages: list[Page] = []

    def __call__(
        self, widget, width=1300, height=800, dark=False, *, kernel="live", wait=True, scale=1
    ) -> Page:
        if kernel not in ("live", "paused", None):
            raise ValueError(f"kernel is {kernel!r}; expected 'live', 'paused' or None.")
        page = new_page(self.browser, width, height, dark, scale)
        page.kernel = Kernel(page, connected=kernel is not None)
        self.pages.append(page)
        if kernel == "paused":
            page.kernel.pause()
        page.kernel.display(widget, wait=wait)
        return page

    def close(self) -> None:
        """Closes the pages, then raises their errors."""
        pages, self.pages = self.pages, []
        for page in pages:
            page.kernel.disconnect()
            page.context.close()
        for page in pages:
            page.kernel.check()


@contextmanager
def bare_pages() -> Iterator[BarePages]:
    """The `show` fixture, for scripts."""
    with open_chromium() as browser:
        show = BarePages(browser)
        try:
            yield show
        finally:
            show.close()
