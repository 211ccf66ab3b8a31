"""The rules against the TPU compiler's own answers and against published figures."""

import csv
import json
import math

import numpy as np
import pytest

import graphwidget as gw


@pytest.fixture(scope="module")
def cases(shared_data):
    published = json.loads((shared_data / "device" / "published_cases.json").read_text())

    def fitting(*groups):
        found = [case for group in groups for case in published[group] if case.get("fits", True)]
        assert found
        return found

    return fitting


def as_xla_prints(size):
    if size < 1024:
        return f"{size}B"
    unit = 0
    while size >= 1024 * 1024:
        size, unit = size // 1024, unit + 1
    return f"{size / 1024:.{2 if unit else 1}f}{'KMGT'[unit]}"


def test_every_layout_of_the_tpu_compiler_is_parsed_and_predicted(shared_data):
    with (shared_data / "device" / "tpu_layouts.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 1400
    for row in rows:
        shape = tuple(int(size) for size in row["shape"].split("x") if size)
        expected = (row["layout"], int(row["device_bytes"]), row["dtype"], shape)
        for found in (
            gw.parse_shape(row["layout"]),
            gw.device_shape(shape, row["dtype"], row["device"]),
        ):
            assert (found.layout, found.device_bytes, found.dtype, found.shape) == expected


def test_sizes_match_out_of_memory_reports(cases):
    for case in cases("tpu_oom_reports"):
        found = gw.parse_shape(case["input"]["shape_text"])
        ours = {
            "size": as_xla_prints(found.device_bytes),
            "unpadded_size": as_xla_prints(found.bytes),
            "extra": as_xla_prints(found.wasted_bytes),
            "expansion": f"{found.expansion:.1f}x",
        }
        assert case["expected"].items() <= ours.items()


def test_sizes_match_buffer_assignments_and_the_xla_documentation(cases):
    for case in cases("tpu_buffer_assignment", "xla_docs_and_tests"):
        found, expected = gw.parse_shape(case["input"]["shape_text"]), case["expected"]
        if "combined_dims" in expected:
            assert [block.size for block in found.blocks] == expected["combined_dims"]
        elif "tiled_dims" in expected:
            steps = [block.step for block in found.blocks]
            counts = [block.padded // block.step for block in found.blocks]
            assert counts + steps == expected["tiled_dims"]
            assert math.prod(found.device_dims) == math.prod(expected["tiled_dims"])
            tile, offset = np.divmod(expected["element"], steps)
            assert (
                np.ravel_multi_index((*tile, *offset), counts + steps) == expected["linear_index"]
            )
        else:
            assert found.device_bytes == expected["bytes"]


def test_ascend_dims_match_its_tests_and_dumps(cases):
    for case in cases("ascend_unit_tests", "ascend_graph_dumps"):
        given = case["input"]
        dtype = {"DT_FLOAT": "float32"}.get(given["dtype"], given["dtype"][3:].lower())
        options = {key: given[key] for key in ("origin_format", "groups")}
        found = gw.device_shape(given["dims"], dtype, f"ascend:{given['format']}", **options)
        dims = [-1 if size is None else size for size in found.device_dims]
        assert dims == case["expected"]["device_dims"], given


def test_onednn_cpu_and_pytorch_cases_match(cases):
    for case in cases("other_published"):
        given, expected = case["input"], case["expected"]
        if "format" in given:
            found = gw.device_shape(
                (1, given["channels"], 1, 1), "f32", "onednn:" + given["format"]
            )
            assert math.prod(found.device_dims) == expected["padded_channels"]
        else:
            found = gw.device_shape(given["dims"], "f32", "cpu")
            assert list(found.device_dims) == expected["device_dims"]
    for case in cases("torch_strides"):
        found = gw.device_shape(case["dims"], case["dtype"], f"torch:{case['memory_format']}")
        assert (list(found.strides), found.device_bytes) == (case["strides"], case["storage_bytes"])
