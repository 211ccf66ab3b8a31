"""Modules that only wrap another, and are no part of any path."""

from __future__ import annotations

import sys
from functools import lru_cache

import torch

_WRAPPERS = (
    ("torch.nn.parallel", "DataParallel", "module"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel", "_fsdp_wrapped_module"),
    (
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper",
        "ActivationWrapper",
        "_checkpoint_wrapped_module",
    ),
)


def _wrapped(module: torch.nn.Module) -> torch.nn.Module | None:
    attribute = _wrapping_attribute(module.__class__)
    return module._modules.get(attribute) if attribute else None


@lru_cache(maxsize=256)
def _wrapping_attribute(kind: type) -> str | None:
    for home, name, attribute in _WRAPPERS:
        if issubclass(kind, getattr(sys.modules.get(home), name, ())):
            return attribute
    return None


def is_wrapper(module: torch.nn.Module) -> bool:
    return _wrapped(module) is not None


def layers(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Its wrappers from the outside in, and then what they wrap."""
    found = [module]
    while (inner := _wrapped(found[-1])) is not None:
        found.append(inner)
    return found


def unwrap(module: torch.nn.Module) -> torch.nn.Module:
    return layers(module)[-1]


def is_training(module: torch.nn.Module) -> bool:
    return bool(getattr(module, "training", False))  # A frozen TorchScript module has no mode.
