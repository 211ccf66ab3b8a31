import pytest

import graphwidget as gw


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": 5},
        {"outputs": 2},
        {"attrs": ["axis"]},
        {"value": [[1], [1, 2]]},
        {"value": {"a": 1}},
        {"device": 0},
        {"location": ["net.py", 7]},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_and_adds_nothing(options):
    builder = gw.GraphBuilder("g")
    with pytest.raises(gw.InvalidArgumentError):
        builder.add("a", "Op", **options)
    assert builder.build().nodes.empty


def test_a_graphs_name_and_outputs_are_text():
    with pytest.raises(gw.InvalidArgumentError, match="None"):
        gw.GraphBuilder(None)
    with pytest.raises(gw.InvalidArgumentError, match="5"):
        gw.GraphBuilder("g").build([5])
