"""Nothing in a model, a run or a dump makes a reader open a file outside its folder."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphwidget as gw
from fuzz import folders, seeds
from fuzz.uses import use_graph, use_run
from graphwidget.formats.mindspore.schema import mindir_messages

_watchers = []
sys.addaudithook(lambda event, args: event == "open" and _watchers and _watchers[0].append(args[0]))

SPLIT_MODELS = {"onnx": seeds.onnx_with_external_data, "mindir": seeds.mindir_with_external_data}
# The files, and the one to open; "" is a run.
FOLDERS = {
    **{name: (lambda make=make: make()[0], "model") for name, make in SPLIT_MODELS.items()},
    **{
        name: (lambda number=number: seeds.model_folders()[number], ".")
        for number, name in enumerate(["savedmodel", "versions", "events", "summary"])
    },
    "run": (lambda: seeds.runs()[0], ""),
    "dump": (lambda: seeds.mindspore_dumps()[0], ""),
}


def write(data, folder):
    for name, content in folders.unpack(data).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def opened_by_reading(folder, entry):
    _watchers.append(opened := [])
    try:
        with suppress(gw.GraphError):
            use_graph(gw.load(folder / entry), False) if entry else use_run(folder, False)
    finally:
        _watchers.clear()
    return {Path(path).resolve() for path in opened if isinstance(path, str | Path)}


@pytest.mark.parametrize("kind", FOLDERS)
def test_no_link_leads_a_reader_outside(kind, tmp_path):
    if kind in ("savedmodel", "versions", "events"):
        pytest.importorskip("tensorboard")
    make, entry = FOLDERS[kind]
    folder, outside = write(make(), tmp_path.resolve() / "in"), tmp_path.resolve() / "outside"
    read = {path for path in opened_by_reading(folder, entry) if path.is_relative_to(folder)}
    files = {path.suffix or path.name: path for path in sorted(read - {folder / entry})}.values()
    assert files
    above = {parent for path in files for parent in path.parents if folder in parent.parents}
    for path in [*files, *above]:
        path.rename(outside)
        path.symlink_to(outside)
        assert not [p for p in opened_by_reading(folder, entry) if p.is_relative_to(outside)], path
        path.unlink()
        outside.rename(path)


def point_to(path, kind, location):
    if kind == "onnx":
        model = onnx.ModelProto.FromString(path.read_bytes())
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
    else:
        model = mindir_messages()["Model"].FromString(path.read_bytes())
        for tensor in model.graph.parameter:
            tensor.external_data.location = location
    path.write_bytes(model.SerializeToString())


def weights(path):
    graph = gw.load(path)
    return [graph.value(name) for name in graph.nodes.index[graph.nodes["kind"] == "parameter"]]


@pytest.mark.parametrize("kind", SPLIT_MODELS)
@pytest.mark.parametrize(
    "location", ["../data", "..\\data", "a/../../data", "{outside}", "C:data", "loop", "\0", ""]
)
def test_no_stored_path_leads_outside(kind, location, tmp_path):
    folder = write(SPLIT_MODELS[kind]()[0], tmp_path / "in")
    (tmp_path / "data").write_bytes(bytes(1 << 20))
    (folder / "a").mkdir()
    (folder / "loop").symlink_to(folder / "loop")
    point_to(folder / "model", kind, location.format(outside=tmp_path / "data"))
    with pytest.raises(gw.ValueNotKeptError):
        weights(folder / "model")


def as_download_cache(folder, cache):
    snapshot = cache / "snapshots" / "0a1b"
    (cache / "blobs").mkdir(parents=True)
    for number, (name, data) in enumerate(folders.files_in(folder).items()):
        (cache / "blobs" / str(number)).write_bytes(data)
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(cache / "blobs" / str(number))
    return snapshot


@pytest.mark.parametrize("kind", SPLIT_MODELS)
def test_weights_in_a_download_cache_are_read(kind, tmp_path):
    folder = write(SPLIT_MODELS[kind]()[0], tmp_path / "plain")
    cached = weights(as_download_cache(folder, tmp_path / "cache") / "model")
    assert cached
    np.testing.assert_equal(cached, weights(folder / "model"))


def test_a_saved_model_in_a_download_cache_is_read(tmp_path):
    pytest.importorskip("tensorboard")
    folder = write(seeds.model_folders()[0], tmp_path / "plain")
    assert gw.load(as_download_cache(folder, tmp_path / "cache")).format == "savedmodel"
