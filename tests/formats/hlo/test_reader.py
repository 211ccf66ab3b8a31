import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import graphwidget as gw
from tests.invariants import check_invariants

FIXTURES = Path(__file__).parents[2] / "fixtures" / "hlo"
LOOP = (FIXTURES / "tpu_loop.hlo").read_text()
BRANCHES = (FIXTURES / "old_branches.hlo").read_text()


@pytest.fixture(scope="module")
def loop():
    return gw.load(FIXTURES / "tpu_loop.hlo")


@pytest.fixture(scope="module")
def branches():
    return gw.load(BRANCHES)


def test_scopes_come_from_op_name_with_the_backward_pass_under_gradients(loop):
    check_invariants(loop)
    assert loop.node("fusion.1").name == "encoder/dense/fusion.1"
    assert loop.node("dot.2").name == "gradients/encoder/dense/dot.2"
    assert loop.node("sine.1").name == "rnn/while.1/body/cell/sine.1"
    assert loop.inputs == ("params/dense/w:0", "x:0")


def test_an_instruction_without_metadata_joins_the_scope_it_serves(loop):
    assert loop.node("bitcast.1").scope == "gradients/encoder/dense"
    assert loop.node("final").scope == "rnn"
    assert (loop.node("copy.1").scope, loop.node("copy.1").location) == (
        "encoder/dense",
        "train.py:12",
    )
    renamed = gw.load(LOOP.replace("copy(%x),", 'copy(%x), metadata={op_name="x"},'))
    assert renamed.node("copy.1").scope == "encoder/dense"


def test_a_fusion_opens_to_show_its_members(loop):
    members = loop.list_nodes("encoder/dense/fusion.1/fused_computation")
    assert members["type"].tolist() == ["parameter", "parameter", "dot", "tanh"]
    assert "x" in loop.upstream("tanh.1").index


def test_source_lines_come_from_either_style_and_skip_libraries(loop, branches):
    assert loop.node("fusion.1").location == "train.py:12"
    assert loop.node("while.1").location == "train.py:31"
    assert branches.node("choice").location == "net.py:7"


def test_a_tuple_is_several_outputs_and_one_edge_per_slot(loop, branches):
    assert loop.node("while.1").inputs == ("rnn/tuple.2:0", "rnn/tuple.2:1")
    assert loop.node("final").inputs == ("rnn/while.1:1",)
    assert loop.outputs == ("tuple.3:0", "tuple.3:1")
    assert branches.inputs == ("p:0", "pair:0", "pair:1", "pair:2")
    assert branches.node("inner").inputs == ("pair:1", "pair:2")


def test_control_predecessors_are_control_edges(loop):
    control = loop.edges.query("kind == 'control'")
    assert control[["source", "target"]].to_numpy().tolist() == [
        ["loss/reduce.1", "gradients/encoder/dense/dot.2"]
    ]


def test_attributes_and_constants_are_plain_values(loop, branches):
    assert loop.node("reduce.1").attrs["dimensions"] == [0, 1]
    assert loop.node("w").attrs["sharding"] == "{devices=[2,1]<=[2]}"
    assert loop.node("w").attrs["op_name"] == "params['dense']['w']"
    expected = np.float32([[1, -np.inf, 2.5], [np.nan, 0, -1e-3]])
    np.testing.assert_array_equal(branches.value("table"), expected, strict=True)
    elided = gw.load("ENTRY e {\n p = f32[] parameter(0)\n c = f32[99]{0} constant({...})\n}")
    with pytest.raises(gw.ValueNotKeptError):
        elided.value("c")


def test_each_branch_gets_its_own_operand_and_a_shared_body_is_under_each_caller(branches):
    check_invariants(branches)
    assert branches.upstream("t", 1)["full_name"].tolist() == ["table"]
    assert branches.upstream("e", 1)["full_name"].tolist() == ["last"]
    assert (branches.nodes["full_name"] == "twice").sum() == 2


def test_hand_written_text_may_use_comments_any_line_breaks_and_no_header():
    graph = gw.load(
        "// a test\nsum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = add(a, b) }\n"
        "ENTRY e {\n x = f32[2, 3] parameter(0) // the input\n z = f32[] constant(0)\n"
        ' r = f32[2] reduce(x,\n z),\n dimensions={1}, to_apply=sum, backend_config={\n"a":1\n}\n}'
    )
    assert graph.outputs == ("r:0",)
    assert graph.node("r/sum/c").inputs == ("r/sum/a:0", "r/sum/b:0")


def test_a_dump_cut_anywhere_loads_its_whole_instructions_with_a_warning():
    first = LOOP.index("  %param_1 =")
    for cut in range(first, len(LOOP) - 2, 23):
        with pytest.warns(UserWarning, match="cut off"):
            graph = gw.load(LOOP[:cut])
        lines = LOOP[:cut].split("\n")[:-1]
        whole = {line.split(" = ")[0].split("%")[1] for line in lines if " = " in line}
        assert set(graph.nodes["full_name"]) == whole


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("copy(%x)", "copy(%y)", "line 55: 'copy.1' reads 'y'"),
        ("%zero = f32", "%zero f32", "line 61: expected an instruction"),
        ("to_apply=%sum", "to_apply=%product", "line 62: 'reduce.1' calls 'product'"),
        ("%zero =", "%start =", "line 57: 'start' is defined twice"),
        ("%zero = f32", "%zero = f31", "line 61: .*element types"),
        ("(%while.1), index=1", "(%while.1), index=2", "line 60: .*element 2"),
        ("add(%a, %b)", "call(%a, %b), to_apply=%sum", "calls itself"),
    ],
)
def test_corrupt_text_is_refused_with_its_line(old, new, message):
    with pytest.raises(gw.FormatError, match=message):
        gw.load(LOOP.replace(old, new))


def test_calls_that_double_at_each_level_are_refused():
    text = "HloModule m\nf0 {\n p = f32[] parameter(0)\n}\n"
    for level in range(1, 60):
        calls = "".join(f" {name} = f32[] call(p), to_apply=f{level - 1}\n" for name in "ab")
        text += f"f{level} {{\n p = f32[] parameter(0)\n{calls}}}\n"
    with pytest.raises(gw.LimitError, match="calls expanded"):
        gw.load(text)


def test_mutated_text_gives_a_graph_or_a_graph_error():
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        data = bytearray(rng.choice((LOOP, BRANCHES)).encode())
        for _ in range(rng.randint(1, 3)):
            at, source = rng.randrange(len(data)), rng.randrange(len(data))
            data[at : at + rng.randint(0, 4)] = data[source : source + rng.randint(0, 6)]
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = gw.load(bytes(data))
            assert len(graph.device_shapes()) == len(graph.tensors)
            for node in range(len(graph.columns)):
                graph.columns.details.attrs(node)
                graph.columns.details.value(node)
            outcomes.add("graph")
        except gw.GraphError:
            outcomes.add("error")
    assert outcomes == {"graph", "error"}


def test_the_oldest_header_ends_in_a_colon():
    graph = gw.load("HloModule m:\nENTRY %e (a: f32[]) -> f32[] {\n%a = f32[] parameter(0)\n}\n")
    assert graph.inputs == ("a:0",)
