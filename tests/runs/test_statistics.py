import ml_dtypes
import numpy as np
import pytest

from graphwidget.runs.statistics import measure
from graphwidget.runs.step import STATS

DTYPES = [
    *("float16", "float32", "float64", "int8", "uint8", "int32", "int64", "uint64", "bool"),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4),
]


def row(array):
    return np.array(measure(array), dtype=STATS)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [6, 300_000])
def test_statistics_match_numpy_in_float64(dtype, size):
    array = np.random.default_rng(0).uniform(0, 7, size).astype(dtype).reshape(3, -1)[:, ::-2].T
    wide, found = array.astype(np.float64), row(array)
    expected = [wide.min(), wide.max(), wide.mean(), wide.std(), np.abs(wide).mean()]
    assert list(found.item()[:5]) == pytest.approx(expected, rel=1e-12)
    assert found["zero_count"] == (wide == 0).sum()


def test_non_finite_values_are_counted_and_left_out():
    array = np.concatenate([np.full(70_000, -np.inf), [np.nan, np.inf, np.inf, -3, 0, 6]])
    assert measure(array)[:9] == pytest.approx((-3, 6, 1, np.std([-3, 0, 6]), 3, 1, 2, 70_000, 1))


@pytest.mark.parametrize("array", [np.zeros((0, 3)), np.array(np.nan)])
def test_no_finite_value_gives_unknown_not_zero(array):
    assert np.isnan(measure(array)[:5]).all()
    assert row(array)["nan_count"] == array.size


def test_a_small_spread_around_a_large_mean_is_exact():
    array = (100 + np.random.default_rng(0).normal(0, 0.01, 100_000)).astype(np.float32)
    assert row(array)["std"] == pytest.approx(array.astype(np.float64).std(), rel=1e-12)


@pytest.mark.parametrize("size", [1.7e308, 1e-200])
def test_the_ends_of_float64_neither_overflow_nor_vanish(size):
    found = row(np.tile([size, -size], 40_000))
    assert [found["std"] / size, found["abs_mean"] / size] == pytest.approx([1, 1])


def test_complex_numbers_count_by_magnitude():
    found = row(np.array([3 + 4j, 0, complex(np.inf, np.nan), complex(0, -np.inf)], np.complex64))
    assert (found["max"], found["nan_count"], found["pos_inf_count"]) == (5, 1, 1)


def test_text_has_no_statistics():
    assert row(np.array(["a"], dtype=object))["nan_count"] == -1
