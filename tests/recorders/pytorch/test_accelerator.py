"""Runs the recorder's and the diagnosis's suites again, on a simulated accelerator."""

import shutil
import subprocess
import sys

import pytest

pytest.importorskip("torch")

from tests.conftest import ROOT

SUITES = [
    "tests/recorders/pytorch/device_checks.py",
    *(
        f"tests/recorders/pytorch/test_{name}.py"
        for name in ("naming", "writes", "training", "statistics", "failures", "template")
    ),
    "tests/recorders/pytorch/test_guarded_numbers.py",
    "tests/analysis/nans/test_pytorch_suite.py",
]
LEFT_OUT = [
    # These would add time and nothing else.
    "without_graphwidget",
    "statistics_alone",
    "among_threads",
    "(every_dtype and (5000 or 100))",
    # The device has no sparse, lazily negated or unaligned tensors, no LSTM and no scatter.
    *("sparse", "lazily", "conjugate", "unaligned", "LSTM", "data_parallel"),
    # Its `empty` cannot be told to hand out NaN.
    *("uninitialised", "stale"),
    # These write through NumPy, or expect the CPU's name, its optimizer's ops or no device mode.
    *("written_between_steps", "through_numpy", "know_their_device", "names_the_op_that_left"),
    *("with_a_closure", "lets_the_exception_through"),
]


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="the device needs Linux and g++"
)
def test_the_suites_pass_on_a_simulated_accelerator():
    plugin = "tests.recorders.pytorch.simulated_device.plugin"
    chosen = f"not ({' or '.join(LEFT_OUT)})"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", plugin, "-k", chosen]
    done = subprocess.run(
        [*command, *SUITES], cwd=ROOT, capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
