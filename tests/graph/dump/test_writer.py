import numpy as np
import pytest

import graphwidget as gw
from graphwidget.graph.assemble import assemble
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.dump.vocabulary import DataType, DefinedAttrs, dynamic_input_names
from tests.round_trip import check_round_trip

PAIR = [("float32", (2, "n")), ("int64", None)]


def dump(graph, *args, **options):
    check_round_trip(graph)
    return graph.readable_dump(*args, **options)


def sample():
    builder = gw.GraphBuilder("net")
    builder.add("late", "Neg", ["a/split:1", "^x"])
    builder.add("x", "Data", kind="input", outputs=[(None, (None, 4))])
    builder.add("a/split", "Split", [None, "x"], outputs=PAIR)
    builder.add("a/log", "Print", ["a/split"], outputs=[])
    return builder.build(["late", "a/split:1"])


def test_users_counts_outputs_on_a_node_line_and_readers_on_an_element_line():
    assert dump(sample()) == (
        'graph("net"):\n'
        "  %late : [#users=1] = Node[type=Neg] (inputs = (_input_0=%ret_1))\n"
        "  %x : [#users=1] = Node[type=Data] ()\n"
        "  %a/split : [#users=2] = Node[type=Split] (inputs = (_input_1=%x))\n"
        "  %ret : [#users=1] = get_element[node=%a/split](0)\n"
        "  %ret_1 : [#users=2] = get_element[node=%a/split](1)\n"
        "  %a/log : [#users=0] = Node[type=Print] (inputs = (_input_0=%ret))\n"
        "\n"
        "  return (output_0=%late, output_1=%ret_1)\n"
    )


def test_a_scope_gets_data_lines_for_what_enters_and_returns_what_leaves():
    assert dump(sample(), "a", shapes=True) == (
        'graph("a"):\n'
        "  %x : ?[?, 4] [#users=1] = Node[type=Data] (attrs = {index: 0})\n"
        "  %a/split : [#users=2] = Node[type=Split] (inputs = (_input_1=%x))\n"
        "  %ret : float32[2, n] [#users=1] = get_element[node=%a/split](0)\n"
        "  %ret_1 : int64 [#users=1] = get_element[node=%a/split](1)\n"
        "  %a/log : [#users=0] = Node[type=Print] (inputs = (_input_0=%ret))\n"
        "\n"
        "  return (%ret_1)\n"
    )


def test_an_unknown_scope_is_refused():
    with pytest.raises(gw.NodeNotInGraphError):
        sample().readable_dump("b")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-1, "-1"),
        (True, "true"),
        (1e-6, "0.000001"),
        (np.float32(2.5), "2.500000"),
        (float("-inf"), "-inf"),
        ("none", '"none"'),
        ('C:\\new "x" y', '"C:\\new "x" y"'),
        ('two\nlines", b', 'e"two\\nlines\\", b"'),
        (DataType("int64"), "DT_INT64"),
        (np.dtype("float32"), "DT_FLOAT"),
        ((1, 2), "{1, 2}"),
        (["a", "", "b"], '{"a", "b"}'),
        ([[1, 2], [], [3]], "{{1, 2}, {3}}"),
        (np.array(5), "[5]"),
        (np.arange(6).reshape(2, 3), "[0 1 2 3 4 5]"),
        (np.arange(7), "[0 1 2 ... 4 5 6]"),
        (np.array([0.5], "float16"), "[0.500000]"),
        (np.array([]), "<empty>"),
        (np.array([1j]), "<not_supported>"),
        *[(dropped, None) for dropped in ("", [], [""], None, {"a": 1}, [1, None], [[0.5]])],
    ],
)
def test_attributes_are_formatted_or_dropped(value, text):
    builder = gw.GraphBuilder("g")
    builder.add("n", "Op", attrs={"k": value})
    arguments = f"attrs = {{k: {text}}}" if text else ""
    assert (
        dump(builder.build()) == f'graph("g"):\n  %n : [#users=1] = Node[type=Op] ({arguments})\n'
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[(bare, bare) for bare in ("x:0", "f(a)", "my node", "relu@1", "a[5]_1", "层", "ret")],
        ("a, b", '"a, b"'),
        ("a : b", '"a : b"'),
        ('"q"', '"\\"q\\""'),
        ("a\nb", '"a\\nb"'),
    ],
)
def test_only_ambiguous_names_are_quoted(name, text):
    builder = gw.GraphBuilder("g")
    graph = builder.build([builder.add(name, "Op")])
    assert dump(graph).endswith(f"return (%{text})\n")
    assert list(gw.load(graph.readable_dump()).nodes.index) == [name]


def test_a_node_named_like_an_element_is_quoted():
    builder = gw.GraphBuilder("g")
    builder.add("ret", "Op")
    builder.add("two", "Op", outputs=PAIR)
    graph = builder.build(["ret", "two"])
    assert dump(graph).endswith('return (output_0=%"ret", output_1=%ret)\n')
    assert gw.load(graph.readable_dump()).outputs == ("ret:0", "two:0")


def test_net_output_is_the_return_and_a_constant_shows_its_value():
    builder = gw.GraphBuilder("g")
    builder.add("c", "Const", kind="constant", value=[1, 2])
    builder.add("end", "NetOutput", [None, "c"])
    assert dump(builder.build()).splitlines()[1:] == [
        "  %c : [#users=1] = Node[type=Const] (attrs = {value: [1 2]})",
        "",
        "  return (%c)",
    ]


def test_a_definition_names_the_inputs_and_picks_the_attributes():
    draft = Draft("g", "test")
    draft.add_body("g")
    _, x = draft.add_node("x", "Data")
    attrs = DefinedAttrs({"a": 1, "b": 2, "_internal": 3}, ["b", "unset", "a"])
    names = ["start", *dynamic_input_names("For", "input", 3)]
    draft.connect(draft.add_node("loop", "For", attrs=attrs, input_names=names)[0], [x, x, -1, x])
    line = "(inputs = (start=%x, input_1=%x, input_3=%x), attrs = {b: 2, a: 1})\n"
    assert dump(gw.Graph(assemble(draft))).endswith(line)


@pytest.mark.parametrize("names", [["x", "x", "axis"], ["x[0]", "x[1]", "axis"]])
def test_the_members_of_a_dynamic_input_are_numbered(names):
    draft = Draft("g", "test")
    draft.add_body("g")
    _, a = draft.add_node("a", "Data")
    draft.connect(draft.add_node("cat", "Concat", input_names=names)[0], [a] * 3)
    assert "(x_0=%a, x_1=%a, axis=%a)" in dump(gw.Graph(assemble(draft)))


def call(draft, caller, body, name, label="", value=1):
    owner, _ = draft.add_node(caller, "Call", body=body)
    inner = draft.add_body(name, owner=owner, label=label)
    _, made = draft.add_node("k", "Const", body=inner, kind=Kind.CONSTANT, value=np.array(value))
    draft.bodies[inner].outputs = [made]
    return inner


def headers(text):
    return [line[7:-3] for line in text.splitlines() if line.startswith("graph(")]


def test_subgraphs_come_depth_first_and_once_under_their_first_callers_names():
    draft = Draft("main", "test")
    draft.add_body("main")
    call(draft, "deep", call(draft, "a", 0, "outer", "body"), "shared")
    call(draft, "b", 0, "last")
    call(draft, "c", 0, "shared")
    text = dump(gw.Graph(assemble(draft)))
    assert headers(text) == ["main", "outer", "shared", "last"]
    assert "%a : [#users=1] = Node[type=Call] (attrs = {body: %outer})" in text
    assert "%c : [#users=1] = Node[type=Call] (attrs = {_graph_0: %shared})" in text
    assert "return (%a/body/deep/shared/k)" in text
    assert "c/shared/k" in gw.load(text)


def test_a_function_is_printed_once_whatever_attributes_its_callers_pass():
    draft = Draft("main", "test")
    draft.add_body("main")
    call(draft, "a", 0, "my.Call", "Call", value=1)
    call(draft, "b", 0, "my.Call", "Call", value=2)
    text = dump(gw.Graph(assemble(draft)))
    assert headers(text) == ["main", "my.Call"]
    assert text.count("{_graph_0: %my.Call}") == 2
    assert "b/Call/k" in gw.load(text)


def test_different_bodies_with_one_name_are_both_printed():
    draft = Draft("main", "test")
    draft.add_body("main")
    call(draft, "a", 0, "branch", "then_branch", value=1)
    call(draft, "b", 0, "branch", "then_branch", value=2)
    assert headers(dump(gw.Graph(assemble(draft)))) == ["main", "branch", "branch_1"]


def test_a_body_gets_its_own_element_line_for_an_outer_nodes_output():
    draft = Draft("main", "test")
    draft.add_body("main")
    _, first = draft.add_node("split", "Split", outputs=[(None, None)] * 2)
    draft.bodies[call(draft, "a", 0, "f", "body")].outputs = [first + 1]
    text = dump(gw.Graph(assemble(draft)))
    assert 'graph("f"):\n  %ret : [#users=1] = get_element[node=%split](1)\n' in text
    assert "a" in gw.load(text).downstream("split").index
