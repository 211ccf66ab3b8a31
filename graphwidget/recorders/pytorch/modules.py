"""Module paths, and the scope of each call of a module."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from graphwidget.formats.pytorch.module_paths import extend, own
from graphwidget.graph.naming import UniqueNames
from graphwidget.recorders.pytorch.module_walk import Path, Walk, walk


@dataclass(slots=True)
class ModuleCall:
    reference: Callable[[], torch.nn.Module | None]  # weak, since later steps reuse the call
    path: Path
    scope: str
    stem: str  # the scope without this call's number
    label: str = ""
    recomputing: bool = False  # called from a backward pass
    # By the id of the module: its first call from this one, under a path from the root.
    callees: dict[int, ModuleCall] = field(default_factory=dict)

    @property
    def module(self) -> torch.nn.Module | None:
        return self.reference()


class ModuleTree:
    """The modules met in one step, and those that are running."""

    def __init__(self, root: Walk) -> None:
        outline = root.outline
        self.stack: list[ModuleCall] = []
        self.scope = ""  # of the innermost running module
        self.labels = outline.labels.copy()
        self.weights = root.weights
        self.met = root.modules  # held, so that no id is reused within the step
        self._root = root.modules[0] if root.modules else None
        self._in_root, self._paths = outline.paths, outline.paths.copy()
        self._outside = ModuleCall(lambda: None, (), "", "", callees=outline.first_calls)
        self._calls: dict[str, int] = {}  # how many, by stem
        self._recomputed_calls: dict[str, int] = {}
        self._taken, self._sequences = outline.taken.copy(), outline.sequences.copy()
        self._generated = UniqueNames(also_taken=self._taken)
        self._adopted: set[Path] = set()  # paths that we gave, under a caller
        self._given_paths: set[int] = set()  # the ids of the modules there

    @property
    def recomputing(self) -> bool:
        return bool(self.stack) and self.stack[-1].recomputing

    def in_root(self, module: torch.nn.Module) -> bool:
        return id(module) in self._in_root

    def enter_as_before(self, module: torch.nn.Module) -> bool:
        """Enters an inner module of the forward pass, if an earlier step made the same call."""
        stack = self.stack
        call = stack[-1].callees.get(id(module)) if stack else None
        if call is None or call.stem in self._calls or id(module) in self._given_paths:
            return False
        self._calls[call.stem] = 1
        self.labels[call.scope] = call.label
        stack.append(call)
        self.scope = call.scope
        return True

    def enter(self, module: torch.nn.Module, *, recomputing: bool) -> bool:
        """True for a module from outside the tree, which now has a generated name."""
        if adopted := id(module) not in self._paths:
            self._adopt(module, (type(module).__name__,))
        paths, caller = self._paths[id(module)], self._innermost()
        owner, path = caller, paths[0]
        if len(paths) > 1 or path[:-1] != caller.path or not path or path in self._adopted:
            owner, path = self._nearest_owner(paths)  # It is not simply its caller's child.
            if not (adopted or recomputing) and self._is_borrowed(owner, path):
                self._adopt(module, own(paths[0]))
                owner, path = self._nearest_owner(self._paths[id(module)][-1:])
        keys = path[len(owner.path) :]
        stem = extend(owner.stem if keys and keys[0].isdigit() else owner.scope, keys)
        counts = self._recomputed_calls if recomputing else self._calls
        earlier = counts.get(stem, 0)
        counts[stem] = earlier + 1
        scope = f"{stem}@{earlier}" if earlier and stem else stem
        label = self.labels[scope] = type(module).__name__
        call = ModuleCall(weakref.ref(module), path, scope, stem, label, recomputing)
        is_inner_root = bool(self.stack) and module is self._root
        if scope == stem and not (recomputing or is_inner_root or id(module) in self._given_paths):
            call = caller.callees.setdefault(id(module), call)
        self.stack.append(call)
        self.scope = scope
        return adopted

    def _innermost(self) -> ModuleCall:
        return self.stack[-1] if self.stack else self._outside

    def _adopt(self, module: torch.nn.Module, keys: Path) -> None:
        parent = self._innermost().path
        name = self._generated.claim(".".join((*parent, *keys)))
        path = (*parent, *keys[:-1], name.rpartition(".")[2])
        self._adopted.add(path)
        again = id(module) in self._paths
        outline, modules, weights = walk(module, path, () if again else self._paths)
        self.met += modules
        self._given_paths.update(outline.paths)
        if not again:
            self.weights += weights
        for key, paths in outline.paths.items():
            self._paths[key] = (*self._paths.get(key, ()), *paths)
        for scope, label in outline.labels.items():
            self.labels.setdefault(scope, label)
        self._taken |= outline.taken
        self._sequences |= outline.sequences

    def _is_borrowed(self, owner: ModuleCall, path: Path) -> bool:
        """Whether the path would put this call inside a module that is not running."""
        caller = self._innermost()
        keys = path[len(owner.path) :]
        if path in self._adopted:
            return owner is not caller or keys != own(path)
        return owner is not caller and caller.path not in self._adopted and keys != own(path)

    def _nearest_owner(self, paths: Sequence[Path]) -> tuple[ModuleCall, Path]:
        """A shared module is named by its path under the innermost running module that has it."""
        for caller in reversed(self.stack):
            depth = len(caller.path)
            below = [path for path in paths if len(path) > depth and path[:depth] == caller.path]
            if below:
                return caller, self._most_direct(below, depth)
        return self._outside, self._most_direct(paths, 0)

    def _most_direct(self, paths: Sequence[Path], depth: int) -> Path:
        """A `Sequential` that is not running makes no call, unless its parent loops over it."""
        if len(paths) == 1:
            return paths[0]
        direct = [path for path in paths if path[depth:] == own(path)]
        return min(direct, key=lambda p: (len(p), p[:-1] in self._sequences), default=paths[0])

    def leave_inner(self, module: torch.nn.Module) -> bool:
        """Leaves it if it is the innermost, another has called it, and it is not the root."""
        stack = self.stack
        if len(stack) < 2 or stack[-1].reference() is not module or module is self._root:
            return False
        del stack[-1]
        self.scope = stack[-1].scope
        return True

    def leave(self, module: torch.nn.Module) -> None:
        # An interrupt skips the hooks of the calls that it cuts short.
        for index in range(len(self.stack) - 1, -1, -1):
            if self.stack[index].module is module:
                del self.stack[index:]
                self.scope = self.stack[-1].scope if self.stack else ""
                return
