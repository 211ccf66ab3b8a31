import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
if not torch.distributed.is_available() or sys.platform != "linux":
    pytest.skip("needs torch.distributed and fork", allow_module_level=True)

import graphwidget as gw
from tests.conftest import ROOT
from tests.recorders.pytorch.distributed_worker import JOBS, SHARDED_FAULTS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "tests.recorders.pytorch.distributed_worker", str(folder)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=ROOT, env=environment, timeout=300, check=True)
    return folder


def seen_by_ranks(folder, *job):
    name = "-".join(map(str, job))
    return [json.loads((folder / f"{name}.{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize(("wrapper", "fault", "every"), JOBS)
def test_a_hit_on_one_rank_stops_all_at_the_same_step(folder, wrapper, fault, every):
    first, second = seen_by_ranks(folder, wrapper, fault, every)
    assert first["step"] == second["step"] == (4 if fault == "none" else 2)
    assert math.isfinite(first["sum"])
    assert first["sum"] == second["sum"] == seen_by_ranks(folder, wrapper, fault, 1)[0]["sum"]
    why = gw.load_run(folder / f"{wrapper}-{fault}-{every}").why()
    if fault == "none":
        assert why.checked and not why.found
    else:
        assert (why.step, why.process_rank, why.cause) == (2, 1, "input")
        assert first["why"].startswith("Step 2: ") and second["why"].startswith("Step 2: ")


def test_ranks_withhold_a_checkpoint_together(folder):
    assert seen_by_ranks(folder, "gate") == [[True, False]] * 2


def test_two_processes_write_one_run(folder):
    run = gw.load_run(folder / "ddp")
    assert run.process_ranks == (0, 1)
    inputs = run.history("x")
    assert list(inputs["max"]) == list(inputs["process_rank"] + 1)
    assert len(inputs) == 6
    for rank, seen in enumerate(seen_by_ranks(folder, "ddp")):
        part = run.for_rank(rank)
        assert seen["calls"] == 3
        kept = [part.value("gradients/head/weight", step).tolist() for step in range(3)]
        assert kept == seen["gradients"]
        upstream = part.graph.upstream("gradients/head/weight")
        assert "layers.0/up/addmm" in upstream.index
        reduced = upstream.query("op == 'allreduce_'").index + ":0"
        assert len(reduced) and "not_recorded" not in set(part.stats().loc[reduced, "status"])


def test_a_collective_is_measured_once_it_has_finished(folder):
    assert list(gw.load_run(folder / "late").history("allreduce_")["mean"]) == [3, 3]


@pytest.mark.parametrize("way", ["fsdp", "tp"])
@pytest.mark.parametrize("every", [1, 2])
def test_sharded_weights_and_gradients_have_their_names_and_whole_statistics(folder, way, every):
    run, (seen, _) = gw.load_run(folder / f"{way}-{every}"), seen_by_ranks(folder, way)
    assert seen[f"trained {every}"] == seen["trained None"]
    assert run.why().checked and not run.why().found
    for name, values in (seen["weights"] | seen["gradients"]).items():
        rows, values = run.history(name, steps=[2]), np.array(values)
        assert list(rows["process_rank"]) == [0, 1], name
        expected = [values.min(), values.max(), values.mean(), values.std()]
        np.testing.assert_allclose(rows[["min", "max", "mean", "std"]], [expected] * 2, 1e-4, 1e-7)
    assert run.graph.nodes.loc["0/up/weight", "shape"] == (6, 5)


@pytest.mark.parametrize(("way", "phase", "every"), SHARDED_FAULTS)
def test_a_nan_is_followed_through_collectives_to_its_op_and_rank(folder, way, phase, every):
    assert seen_by_ranks(folder, way, phase, every) == [{"step": 2, "finite": True}] * 2
    why = gw.load_run(folder / f"{way}-{phase}-{every}").why()
    assert (why.step, why.process_rank, why.phase) == (2, 1, phase)
    assert (why.forward_node or why.node) == "1/sqrt"


def test_fsdp_with_mixed_precision_and_accumulation_trains_as_if_unwatched(folder):
    for seen in seen_by_ranks(folder, "mixed"):
        assert seen["1 True"] == seen["100 True"] == seen["None True"]
        assert seen["100 False"] == seen["None False"]
