"""The catalogue of watch conditions, which is MindInsight's, and their valid parameters."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from graphwidget.graph.errors import InvalidArgumentError


class Condition(NamedTuple):
    target: str  # tensor, weight, gradient or activation
    test: str  # harm, non_finite, statistics, range, unchanged or update
    thresholds: tuple[str, ...] = ()  # a statistic and a comparison; any that holds is a hit
    default: Mapping[str, float] = {}  # the threshold when none is given
    settings: Mapping[str, float] = {}  # the other parameters, with their defaults

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.thresholds, *self.settings)

    @property
    def needs_previous(self) -> bool:
        return self.test in ("unchanged", "update")


_LARGE = ("abs_mean_gt", "max_gt", "min_gt", "mean_gt")
_SMALL = ("abs_mean_lt", "max_lt", "min_lt", "mean_lt")
_RANGE = ("range_percentage_lt", "range_percentage_gt", "max_min_lt", "max_min_gt")
_BOUNDS = {"range_start_inclusive": -math.inf, "range_end_inclusive": math.inf}
_ALL_ZERO = {"zero_percentage_ge": 100.0}


def _update(threshold: str, default: float) -> Condition:
    return Condition("weight", "update", (threshold,), {threshold: default}, {"epsilon": 1e-9})


CONDITIONS = {
    "nan": Condition("tensor", "harm"),
    "tensor_too_large": Condition("tensor", "statistics", _LARGE),
    "weight_too_large": Condition("weight", "statistics", _LARGE),
    "gradient_too_large": Condition("gradient", "statistics", _LARGE),
    "tensor_too_small": Condition("tensor", "statistics", _SMALL),
    "weight_too_small": Condition("weight", "statistics", _SMALL),
    "gradient_vanishing": Condition("gradient", "statistics", _SMALL),
    "tensor_overflow": Condition("tensor", "non_finite"),
    "weight_overflow": Condition("weight", "non_finite"),
    "gradient_exploding": Condition("gradient", "non_finite"),
    "tensor_all_zero": Condition("tensor", "statistics", tuple(_ALL_ZERO), _ALL_ZERO),
    "weight_initialization": Condition(
        "weight", "statistics", (*_ALL_ZERO, "max_gt", "min_lt"), _ALL_ZERO
    ),
    "weight_not_changed": Condition(
        "weight", "unchanged", settings={"rtol": 1e-5, "atol": 1e-8, "equal_nan": False}
    ),
    "weight_change_too_large": _update("abs_mean_update_ratio_gt", 0.1),
    "weight_change_too_small": _update("abs_mean_update_ratio_lt", 1e-4),
    "tensor_range": Condition("tensor", "range", _RANGE, settings=_BOUNDS),
    "activation_range": Condition("activation", "range", _RANGE, settings=_BOUNDS),
}
PREDICATE = Condition("tensor", "predicate")


def find_condition(name: str) -> Condition:
    if name in CONDITIONS:
        return CONDITIONS[name]
    if name == "operator_overflow":
        raise InvalidArgumentError(
            "'operator_overflow' is a flag of Ascend hardware and cannot be computed from values. "
            "Use 'tensor_overflow' or 'nan'."
        )
    near = difflib.get_close_matches(name[:100], CONDITIONS, 1)
    raise InvalidArgumentError(
        f"Unknown watch condition {name!r}. "
        + (f"Did you mean {near[0]!r}? " if near else "")
        + f"Expected a function or one of {', '.join(CONDITIONS)}."
    )


def checked_parameters(
    name: str, condition: Condition, given: Mapping[str, Any]
) -> dict[str, float]:
    """The given parameters with the defaults filled in."""
    for key in given:
        if key not in condition.parameters:
            known = ", ".join(condition.parameters)
            raise UnknownParameterError(
                f"{name!r} has no parameter {key!r}; it takes {known or 'none'}."
            )
    values = {key: _checked(key, value) for key, value in given.items() if value is not None}
    if condition.thresholds and not any(key in values for key in condition.thresholds):
        if not condition.default:
            raise InvalidArgumentError(
                f"{name!r} needs a threshold. Give any of {', '.join(condition.thresholds)}."
            )
        values.update(condition.default)
    values = {**condition.settings, **values}
    start, end = (values.get(key, default) for key, default in _BOUNDS.items())
    if start > end:
        raise InvalidArgumentError(
            f"range_start_inclusive ({start:g}) is above range_end_inclusive ({end:g}). Swap them."
        )
    return values


class UnknownParameterError(InvalidArgumentError, TypeError):
    """Also a TypeError, like every other unknown keyword."""


def _checked(key: str, value: Any) -> float:
    flag = isinstance(value, bool | np.bool_)
    if key == "equal_nan":
        if not flag:
            raise InvalidArgumentError(f"equal_nan is True or False; got {value!r}.")
        return bool(value)
    try:
        number = float(value) if isinstance(value, Real) and not flag else math.nan
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise InvalidArgumentError(f"{key} must be a finite number; got {value!r:.80}.")
    if "percentage" in key and not 0 <= number <= 100:
        raise InvalidArgumentError(f"{key} must be from 0 to 100; got {value!r}.")
    if key == "max_min_lt" and number <= 0:
        raise InvalidArgumentError(f"{key} must be above 0; got {value!r}.")
    if number < 0 and (key.startswith("abs_") or key in ("rtol", "atol", "epsilon", "max_min_gt")):
        raise InvalidArgumentError(f"{key} must be at least 0; got {value!r}.")
    return number
