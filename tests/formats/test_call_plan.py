import pytest

import graphwidget as gw
from graphwidget.formats.call_plan import recursive_calls


def test_only_the_calls_that_close_a_cycle_stay_closed():
    calls = {"main": "fgh", "f": "gf", "g": "f", "h": "gg"}
    assert recursive_calls(["main"], calls.__getitem__, len) == {("f", "f"), ("g", "f")}


def test_calls_that_double_at_each_level_are_refused():
    with pytest.raises(gw.LimitError, match="copied"):
        recursive_calls([0], lambda n: [n + 1] * 2 if n < 5_000 else [], lambda n: 1)
