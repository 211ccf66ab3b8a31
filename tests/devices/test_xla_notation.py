import random

import pytest

import graphwidget as gw


@pytest.mark.parametrize(
    ("text", "dims", "size"),
    [
        ("f32[3,2]", (3, 2), 24),
        ("f32[]", (), 4),
        ("f32[3,2]{0,1}", (2, 3), 24),
        ("f32[]{:T(256)}", (256,), 1024),
        ("f32[5]{:T(128)}", (128,), 512),
        ("f32[3,5]{1,0:T(2,2)}", (4, 6), 96),
        ("f32[5]{0:T(8,128)}", (8, 128), 4096),
        ("bf16[300,5]{0,1:T(8,128)(2,1)}", (8, 384), 6144),
        ("f32[2,7,8,11,10]{4,3,2,1,0:T(*,*,2,*,3)}", (112, 111), 112 * 111 * 4),
        ("s4[3,3]", (3, 3), 9),
        ("s4[3,3]{1,0:E(4)}", (3, 3), 5),
        ("pred[8,128]{1,0:T(8,128)E(32)}", (8, 128), 4096),
        ("f32[10]{0:L(16)}", (10,), 64),
        ("f32[<=8, 3]{1,0:T(4,4)S(1)}", (8, 4), 128),
        ("f32[4,4]{1,0:D(D,C)#(u32)*(u16)S(5)SC(0:2)(1:1)P(f32[16]{0})M(8)}", (4, 4), 64),
        ("f32[0,4]{1,0:T(8,128)}", (0, 128), 0),
        ("f32[?,4]{1,0:T(8,128)}", (None, 128), None),
    ],
)
def test_device_dims_are_padded_and_in_physical_order(text, dims, size):
    found = gw.parse_shape(text)
    assert (found.device_dims, found.device_bytes, found.layout) == (dims, size, text)
    assert [found.dim(index) for index in range(found.num_dims)] == list(dims)


@pytest.mark.parametrize(
    ("text", "sentence", "axes"),
    [
        (
            "s32[8388608,8,4]{2,1,0:T(8,128)}",
            "axis 2 is padded from 4 to 128 by tile (8,128): 32x",
            (2,),
        ),
        (
            "bf16[2048,1,2048,128]{0,1,3,2:T(4,128)(2,1)}",
            "axis 1 is padded from 1 to 4 by tile (4,128): 4x",
            (1,),
        ),
        (
            "u32[12582912,1]{1,0:T(8,128)}",
            "axis 1 is padded from 1 to 128 by tile (8,128): 128x",
            (1,),
        ),
        ("pred[8,128]{1,0:T(8,128)E(32)}", "each 8-bit element is stored in 32 bits: 4x", ()),
        ("f32[3,3]{1,0:T(*,4)}", "axes 0, 1, combined, are padded from 9 to 12", (0, 1)),
        ("f32[8,128]{1,0:T(8,128)}", "no padding", ()),
    ],
)
def test_explain_names_the_axis_to_blame(text, sentence, axes):
    assert sentence in gw.parse_shape(text).explain()
    assert gw.parse_shape(text).padded_axes == axes


def test_explain_offers_an_order_and_a_size_that_waste_less():
    words = gw.parse_shape("f32[1024,130]{1,0:T(8,128)}").explain()
    assert "axis order (1, 0), which puts axis 0 last, it would take 544 KiB" in words
    assert "With size 128 on axis 1 it would take 512 KiB and waste nothing" in words
    assert "estimate" not in words


def test_the_halves_of_a_64_bit_value_report_the_first():
    half = "u32[3,5]{1,0:T(4,128)}"
    assert gw.parse_shape(f"({half}, /*index=1*/{half})") == gw.parse_shape(half)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(f32[2], f32[2], f32[2])", "has size 3"),
        ("()", "has size 0"),
        ("((f32[2], f32[2]), f32[2])", "is nested"),
        ("(f32[2], f32[3])", "are unequal"),
        ("(f32[2,2]{1,0}, f32[2,2]{0,1})", "are unequal"),
        ("f33[2]", "element types"),
        ("f32[2,-1]", "not a size"),
        ("f32[2 3]", "expected dtype"),
        ("f32[2,3]{0,0}", "each of its 2 axes once"),
        ("f32[2,3]{1,0:T(0,8)}", "sizes above 0"),
        ("f32[2,3]{1,0:Q(1)}", "not a layout attribute"),
        ((2, 3), "use device_shape"),
    ],
)
def test_a_bad_shape_says_what_is_wrong(text, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.parse_shape(text)


def test_a_dimension_out_of_range_is_refused():
    with pytest.raises(gw.InvalidArgumentError, match="out of range"):
        gw.parse_shape("f32[2]").dim(1)


def test_mutated_text_gives_a_shape_or_a_graph_error():
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        text = list("(bf16[<=30,5,7]{0,2,1:T(*,8,128)(2,1)L(4)E(16)S(1)})"[1:-1])
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.choice(["", *"0129,()[]{}*?:TE ", "9" * 18])
        try:
            outcomes.add(bool(gw.parse_shape("".join(text)).explain()))
        except gw.GraphError:
            outcomes.add(False)
    assert outcomes == {True, False}
