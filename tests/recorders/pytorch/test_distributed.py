import json
import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import graphwidget as gw
from tests.conftest import ROOT


@pytest.mark.skipif(not torch.distributed.is_available(), reason="PyTorch was built without it")
def test_two_gloo_processes_write_one_run(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.recorders.pytorch.distributed_worker"]
    workers = [
        subprocess.Popen([*command, str(rank), str(tmp_path)], cwd=ROOT, env=environment)
        for rank in (0, 1)
    ]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()

    run = gw.load_run(tmp_path / "run")
    assert run.process_ranks == (0, 1)
    inputs = run.history("x")
    assert list(inputs["max"]) == list(inputs["process_rank"] + 1)
    assert len(inputs) == 6
    for rank in (0, 1):
        seen, part = json.loads((tmp_path / f"{rank}.json").read_text()), run.for_rank(rank)
        assert seen["calls"] == 3
        kept = [part.value("gradients/head/weight", step).tolist() for step in range(3)]
        assert kept == seen["gradients"]
        upstream = part.graph.upstream("gradients/head/weight")
        assert "allreduce_" in set(upstream["op"])
        assert "layers.0/up/addmm" in upstream.index
        assert "not_recorded" not in set(
            part.stats().loc[upstream.query("op == 'allreduce_'").index + ":0", "status"]
        )
