"""Saves a graph and has the ONNX checker and ONNX Runtime judge the file."""

import numpy as np
import onnx

from tests.formats.onnx.runtime import run
from tests.invariants import check_invariants


def save_and_run(graph, folder, feeds):
    check_invariants(graph)
    path = folder / "saved.onnx"
    graph.save(path, overwrite=True)
    onnx.checker.check_model(path, full_check=True)
    return run(path, feeds)


def assert_same_outputs(graph, model, folder, feeds, atol=0):
    found, expected = save_and_run(graph, folder, feeds), run(model, feeds)
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=atol)
