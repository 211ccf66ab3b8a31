"""The quickest way to run an op that has reached us.

An op's own call converts its arguments by its schema. `Tensor`'s methods are written out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from graphwidget.recorders.pytorch.arrays import PLAIN

# Given the arguments of one of these, the method of its name reaches no other overload.
AS_METHODS = frozenset(
    """
    add.Tensor add_.Tensor addcdiv_.default addcmul_.default addmm.default bmm.default div.Tensor
    div_.Tensor expand.default lerp_.Scalar mm.default mul.Tensor mul_.Tensor neg.default
    permute.default pow.Tensor_Scalar rsqrt.default sqrt.default sub.Tensor t.default
    transpose.int unsqueeze.default view.default
    """.split()  # noqa: SIM905
)


def runner_of(func: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    """For arguments of the same types as these."""
    as_method = func.namespace == "aten" and func.__name__ in AS_METHODS and type(args[0]) in PLAIN
    runner: Callable[..., Any] = (
        getattr(torch._C.TensorBase, func._opname) if as_method else func._op
    )
    return runner
