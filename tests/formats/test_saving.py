from pathlib import Path

import numpy as np
import onnx
import pytest

import graphwidget as gw
from graphwidget.formats.onnx import storing
from tests.formats.onnx import models
from tests.rewrite.checks import assert_same_outputs

FEEDS = {"x": np.ones((2, 64), np.float32)}


def files(folder):
    return sorted(file.name for file in folder.iterdir())


def edited(graph):
    editor = graph.edit()
    editor.replace_uses("one/Relu", editor.add_node("one/again", "Relu", ["one/Relu"]))
    return editor.finish()


@pytest.mark.parametrize(
    "make",
    [models.two_layers, models.branches, models.loop, models.functions, gw.examples.transformer],
)
def test_all_that_is_untouched_survives(tmp_path, make):
    model = onnx.shape_inference.infer_shapes(make())
    model.doc_string = model.graph.doc_string = model.graph.node[0].doc_string = "notes"
    model.metadata_props.add(key="licence", value="MIT")
    model.graph.node[0].metadata_props.add(key="colour", value="red")
    onnx.save(model, tmp_path / "m.onnx")
    graph = gw.load(tmp_path / "m.onnx")
    for same in (
        graph,
        graph.edit().finish(),
        graph.infer_scopes().edit().finish().edit().finish(),
    ):
        same.save(tmp_path / "copy.onnx", overwrite=True)
        assert onnx.load(tmp_path / "copy.onnx") == model


def test_an_existing_file_is_replaced_only_on_request_even_the_source(tmp_path):
    onnx.save(models.two_layers(), tmp_path / "saved.onnx")
    graph = edited(gw.load(tmp_path / "saved.onnx"))
    with pytest.raises(FileExistsError):
        graph.save(tmp_path / "saved.onnx")
    assert_same_outputs(graph, models.two_layers(), tmp_path, FEEDS)


def test_an_interrupted_save_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    graph = gw.load(models.save_external(models.two_layers(), tmp_path / "in" / "m.onnx"))
    (tmp_path / "old.onnx").write_bytes(b"old")
    replace = Path.replace

    def interrupted(path, target):
        if target.name == "old.onnx":
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        graph.save(tmp_path / "old.onnx", overwrite=True)
    assert (files(tmp_path), (tmp_path / "old.onnx").read_bytes()) == (["in", "old.onnx"], b"old")


def test_one_edit_of_a_huge_model_keeps_its_external_references(tmp_path):
    source = models.three_gigabytes(tmp_path)
    edited(gw.load(source)).save(tmp_path / "edited.onnx")
    assert files(tmp_path) == ["big.onnx", "edited.onnx", "weights.bin"]
    before, after = (
        onnx.load(p, load_external_data=False) for p in (source, tmp_path / "edited.onnx")
    )
    assert after.graph.initializer == before.graph.initializer
    onnx.checker.check_model(tmp_path / "edited.onnx")


def test_saving_to_another_folder_writes_the_data_alongside(tmp_path):
    source = models.save_external(models.two_layers(), tmp_path / "in" / "m.onnx")
    graph = edited(gw.load(source))
    for _ in range(2):
        assert_same_outputs(graph, models.two_layers(), tmp_path, FEEDS)
    assert files(tmp_path) == ["in", "saved.onnx", "saved.onnx.data"]
    reloaded = gw.load(tmp_path / "saved.onnx")
    np.testing.assert_array_equal(reloaded.value("two/weight"), graph.value("two/weight"))


def test_a_data_file_that_another_model_may_use_is_not_replaced(tmp_path):
    graph = gw.load(models.save_external(models.two_layers(), tmp_path / "in" / "m.onnx"))
    (tmp_path / "saved.onnx.data").write_bytes(b"someone's")
    assert_same_outputs(graph, models.two_layers(), tmp_path, FEEDS)
    assert (tmp_path / "saved.onnx.data").read_bytes() == b"someone's"


def test_weights_too_large_for_one_message_become_external(tmp_path, monkeypatch):
    monkeypatch.setattr(storing, "MAX_INLINE_BYTES", 20_000)
    graph = gw.load(models.two_layers().SerializeToString())
    assert_same_outputs(graph, models.two_layers(), tmp_path, FEEDS)
    assert (tmp_path / "saved.onnx").stat().st_size < 1000


@pytest.mark.parametrize(
    ("op", "attrs"), [("Gelu", {}), ("Relu", {"alpha": 1.0}), ("Elu", {"alpha": "x"})]
)
def test_a_node_that_onnx_would_reject_is_not_written(tmp_path, op, attrs):
    editor = gw.load(models.block()).edit()
    editor.add_node("new", op, ["x"], attrs=attrs)
    with pytest.raises(gw.InvalidArgumentError, match=r"Gelu|alpha"):
        editor.finish().save(tmp_path / "m.onnx")
    assert files(tmp_path) == []


def test_other_sources_are_told_what_can_be_written(tmp_path):
    builder = gw.GraphBuilder()
    builder.add("a", "Const")
    with pytest.raises(gw.InvalidArgumentError, match=r"ONNX.*GraphDef"):
        builder.build().save(tmp_path / "m.onnx")
