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


@pytest.mark.parametrize(
    "pattern",
    ["(" * 21 + "a" + ")+" * 21, "(" * 21 + "a" + "){1,}" * 21, "(?x)(a{1 000}){1 000}"],
    ids=["plus", "range", "verbose"],
)
def test_a_regex_that_would_be_slow_to_compile_is_refused(pattern):
    with pytest.raises(gw.LimitError, match="repeats"):
        small_graph().search(pattern, regex=True)


def test_many_plain_repeats_are_not_refused():
    pattern = "|".join(rf"layer\d+/n{number}" for number in range(40)) + r"|(s\w{2,5})+e"
    assert list(small_graph().search(pattern, regex=True).index) == ["square"]


def test_a_regex_that_recurses_without_end_is_an_error(monkeypatch):
    def exhausted(*arguments):
        raise MemoryError  # as `(?R)` does, after filling a gigabyte

    monkeypatch.setattr("graphwidget.graph.regex_search._matches", exhausted)
    with pytest.raises(gw.LimitError, match="memory"):
        small_graph().search("(?R)", regex=True)


def test_a_glob_does_not_backtrack_and_has_a_limited_length():
    b = gw.GraphBuilder("g")
    b.add("a" * 200, "Op")
    assert b.build().device_shapes(scope="*a" * 30 + "*b").empty
    with pytest.raises(gw.LimitError, match="glob"):
        b.build().device_shapes(scope="*" + "a" * limits.MAX_GLOB_LENGTH)
