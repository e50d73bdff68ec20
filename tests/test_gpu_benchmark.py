"""`python -m benchmarks.gpu`, with the CPU as its device."""

import json
import subprocess
import sys

from tests.commands.helpers import ROOT
from tta4sr.backbones import BACKBONES

# tests/inference/test_devices.py runs the real checks.
PROGRAM = """
import sys
absent = "ray mlflow polars numba scipy pytest hypothesis pydantic yaml rich psutil"
sys.modules.update(dict.fromkeys(absent.split()))
from benchmarks import gpu
gpu.device_checks.ALL = {"broken": lambda device: 1 / 0, "sound": lambda device: None}
gpu.main()
"""


def test_it_needs_only_the_core_libraries_and_goes_on_after_a_failed_check(tmp_path):
    flags = "--device=cpu", "--users=4", "--items=50", f"--out={tmp_path}/new/gpu.json"
    command = [sys.executable, "-c", PROGRAM, *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "1 step(s) failed: broken" in done.stderr, done.stderr
    results = json.loads((tmp_path / "new/gpu.json").read_text())
    assert results["finished"] and results["checks"]["sound"]["passed"]
    assert "ZeroDivisionError" in results["checks"]["broken"]["error"]
    assert all("speed_up" in results["benchmarks"][f"tmask_r-{name}"] for name in BACKBONES)
    assert all("seconds" in figures for figures in results["benchmarks"].values())
