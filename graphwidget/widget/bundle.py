"""The built front end."""

from pathlib import Path

from graphwidget.graph.errors import MissingDependencyError

_PATH = Path(__file__).parent / "static" / "widget.js"


def bundle_text() -> str:
    try:
        return _PATH.read_text(encoding="utf-8")
    except FileNotFoundError:
        raise MissingDependencyError(
            "The widget's front end is not built. Install graphwidget with pip, "
            "or run `make bundle` in its checkout."
        ) from None
