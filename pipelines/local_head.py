#!/usr/bin/env python3
"""Opens a shell in which `ray job submit` reaches a Ray head of its own, on loopback only.

python pipelines/local_head.py [COMMAND...]

With a command, it runs that in place of the shell. The head ends when either does.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

from tta4sr.data.paper import cache
from tta4sr.execution.on_ray import loopback


def run_beside_head(command: list[str]) -> int:
    # Jobs run in a copy of this folder, with a private HOME. Their results and downloads must last.
    os.environ.setdefault("TTA4SR_HOME", str(Path.cwd()))
    os.environ["TTA4SR_CACHE"] = str(cache())
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("RAY_ADDRESS", None)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:

        def start() -> None:
            head = ray.init("local", include_dashboard=True, log_to_driver=False, _temp_dir=folder)
            os.environ["RAY_API_SERVER_ADDRESS"] = f"http://{head.dashboard_url}"
            os.environ["RAY_ADDRESS"] = address = ray.get_runtime_context().gcs_address
            # As `ray start` does. Without it, a job joins the newest Ray on the machine.
            Path(folder, "ray_current_cluster").write_text(address)

        with loopback.running(start, ray.shutdown):
            print("The head is ready for `ray job submit`. It ends with this shell.", flush=True)
            return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(run_beside_head(sys.argv[1:] or [os.environ.get("SHELL", "sh")]))
