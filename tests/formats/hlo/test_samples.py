"""Real dumps, against jaxlib's parser and the compiler's own sizes."""

from collections import defaultdict
from pathlib import Path

import pytest

import graphwidget as gw
from tests.invariants import check_invariants

FIXTURES = Path(__file__).parents[2] / "fixtures" / "hlo"


def whole_dumps(shared_data):
    return [path for path in (shared_data / "xla_hlo").glob("*.hlo*") if "trunc" not in path.name]


def assert_agrees_with_jaxlib(path):
    parser = pytest.importorskip("jaxlib._hlo")
    # Current jaxlib refuses this older attribute.
    text = path.read_text().replace(", api_version=API_VERSION_UNSPECIFIED", "")
    module = parser.hlo_module_from_text(text)
    theirs = {
        instruction.name: (
            instruction.opcode.name[1:].lower(),
            [operand.name for operand in instruction.operands()],
        )
        for computation in module.computations()
        for instruction in computation.instructions()
    }
    graph = gw.load(path)
    nodes, edges = graph.nodes, graph.edges.query("kind == 'data'").sort_values("target_slot")
    full_names, read = nodes["full_name"].to_dict(), defaultdict(list)
    for source, target, slot in edges[["source", "target", "source_slot"]].to_numpy():
        if slot == 0 or not read[target]:  # a tuple's other slots belong to the same operand
            read[target].append(full_names[source])
    assert set(full_names.values()) == set(theirs)
    for name, op in nodes["op"].items():
        spelt = op.replace("-", "").replace("exponential", "exp")
        spelt = {"sine": "sin", "cosine": "cos", "logplusone": "log1p"}.get(spelt, spelt)
        assert (spelt, read[name]) == theirs[full_names[name]], name


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def test_opcodes_and_edges_of_the_fixtures_agree_with_jaxlib(path):
    assert_agrees_with_jaxlib(path)


def test_opcodes_and_edges_of_real_dumps_agree_with_jaxlib(shared_data):
    paths = whole_dumps(shared_data)
    assert len(paths) == 13
    for path in paths:
        assert_agrees_with_jaxlib(path)


@pytest.mark.filterwarnings("error")
def test_every_whole_dump_opens_without_a_warning(shared_data):
    for path in whole_dumps(shared_data):
        check_invariants(gw.load(path))


def test_a_real_cut_off_dump_opens_with_a_warning(shared_data):
    path = shared_data / "xla_hlo" / "public_maxtext_qwen3_truncated.hlo.txt"
    with pytest.warns(UserWarning, match="cut off at line 2000"):
        graph = gw.load(path)
    check_invariants(graph)
    assert graph.nodes["full_name"].nunique() == path.read_text().count(" = ")


def test_the_inputs_sum_to_the_compilers_own_figure(shared_data):
    graph = gw.load(shared_data / "xla_hlo" / "gpt_train.v5e.after.hlo")
    assert graph.device_shapes().loc[list(graph.inputs), "device_bytes"].sum() == 690_176


def test_the_worst_waste_of_a_narrow_convolution_names_its_layer(shared_data):
    table = gw.load(shared_data / "xla_hlo" / "cnn_cond_train.v6e.after.hlo").device_shapes()
    worst = table[table["owns_buffer"]].nlargest(3, "wasted_bytes")
    assert worst["scope"].str.contains("conv_").all()
