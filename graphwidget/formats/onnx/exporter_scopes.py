"""Paths, module classes and source lines from what PyTorch's exporter notes on each node."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from onnx import NodeProto

from graphwidget.formats.onnx.sites import text
from graphwidget.graph.draft import Body, Draft
from graphwidget.graph.naming import join

_QUOTED = re.compile(r"'([^']*)'")
_FRAME = re.compile(r'File "([^"\n]+)", line ([0-9]+)(?:, in (\w+))?')
_FRAMEWORK_FILE = re.compile(r"(^|[/\\])torch[/\\]|^<(eval_with_key|string)")


def module_scope(module: str) -> str:
    """`layers.2.mlp` as `layers.2/mlp`: an index stays with its container."""
    return re.sub(r"\.(?![0-9]+(\.|$))", "/", module.replace("/", "_"))


def apply_exporter_notes(draft: Draft, body: Body, first: int, nodes: Sequence[NodeProto]) -> None:
    """Renames the nodes that have notes; `first` is the id of the first node."""
    calls = _Calls(body)
    for node, proto in enumerate(nodes, first):
        notes = {entry.key: text(entry.value) for entry in proto.metadata_props[:]}
        frames = _FRAME.findall(notes.get("pkg.torch.onnx.stack_trace", ""))
        if frames:
            own = [frame for frame in frames if not _FRAMEWORK_FILE.search(frame[0])]
            draft.locations[node] = ":".join((own or frames)[-1][:2])
        if (modules := _modules(notes)) is not None:
            op = draft.ops[node]
            scope = calls.scope(modules, _Step(op, frames))
            draft.paths[node] = "/" + join(scope, op.replace("/", "_"))


def _modules(notes: dict[str, str]) -> list[tuple[str, str]] | None:
    """(path, class) of each module around the node, outermost first, without the model itself."""
    if "pkg.torch.onnx.name_scopes" in notes:
        paths = _QUOTED.findall(notes["pkg.torch.onnx.name_scopes"])
        classes = _QUOTED.findall(notes.get("pkg.torch.onnx.class_hierarchy", ""))
        pairs = list(zip(paths, classes + [""] * len(paths), strict=False))
    elif "namespace" in notes:
        parts = (part.partition(": ") for part in notes["namespace"].split("/"))
        pairs = [(path, kind) for path, _, kind in parts]
    else:
        return None
    if any(path.startswith("_empty_nn_module_stack") for path, _ in pairs):
        return None  # the exporter added it
    return [(path, kind) for path, kind in pairs[:-1] if path]  # the last is the op itself


class _Step(NamedTuple):
    op: str
    frames: list[tuple[str, str, str]]  # file, line, function

    def repeats(self, other: _Step) -> bool:
        return self.op == other.op and self.frames[-1:] == other.frames[-1:]

    def is_another_call(self, other: _Step) -> bool:
        """The same line of a `forward`, reached from another."""
        return (
            self.repeats(other) and self.frames != other.frames and self.frames[-1][2] == "forward"
        )


class _Calls:
    """Tells a module's calls apart, which the exporter does not: `relu`, then `relu@1`."""

    def __init__(self, body: Body) -> None:
        self._labels = body.scope_labels
        self._open: list[tuple[str, str, _Step]] = []  # module, scope, first step
        self._openers: dict[str, _Step] = {}  # how each module's first call began
        self._repeats: dict[str, int] = {}

    def scope(self, modules: list[tuple[str, str]], step: _Step) -> str:
        outer_module = scope = ""
        for depth, (module, kind) in enumerate(modules):
            inside = depth < len(self._open) and self._open[depth][0] == module
            if not inside or (
                depth == len(modules) - 1 and step.is_another_call(self._open[depth][2])
            ):
                del self._open[depth:]
                self._open.append((module, self._enter(scope, outer_module, module, step), step))
            outer_module, scope, _ = self._open[depth]
            if kind:
                self._labels[scope] = kind.rpartition(".")[2]
        del self._open[len(modules) :]
        return scope

    def _enter(self, outer: str, outer_module: str, module: str, step: _Step) -> str:
        path, outer_path = module_scope(module), module_scope(outer_module)
        if outer_module and path.startswith(f"{outer_path}/"):
            path = outer + path[len(outer_path) :]
        # An optimiser may interleave modules, so only starting over counts as another call.
        if path in self._openers and step.repeats(self._openers[path]):
            self._repeats[path] = self._repeats.get(path, 0) + 1
        self._openers.setdefault(path, step)
        return f"{path}@{self._repeats[path]}" if path in self._repeats else path
