import numpy as np
import pytest

import graphwidget as gw
from graphwidget.devices import registry


@pytest.mark.parametrize(
    ("device", "dtype", "shape", "layout"),
    [
        ("tpu-v5e", "float32", (3, 5), "f32[3,5]{1,0:T(4,128)}"),
        ("tpu-v5e", "bfloat16", (300, 5), "bf16[300,5]{0,1:T(8,128)(2,1)}"),
        ("tpu-v2", "float32", (), "f32[]{:T(256)}"),
        ("tpu-v3", "float32", (1, 128), "f32[1,128]{1,0:T(2,128)}"),
        ("tpu-v3", "int8", (64, 128), "s8[64,128]{1,0:T(8,128)(4,1)}"),
        ("tpu-v6e", "int8", (64, 128), "s8[64,128]{1,0:T(32,128)(4,1)}"),
        ("tpu-7x", "int4", (9,), "s4[9]{0:T(1024)(128)(8,1)E(4)}"),
    ],
)
def test_a_tpu_layout_is_xlas_whole_text(device, dtype, shape, layout):
    found = gw.device_shape(shape, dtype, device)
    assert (found.layout, found.basis, found.device) == (layout, "rule", device)
    assert "estimate" in found.explain()


@pytest.mark.parametrize(
    ("device", "dtype", "shape", "dims", "axes"),
    [
        ("cpu", "float32", (3, 2), (3, 2), ()),
        ("ascend:NC1HWC0", "float16", (2, 3, 5, 7), (2, 1, 5, 7, 16), (1,)),
        ("ascend:NDC1HWC0", "int8", (2, 33, 4, 5, 7), (2, 4, 2, 5, 7, 32), (1,)),
        ("ascend:FRACTAL_Z", "float16", (20, 17, 3, 3), (18, 2, 16, 16), (0, 1)),
        ("ascend:FRACTAL_NZ", "float16", (5, 32, 17), (5, 2, 2, 16, 16), (2,)),
        ("ascend:FRACTAL_NZ", "float16", (20,), (1, 2, 16, 16), (0,)),
        ("ascend:NHWC", "float16", (2, 3, 5, 7), (2, 5, 7, 3), ()),
        ("tensorrt:LINEAR", "float32", (2, 3), (2, 3), ()),
        ("tensorrt:CHW4", "int8", (2, 6, 5, 7), (2, 2, 5, 7, 4), (1,)),
        ("tensorrt:CHW32", "int8", (33, 5, 7), (2, 5, 7, 32), (0,)),
        ("tensorrt:HWC8", "float16", (2, 3, 5, 7), (2, 5, 7, 8), (1,)),
        ("tensorrt:HWC", "float32", (2, 3, 5, 7), (2, 5, 7, 3), ()),
        ("tensorrt:CDHW32", "float16", (2, 3, 4, 5, 7), (2, 1, 4, 5, 7, 32), (1,)),
        ("tensorrt:DHWC8", "float16", (2, 3, 4, 5, 7), (2, 4, 5, 7, 8), (1,)),
        ("tensorrt:DLA_LINEAR", "float16", (2, 3, 5, 7), (2, 3, 5, 32), (3,)),
        ("tensorrt:DLA_HWC4", "float16", (2, 3, 5, 7), (2, 5, 8, 4), (1, 3)),
        ("onednn:nChw8c", "float32", (2, 17, 5, 4), (2, 3, 5, 4, 8), (1,)),
        ("onednn:OIhw4i16o4i", "int8", (20, 3, 3, 3), (2, 1, 3, 3, 4, 16, 4), (0, 1)),
        ("onednn:aBcd16b", "float32", (2, 16, 5, 4), (2, 1, 5, 4, 16), ()),
        ("onednn:hwio", "float32", (8, 3, 5, 4), (5, 4, 3, 8), ()),
        ("torch:channels_last", "float32", (2, 3, 4, 5), (2, 4, 5, 3), ()),
    ],
)
def test_each_format_gives_its_dims_and_padded_axes(device, dtype, shape, dims, axes):
    found = gw.device_shape(shape, dtype, device)
    assert (found.device_dims, found.padded_axes) == (dims, axes)
    assert (found.wasted_bytes > 0) == bool(axes)
    assert np.prod([block.expansion for block in found.blocks]) == pytest.approx(found.expansion)


def test_options_reach_the_rule():
    found = gw.device_shape((2, 5, 7, 9), np.float32, "ascend:NC1HWC0", origin_format="NHWC", c0=8)
    assert (found.device_dims, found.padded_axes) == ((2, 2, 5, 7, 8), (3,))
    depthwise = gw.device_shape((32, 1, 3, 3), "float16", "ascend:FRACTAL_Z", groups=32)
    assert depthwise.device_dims == (18, 1, 16, 16)
    with pytest.raises(TypeError, match="groups"):
        gw.device_shape((2, 2), "float32", "tpu-v4", groups=2)


def test_onednn_strides_are_those_of_its_documentation():
    assert gw.device_shape((2, 17, 5, 4), "float32", "onednn:nChw8c").strides == (480, 160, 32, 8)


def test_the_suggested_size_goes_through_the_rule():
    assert "With size 4 on axis 0" in gw.device_shape((5, 128), "float32", "tpu-v5e").explain()
    # At 32 the compiler would pad axis 2 instead.
    assert "With size 128 on" in gw.device_shape((2, 4, 33, 33), "float32", "tpu-v5e").explain()


@pytest.mark.parametrize("device", registry.device_names())
@pytest.mark.parametrize("size", [None, "batch", -1])
def test_an_unknown_size_gives_unknown_bytes(device, size):
    deep = any(mark in device for mark in ("DHW", "3d"))
    found = gw.device_shape((size, 3, 4, 5, 6)[: 5 if deep else 4], "float16", device)
    assert (found.bytes, found.device_bytes, found.wasted_bytes) == (None, None, None)
    assert "unknown" in found.explain()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2,), "float32", "tpu-v5"), "Did you mean 'tpu-v5"),
        (((2,), "float32", "onednn:nchw8c"), "not a oneDNN format tag"),
        (((2,), "flot32", "cpu"), "not a dtype"),
        (((2,), "float32", "tensorrt:CHW4"), "rank of at least 3"),
        (((2,), "float32", "torch:channels_last"), "rank 4"),
        (((2,), "float32"), "no device"),
        (((2.5,), "float32", "cpu"), "not a shape"),
        ((np.ones(2), "float32", "cpu"), "its own dtype"),
    ],
)
def test_bad_arguments_say_what_to_do(arguments, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gw.device_shape(*arguments)


def test_a_registered_rule_serves_shapes_and_graphs(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    gw.register_device("npu", lambda shape, dtype, to=64: (*shape[:-1], -(-shape[-1] // to) * to))
    gw.register_device("text", lambda shape, dtype: "f32[3,5]{1,0:T(2,2)}")
    gw.register_device("broken", lambda shape, dtype: 7)
    found = gw.device_shape((3, 5), "float32", "npu", to=8)
    assert (found.device_dims, found.wasted_bytes, found.padded_axes) == ((3, 8), 36, (1,))
    assert gw.device_shape((3, 5), "float32", "text").device_bytes == 96
    builder = gw.GraphBuilder("g")
    builder.add("a", "Op", outputs=[("float32", (3, 5)), ("float32", ("n", 5))])
    assert builder.build().device_shapes("npu")["device_bytes"].fillna(-1).tolist() == [768, -1]
    with pytest.raises(gw.InvalidArgumentError, match="returned 7"):
        gw.device_shape((3,), "float32", "broken")
    with pytest.raises(gw.InvalidArgumentError, match="built-in"):
        gw.register_device("cpu", print)


def test_a_numpy_array_reports_where_it_is_or_would_be():
    array = np.zeros((3, 5), np.float32)
    assert gw.device_shape(array).device_dims == (3, 5)
    turned = gw.device_shape(array.T)
    assert (turned.device_dims, turned.strides, turned.basis) == ((3, 5), (1, 5), "runtime")
    assert gw.device_shape(array[:, ::2]).layout == "strided"
    expected = gw.device_shape((3, 5), "float32", "tpu-v4")
    assert gw.device_shape(array, "tpu-v4") == gw.device_shape(array, device="tpu-v4") == expected


def test_channels_last_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(2, 3, 4, 5, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
    live, ruled = gw.device_shape(tensor), gw.device_shape(tensor, "torch:channels_last")
    assert live.strides == ruled.strides == tensor.stride()
    assert (live.device, live.layout, live.device_dims) == ("cpu", "channels_last", (2, 4, 5, 3))
    assert live.device_bytes == tensor.untyped_storage().nbytes()


def test_c0_is_any_size_given_by_name_or_as_a_numpy_integer():
    named = gw.device_shape((3, 70), "float16", "ascend:FRACTAL_NZ_C0_64")
    given = gw.device_shape((3, 70), "float16", "ascend:FRACTAL_NZ", c0=np.int64(64))
    assert named.device_dims == given.device_dims == (2, 1, 16, 64)
    assert (given.dim(i=3), given.device_bytes) == (64, 4096)
