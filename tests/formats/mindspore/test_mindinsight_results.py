"""Aggregated graphs against the results that MindInsight's own tests expect."""

import json

import pytest

import graphwidget as gw
from graphwidget.formats.mindspore.schema import graph_messages

LENET = "Default/network-WithLossCell/_backbone-LeNet5"
LOSS = "Default/network-WithLossCell/_loss_fn-SoftmaxCrossEntropyWithLogits"
GROUP = "Default/optimizer-Momentum/Parameter[18]_7"


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "mindspore_pb"


@pytest.fixture(scope="module")
def graphs(folder, tmp_path_factory):
    copies = tmp_path_factory.mktemp("graphs")
    message = graph_messages()["Graph"].FromString((folder / "lenet.pb").read_bytes())
    for number in (0, 1):
        message.name = f"graph_{number}"
        path = copies / f"ms_output_trace_code_graph_{number}.pb"
        path.write_bytes(message.SerializeToString())
    sources = {"lenet": folder / "lenet.pb", "base": folder / "graph_base.json", "two": copies}
    return {key: gw.load(path).aggregate() for key, path in sources.items()}


def expected(folder, name):
    (path,) = folder.glob(f"expected_*/*{name}.json")
    content = json.loads(path.read_text())
    return content.get("graph", content)


def check_edges(found, wanted):
    assert found.keys() == wanted.keys()
    for name, record in wanted.items():
        ours = found[name]
        assert ours["edge_type"] == record["edge_type"]
        assert ours["independent_layout"] == record["independent_layout"]
        assert len(ours["shape"]) == len(record["shape"])
        for shape, their_shape in zip(ours["shape"], record["shape"], strict=True):
            assert not their_shape or list(shape) == their_shape
        if record["data_type"].startswith("DT_TENSOR"):
            assert record["data_type"] == f"DT_TENSOR[DT_{ours['data_type'].upper()}]"


def check_listing(graph, scope, nodes):
    table = graph.list_nodes(scope, detail=True)
    assert sorted(table.index) == sorted(node["name"] for node in nodes)
    for node in nodes:
        row = table.loc[node["name"]]
        for key in ("type", "subnode_count", "independent_layout", "output_i"):
            assert row[key] == node[key], (node["name"], key)
        assert row["proxy_input"] == node["proxy_input"]
        assert row["proxy_output"] == node["proxy_output"]
        check_edges(row["input"], node["input"])
        check_edges(row["output"], node["output"])
        if node["type"] not in ("Parameter", "Const"):
            assert row["attr"].keys() == node["attr"].keys()


@pytest.mark.parametrize(
    ("graph", "scope", "result"),
    [
        ("lenet", "", "get_1_no_filter_condintion"),
        ("lenet", "Default", "get_2_list_nodes"),
        ("two", "", "multi_retrieve_all"),
        ("two", "graph_0", "multi_retrieve_scope_node"),
        ("two", f"graph_0/{GROUP}", "multi_retrieve_aggregation_scope_node"),
        ("base", "", "get_nodes_success_expected_results1"),
        ("base", "Default/conv1-Conv2d", "get_nodes_success_expected_results2"),
        ("base", "Default/bn1/Reshape[12]_1", "get_nodes_success_expected_results3"),
        ("base", "Default/bn1-BatchNorm2d", "get_nodes_success_expected_results4"),
    ],
)
def test_listings_match(folder, graphs, graph, scope, result):
    check_listing(graphs[graph], scope, expected(folder, result)["nodes"])


def test_the_parameter_group_matches_and_each_graph_numbers_its_own(folder, graphs):
    text = (folder / "expected_lenet" / "retrieve_aggregation_scope_node.json").read_text()
    check_listing(graphs["lenet"], GROUP, json.loads(text)["graph"]["nodes"])
    assert graphs["two"].graph_names == ("graph_0", "graph_1")
    assert graphs["two"].get_node_type(f"graph_1/{GROUP}") == "aggregation_scope"


@pytest.mark.parametrize(
    ("graph", "result", "levels"),
    [("lenet", "get_3_single_node", 5), ("base", "single_node_success_expected_results1", 2)],
)
def test_every_listing_on_the_way_to_a_node_matches(folder, graphs, graph, result, levels):
    level = expected(folder, result)
    for _ in range(levels):
        check_listing(graphs[graph], level["scope_name"], level["nodes"])
        level = level["children"]
    assert not level


@pytest.mark.parametrize("result", ["tensor_hist_0", "tensor_hist_1", "full_tensor_history"])
def test_tensor_histories_match(folder, graphs, result):
    rows = expected(folder, result)["tensor_history"]
    table = graphs["lenet"].get_tensor_history(rows[0]["name"].rpartition(":")[0])
    found = zip(table.index, table["full_name"], table["node_type"], table["type"], strict=True)
    assert sorted(found) == sorted(
        (row["name"], row["full_name"], row["node_type"], row["type"]) for row in rows
    )


@pytest.mark.parametrize(
    ("number", "name"),
    [
        (0, f"{LOSS}/OneHot-op0"),
        (1, f"{LENET}/relu-ReLU/ReLUV2-op89"),
        (2, "Default/tuple_getitem[10]_0/tuple_getitem-op206"),
    ],
)
def test_neighbours_match_the_tensor_graphs(folder, graphs, number, name):
    graph, nodes = graphs["lenet"], expected(folder, f"get_tensor_graph-{number}")["nodes"]
    near = {name, *graph.upstream(name, 1).index, *graph.downstream(name, 1).index}
    assert near == {node["name"] for node in nodes}
    for node in nodes:
        assert graph.get_full_name(node["name"]) == node["full_name"]
        assert len(graph.node(node["name"]).outputs) == len(node["slots"])


def their_tree(content):
    found, pending = {}, list(content["nodes"])
    while pending:
        node = pending.pop()
        found[node["name"]] = node["type"]
        pending += node["nodes"]
    return found


def our_tree(tree):
    found, pending = {}, [tree]
    while pending:
        children = [child for _, child in pending.pop().get_children()]
        found |= {child.node_name: child.node_type for child in children}
        pending += children
    return found


@pytest.mark.parametrize(
    ("graph", "result", "query"),
    [
        ("lenet", "search_node_1", {"text": "cst"}),
        ("lenet", "search_nodes_by_type_0", {"category": "weight"}),
        ("lenet", "search_nodes_by_type_1", {"category": "activation", "op": ["relu", "softmax"]}),
        ("lenet", "search_weight", {"text": "fc", "category": "weight"}),
        ("lenet", "search_gradient", {"text": "fc", "category": "gradient"}),
        ("lenet", "search_activation", {"category": "activation"}),
        ("two", "search_weight_multi_graph", {"category": "weight"}),
    ],
)
def test_searches_match(folder, graphs, graph, result, query):
    wanted = their_tree(expected(folder, result))
    assert our_tree(graphs[graph].search_tree(**query)) == wanted
    leaves = {name for name, kind in wanted.items() if not kind.endswith("_scope")}
    assert set(graphs[graph].search(**query).index) == leaves


@pytest.mark.parametrize(
    ("graph", "result", "text"),
    [
        ("lenet", "search_nodes_0", "withlogits"),
        ("base", "search_content_expected_results2", "Default/bn1"),
    ],
)
def test_a_name_search_adds_only_what_lies_in_the_matching_scopes(
    folder, graphs, graph, result, text
):
    wanted, found = their_tree(expected(folder, result)), our_tree(graphs[graph].search_tree(text))
    assert wanted.items() <= found.items()
    scopes = tuple(f"{name}/" for name in wanted if text.lower() in name.lower())
    assert all(name.startswith(scopes) for name in found.keys() - wanted.keys())
