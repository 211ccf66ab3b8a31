import pytest

import graphwidget as gw
from tests.formats.damage import FIXTURES
from tests.round_trip import check_round_trip

FOLDERS = ("onnx", "hlo", "mindir", "mindspore")


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_other_readers_graphs_survive_the_round_trip(folder):
    paths = [path for path in sorted((FIXTURES / folder).iterdir()) if path.is_file()]
    assert paths
    for path in paths:
        graph = gw.load(path)
        for view in (graph, graph.infer_scopes(), graph.aggregate(2)):
            check_round_trip(view, scopes=2)


def test_a_captured_pytorch_graph_survives_it():
    torch = pytest.importorskip("torch")
    graph = gw.capture(lambda x: torch.cat([*x.max(0)]), torch.ones(2, 3)).graph
    check_round_trip(graph)
    assert "(tensors_0=%ret, tensors_1=%ret_1)" in graph.readable_dump()
