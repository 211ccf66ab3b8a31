"""Runs a notebook server on loopback for as long as a `with` block lasts."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
START_SECONDS = 180


def serve(arguments: list[str], folder: Path, variables: dict[str, str]):
    """Runs `python -m <arguments> --port <a free one>` and yields its address."""
    return listening([sys.executable, "-m", *arguments, "--port"], folder, variables)


@contextmanager
def listening(command: list[str], folder: Path, variables: dict[str, str]) -> Iterator[str]:
    """Runs a command with a free port as its last argument."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = folder / "server.log"
    with log.open("w") as output:
        process = psutil.Popen(
            [*command, str(port)],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(ROOT), **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _is_listening(process, port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[:3]} did not start:\n{log.read_text()}")
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        _stop(process)


def _is_listening(process: psutil.Popen, port: int) -> bool:
    with suppress(psutil.Error):
        return any(
            each.status == psutil.CONN_LISTEN and each.laddr.port == port
            for each in process.net_connections("tcp")
        )
    return False


def _stop(process: psutil.Popen) -> None:
    """Ends the server and the kernels that it started."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.terminate()
        with suppress(psutil.TimeoutExpired):
            process.wait(10)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
