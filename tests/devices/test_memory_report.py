import random

import pytest

import graphwidget as gw

TPU = """RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 33.02G of 16.00G hbm.

Total hbm usage >= 33.02G:
    program          32.50G

Output size 4.0K; shares 0B with arguments.

  Largest program allocations in hbm:

  1. Size: 32.00G
     Operator: op_name="jit(step)/transpose(jvp(grid))/mul" source_file="sim.py" source_line=41
     Shape: s32[8388608,8,4]{2,1,0:T(8,128)}
     Unpadded size: 1.00G
     Extra memory due to padding: 31.00G (32.0x expansion)
     XLA label: %copy.7 = s32[8388608,8,4]{2,1,0:T(8,128)} copy(%fusion.2)
     Allocation type: HLO temp
     ==========================

  2. Size: 64.0K
     Shape: f32[128,6]{1,0}
     Unpadded size: 3.0K
     XLA label: fusion.3 = fusion(a, b), kind=kLoop
     Allocation type: scoped
     ==========================

  3. Size: 2.50M
     XLA label: register allocator spill slots
     Allocation type: scoped
     ==========================
"""
GPU = """Peak buffers:
\tBuffer 1:
\t\tSize: 3.40GiB
\t\tOperator: op_name="jit(f)/jit(main)/attn/exp" source_file="net.py" source_line=9
\t\tXLA Label: fusion
\t\tShape: f32[1200,476,1600]
\t\t==========================

\tBuffer 2:
\t\tSize: 16B
\t\tEntry Parameter Subshape: f32[4]
\t\t==========================
"""


def test_a_tpu_report_becomes_a_table_of_device_shapes():
    table = gw.read_memory_report(TPU)
    graph_columns = gw.GraphBuilder("g").build().device_shapes().columns
    assert set(table.columns) >= set(graph_columns)
    worst = table.loc["copy.7"]
    assert (worst["device_bytes"], worst["wasted_bytes"]) == (32 * 2**30, 31 * 2**30)
    assert (worst["padded_axes"], worst["basis"], worst["op"]) == ((2,), "compiler", "copy")
    assert (worst["location"], worst["scope"]) == ("sim.py:41", "gradients/grid")
    assert (worst["memory_space"], worst["allocation_type"]) == ("hbm", "HLO temp")


def test_a_missing_tile_is_assumed_only_if_it_gives_the_printed_size():
    fitted = gw.read_memory_report(TPU).loc["fusion.3"]
    assert (fitted["device_dims"], fitted["basis"]) == ((128, 128), "rule")
    other = gw.read_memory_report(TPU.replace("64.0K", "96.0K")).loc["fusion.3"]
    assert (other["device_dims"], other["device_bytes"], other["bytes"]) == (None, 98304, 3072)


def test_an_allocation_without_a_shape_keeps_its_size():
    table = gw.read_memory_report(TPU)
    assert table["device_bytes"].iloc[2] == 2.5 * 2**20
    assert table["wasted_bytes"].isna().tolist() == [False, False, True]


def test_a_gpu_report_has_exact_sizes_and_no_padding():
    table = gw.read_memory_report(GPU)
    assert table["device_bytes"].tolist() == [1200 * 476 * 1600 * 4, 16]
    assert table["wasted_bytes"].tolist() == [0, 0]
    assert table["scope"].tolist() == ["attn", None]


def test_log_prefixes_files_exceptions_and_reprs_read_alike(tmp_path):
    logged = "".join(f"12:00:01 E util.cc:76] {line}\r\n" for line in TPU.splitlines())
    path = tmp_path / "my job.log"
    path.write_text(logged, encoding="utf-16", newline="")
    for source in (logged, path, str(path), RuntimeError(TPU), repr(RuntimeError(TPU))):
        assert gw.read_memory_report(source).equals(gw.read_memory_report(TPU))


def test_other_text_is_refused():
    with pytest.raises(gw.FormatError, match="No allocations"):
        gw.read_memory_report("CUDA out of memory. Tried to allocate 2.00 GiB")
    with pytest.raises(FileNotFoundError):
        gw.read_memory_report("missing.log")


def test_mutated_reports_give_a_table_or_a_graph_error():
    rng, lengths = random.Random(0), set()
    for _ in range(150):
        text = list(TPU)
        for _ in range(25):
            text[rng.randrange(len(text))] = rng.choice(["", *'09.,[]{}"\\\n', "9" * 17])
        try:
            lengths.add(len(gw.read_memory_report("".join(text))))
        except gw.GraphError:
            lengths.add(0)
    assert {2, 3} <= lengths
