"""Files that are recognisably not a graph, and what to tell their owner."""

from __future__ import annotations

from graphwidget.formats.source import Source
from graphwidget.graph.errors import FormatError

_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".pt2", ".joblib")
_PASS_THE_MODEL = (
    "Load the model yourself and pass it with an input:\n\n"
    "    model = torch.load(path, weights_only=False)  # only if you trust the file\n"
    "    gw.show(model, example_input)\n\n"
    "For a state dict, build the model and call model.load_state_dict(torch.load(path)) first. "
    "For an exported program, use gw.show(torch.export.load(path))."
)


def _is_pickle(head: bytes) -> bool:
    zipped = head.startswith(b"PK\x03\x04") and b"data.pkl" in head[:512]
    return zipped or (head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"))


def _pickle_error(source: Source) -> FormatError:
    return FormatError(
        f"{source.label} is a PyTorch or pickle file. graphwidget never unpickles, since that "
        f"can run any code. {_PASS_THE_MODEL}"
    )


def refuse_non_graphs(source: Source) -> None:
    if source.is_folder:
        return
    head = source.head
    if not head or (len(head) == len(source.data) and source.head_text.isspace()):
        raise FormatError(f"{source.label} is empty ({len(head)} bytes). Save or fetch it again.")
    if source.head_text.startswith("version https://git-lfs."):
        raise FormatError(
            f"{source.label} is a Git LFS pointer, not the model itself. "
            "Fetch the real file with `git lfs pull`."
        )
    if _is_pickle(head):
        raise _pickle_error(source)


def unknown_format(source: Source, titles: list[str]) -> FormatError:
    if source.path is not None and source.path.suffix.lower() in _PICKLE_SUFFIXES:
        return _pickle_error(source)
    head = source.head
    if head[8:10] == b'{"':
        return FormatError(
            f"{source.label} is a safetensors file, which holds weights but no graph. "
            "Load the model in its framework and pass it: gw.show(model, example_input)."
        )
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        return FormatError(
            f"{source.label} is a compressed archive. Unpack it, and open the model."
        )
    found = "a folder" if source.is_folder else f"it starts with {head[:16]!r}"
    return FormatError(
        f"{source.label} is in an unknown format ({found}). Expected one of: {', '.join(titles)}."
    )
