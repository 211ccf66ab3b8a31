"""Every tutorial runs from top to bottom, and is stored without outputs."""

import importlib.util
import re
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
EXTRAS = (
    "torch",
    "jax",
    "flax",
    "onnxruntime",
    "onnxscript",
    "transformers",
    "tensorboard",
    "tflite",
)
MISSING_EXTRA = re.compile(r"ModuleNotFoundError|MissingDependencyError")
DOWNLOAD = re.compile(r"hf_hub_download|from_pretrained")


def with_marks(path):
    marks = [pytest.mark.real_models] if DOWNLOAD.search(path.read_text(encoding="utf-8")) else []
    return pytest.param(path, id=path.stem, marks=marks)


def test_the_notebook_that_make_lab_opens_needs_no_download():
    (quickstart,) = [path for path in NOTEBOOKS if path.stem == "quickstart"]
    assert not DOWNLOAD.search(quickstart.read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    assert not [
        cell for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")
    ]


@pytest.mark.parametrize("path", [with_marks(path) for path in NOTEBOOKS])
def test_a_notebook_runs(path, tmp_path, request):
    notebook = nbformat.read(path, as_version=4)
    if request.node.get_closest_marker("real_models"):
        request.getfixturevalue("real_onnx")("minilm")  # Skips when the hub is out of reach.
    client = nbclient.NotebookClient(
        notebook, timeout=300, kernel_name="python3", resources={"metadata": {"path": tmp_path}}
    )
    try:
        client.execute()
    except nbclient.exceptions.CellExecutionError as error:
        absent = [name for name in EXTRAS if importlib.util.find_spec(name) is None]
        if MISSING_EXTRA.match(error.ename) and any(name in error.evalue for name in absent):
            pytest.skip(error.evalue)
        raise
    assert any(cell.get("outputs") for cell in notebook.cells)
