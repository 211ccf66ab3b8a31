import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphwidget as gw
from tests.formats.onnx import models

EXPECTED = numpy_helper.to_array(models.two_layers().graph.initializer[1])


def test_inline_weights_are_left_in_the_file_even_inside_bodies(tmp_path):
    model, array = models.branches(), np.arange(1 << 20, dtype=np.float32)
    branch = model.graph.node[1].attribute[0].g
    branch.node.append(
        helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(array))
    )
    branch.initializer.append(
        helper.make_tensor("listed", onnx.TensorProto.FLOAT, [1 << 20], array)
    )
    onnx.save(model, tmp_path / "m.onnx")
    graph = gw.load(tmp_path / "m.onnx")
    assert graph.columns.details.model.ByteSize() < 2000
    np.testing.assert_array_equal(graph.value("k"), array)
    np.testing.assert_array_equal(graph.value("listed"), array)


@pytest.mark.parametrize("change", ["rewrite", "delete"])
def test_a_value_is_refused_once_the_file_has_changed(tmp_path, change):
    path = tmp_path / "m.onnx"
    onnx.save(models.two_layers(), path)
    graph = gw.load(path)
    np.testing.assert_array_equal(graph.value("two/weight"), EXPECTED)
    onnx.save(models.two_layers(65), path) if change == "rewrite" else path.unlink()
    with pytest.raises(gw.ValueNotKeptError, match="changed"):
        graph.value("two/weight")


def test_external_data_is_read_on_demand_and_must_not_change(tmp_path):
    graph = gw.load(models.save_external(models.two_layers(), tmp_path / "m.onnx"))
    np.testing.assert_array_equal(graph.value("two/weight"), EXPECTED)
    (tmp_path / "weights.bin").write_bytes(b"other")
    with pytest.raises(gw.ValueNotKeptError, match="changed"):
        graph.value("two/weight")


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_model_opens_with_shapes_whatever_became_of_its_data(tmp_path, damage):
    path, data = (
        models.save_external(models.two_layers(), tmp_path / "m.onnx"),
        tmp_path / "weights.bin",
    )
    data.unlink() if damage == "missing" else data.write_bytes(bytes(100))
    graph = gw.load(path)
    assert graph.get_tensor_properties("one/Relu").shape == ("N", 64)
    with pytest.raises(gw.ValueNotKeptError, match=damage):
        graph.value("two/weight")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_data_outside_the_models_folder_is_not_read(tmp_path, way):
    path = models.save_external(models.two_layers(), tmp_path / "model" / "m.onnx")
    outside = (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (path.parent / "link.bin").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    model.graph.initializer[1].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    graph = gw.load(path)
    with pytest.raises(gw.ValueNotKeptError, match="outside"):
        graph.value("two/weight")
    with pytest.raises(gw.ValueNotKeptError):
        graph.save(tmp_path / "copy.onnx")


def test_a_download_cache_of_links_is_read(tmp_path):
    blobs = models.save_external(models.two_layers(), tmp_path / "blobs" / "m.onnx").parent
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(blobs / name)
    graph = gw.load(tmp_path / "snapshot" / "m.onnx")
    np.testing.assert_array_equal(graph.value("two/weight"), EXPECTED)


def test_bytes_have_no_folder_for_external_data(tmp_path):
    data = models.save_external(models.two_layers(), tmp_path / "m.onnx").read_bytes()
    with pytest.raises(gw.ValueNotKeptError, match="from its path"):
        gw.load(data).value("two/weight")


def test_a_single_file_over_two_gigabytes_opens(tmp_path):
    def header(number, size):
        digits = [size >> shift & 0x7F | 0x80 for shift in range(0, 35, 7)]
        return bytes([number << 3 | 2, *digits, 0])

    model, size = models.two_layers(), 3 << 30
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    table = onnx.TensorProto(name="table", data_type=1, dims=[size // 4]).SerializeToString()
    table += header(9, size)
    table = header(5, len(table) + size) + table
    with (tmp_path / "big.onnx").open("wb") as file:
        file.write(model.SerializeToString() + header(7, len(table) + size + len(graph)) + table)
        file.seek(size, 1)
        file.write(graph)
    tracemalloc.start()
    loaded = gw.load(tmp_path / "big.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 28
    assert loaded.tensors.at["table:0", "bytes"] == size
    np.testing.assert_array_equal(loaded.value("two/weight"), EXPECTED)
