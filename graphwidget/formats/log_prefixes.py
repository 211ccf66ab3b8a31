"""Text that was printed through a log, which starts its lines with a time and a source line."""

from __future__ import annotations

import re

# As glog and TensorFlow write it, `I0101 12:00:00.1 7 dump.cc:12] `, or a joined file's BOM.
_PREFIX = r"(?:(?=[IWEF]?[0-9]{4})[^\n\]]{1,200}?\.\w{1,4}:[0-9]{1,9}\](?: |$)|\ufeff)"
_PREFIXED = re.compile(f"^{_PREFIX}", re.MULTILINE)


def without_prefixes(text: str) -> str:
    """Lines keep their numbers."""
    return _PREFIXED.sub("", text) if _PREFIXED.search(text, 0, 1 << 20) else text
