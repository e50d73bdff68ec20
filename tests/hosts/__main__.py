"""Runs the manifests' jobs on a Ray head and a worker that share no files, and cuts their link.

    python -m tests.hosts [--image FOLDER]

It needs root. Everything runs inside new namespaces, with no route out, and ends with them.
`--image` takes the hosts' files and user from a folder that `tests.hosts.image` made.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

PROGRAMS = "bwrap", "initdb", "ip", "kustomize", "setpriv", "unshare", "weed"
ALONE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=lambda given: Path(given).resolve())
    root = parser.parse_args().image
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"not on PATH: {', '.join(missing)}; see docs/kubernetes.md")
    if os.getpid() != 1 or "TTA4SR_INSIDE" not in os.environ:
        variables = {"PATH": os.environ["PATH"], "TTA4SR_INSIDE": "1"}
        variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "OMP_NUM_THREADS": "1"}
        os.execvpe(ALONE[0], [*ALONE, *sys.orig_argv], variables)

    from tests.hosts.network import Network
    from tests.hosts.platform import Platform
    from tests.hosts.scenario import check_everything, say

    (folder := Path(tempfile.mkdtemp(prefix="tta4sr-hosts-"))).chmod(0o755)
    say(f"Each host's output is in {folder}")
    (network := Network(folder, root)).create()
    (platform := Platform(network)).start()
    say("The hosts are up")
    check_everything(platform)


main()
