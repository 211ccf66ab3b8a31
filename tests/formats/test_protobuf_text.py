import pytest
from google.protobuf import text_format

import graphwidget as gw
from graphwidget.formats.protobuf_schema import declare_messages, parse_binary
from graphwidget.formats.protobuf_text import parse_text, unknown_fields

Tree = declare_messages(
    {
        "Tree": """string name = 1; repeated Tree child = 2; repeated int32 i = 3; bytes raw = 4;
            repeated float f = 5; double d = 6; bool b = 7; Colour colour = 8; sint64 z = 9;
            uint64 u = 10; sfixed32 x = 11"""
    },
    {"Colour": {"RED": 1, "NONE": 0}},
)["Tree"]


@pytest.mark.parametrize(
    "text",
    [
        "name: \"a\" child { name: 'b' } child: < i: 1, i: -2; >",
        "child [{i: [1, 0x1f, 017]}, {}] i: []",
        r'name: "caf\303\251 \u00e9 \"q\" " # "no"' + '\n "more" raw: "\\x00\\377\\n\\\\u0041"',
        "f: [1.5f, -inf, 1e-3, 1e99] d: -.5 b: True colour: RED",
        "z: -5 u: 18446744073709551615 x: -7 colour: 1 b: f",
    ],
)
def test_text_reads_as_protobufs_own_parser_reads_it(text):
    assert parse_text(Tree, text, "bad") == text_format.Parse(text, Tree())


def test_unknown_fields_and_enum_values_are_kept_as_text():
    tree = parse_text(Tree, 'name: "a"\nnew { deep {\n x: "}" } }\ncolour: MAUVE', "bad")
    assert tree.name == "a"
    assert unknown_fields(tree) == ['new { deep { x: "}" } }', "colour: MAUVE"]


def test_a_message_may_start_at_the_end_of_a_log_line():
    tree = parse_text(Tree, 'starting\nINFO got: child {\n name: "a"\n}\nchild {\n}', "bad")
    assert [child.name for child in tree.child] == ["a", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('child {\n name: "a"\n', "line 2 ends the text inside the block that opens on line 1"),
        ("child {\n i: 1.5\n}", "line 2 has '1.5', which does not fit 'i'"),
        ("child {\n i: 4294967296\n}", "line 2"),
        ('child {\n name: "a\n}', "line 2"),
        ("child {\n}\n}", "line 3 has a '}' that closes nothing"),
        ('ch!ld {\n name: "a"\n}\nchild {\n}', "line 3"),
    ],
)
def test_bad_text_is_refused_with_its_line(text, message):
    with pytest.raises(gw.FormatError, match=message):
        parse_text(Tree, text, "bad")


def test_endless_nesting_is_refused():
    with pytest.raises(gw.LimitError, match="nesting"):
        parse_text(Tree, "child {" * 100_000, "bad")


def test_a_cut_binary_message_names_the_byte():
    data = Tree(name="x" * 40).SerializeToString()
    with pytest.raises(gw.FormatError, match="cut off at byte 30, .* runs to byte 42"):
        parse_binary(Tree, data[:30], "bad")
