import re

import pytest

import graphwidget as gw
from graphwidget.graph import limits
from tests.graph.samples import random_graph, small_graph


def test_search_finds_nodes_and_scopes_in_any_case():
    graph = small_graph()
    assert list(graph.search("ACT").index) == ["block/act", "block/act/relu"]
    assert len(graph.search()) == len(graph.nodes) + 3
    assert graph.search("block/.*d$").empty
    assert list(graph.search("BLOCK/.*d$", regex=True).index) == ["block/add"]


def test_filters_combine():
    graph = small_graph()
    assert list(graph.search(op=["relu", "Mul"]).index) == ["block/act/relu", "square"]
    assert list(graph.search("block", op=["relu", "Mul"]).index) == ["block/act/relu"]


def test_categories():
    b = gw.GraphBuilder("g")
    b.add("fc/weight", "Parameter", kind="parameter")
    b.add("global_step", "Parameter", kind="parameter")
    b.add("fc/Relu", "Relu")
    b.add("gradients/fc/Relu", "Relu")
    graph = b.build()
    found = {c: list(graph.search(category=c).index) for c in gw.graph.search.CATEGORIES}
    assert found == {
        "parameter": ["fc/weight", "global_step"],
        "weight": ["fc/weight"],
        "gradient": ["gradients/fc/Relu"],
        "activation": ["fc/Relu"],
    }
    with pytest.raises(gw.InvalidArgumentError, match="activation"):
        graph.search(category="bias")


def test_the_search_tree_holds_matches_and_their_scopes():
    assert str(small_graph().search_tree("relu")) == ".\n└─ block\n   └─ act\n      └─ relu (Relu)"


def test_a_bad_or_runaway_regex_is_an_error(monkeypatch):
    b = gw.GraphBuilder("g")
    b.add("a" * 80 + "!", "Op")
    with pytest.raises(gw.InvalidArgumentError, match="regex"):
        b.build().search("(", regex=True)
    with pytest.raises(gw.LimitError, match="repeats"):
        b.build().search("((a{9999}){9999}){9999}", regex=True)
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.05)
    with pytest.raises(gw.LimitError, match="ran for over"):
        b.build().search("(a|aa)+$", regex=True)


@pytest.mark.parametrize(
    "pattern",
    [
        r"^a",
        r"1$",
        r"a*",
        r"^b.*n\d$|c/c",
        r"\bn1\b",
        r"[^/]+/n2",
        r"\An",
        r"a(?!/b)",
        r"7\sa",
        "$",
    ],
)
def test_a_regex_matches_what_re_matches_in_each_name_alone(pattern):
    graph, _ = random_graph(0, count=1_200)
    expected = [name for name in graph.search().index if re.search(pattern, name)]
    assert list(graph.search(pattern, regex=True).index) == expected
