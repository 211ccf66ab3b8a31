import pytest

import graphwidget as gw
from graphwidget.graph import limits
from tests.graph.samples import small_graph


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
