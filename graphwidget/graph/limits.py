"""Bounds well above real use, so that a hostile file is refused before it exhausts memory."""

from graphwidget.graph.errors import LimitError

MAX_NODES = 5_000_000
MAX_TENSORS = 20_000_000
MAX_BODY_NESTING = 200
MAX_SCOPE_DEPTH = 4_096
MAX_NAME_LENGTH = 65_536
# Deep scopes repeat their prefixes, so names can outgrow the file that holds them.
MAX_NAME_CHARACTERS = 2**30
MAX_RANK = 256
MAX_VALUE_BYTES = 2**34
MAX_GLOB_LENGTH = 1_000  # a match may compare that many characters at each place in a name
REGEX_SECONDS = 3.0


def check_limit(what: str, found: int, limit: int) -> None:
    if found > limit:
        raise LimitError(
            f"{what} is {found:,}, past the limit of {limit:,}. "
            "Check that the input is not corrupt, or open a part of the model."
        )
