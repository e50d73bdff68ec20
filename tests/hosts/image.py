"""Makes the files of the Dockerfile's `cpu` image without Docker, by running its steps in a chroot.

    python -m tests.hosts.image FOLDER [--torch WHEEL]

It needs root, debootstrap and bubblewrap. Debian 12 with its own Python 3.11 stands for the base
image. `--torch` installs that wheel first, for a machine that cannot reach PyTorch's index.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.commands.helpers import ROOT

CONFIG = "image.json"  # in the folder: the environment, working folder and user


def config(root):
    return json.loads((root / CONFIG).read_text())


def steps(*stages):
    stage = None
    for line in (ROOT / "k8s/Dockerfile").read_text().splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            stage = rest.split()[-1]
        elif stage in stages and word.isalpha():
            yield word, rest


def copy(source, target):
    """Of the checkout, the ignore file lets through only what it names."""
    lines = (ROOT / "k8s/Dockerfile.dockerignore").read_text().split()
    for name in [line[1:] for line in lines if line[0] == "!"] if source == "." else [source]:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, target)


def build(root, mirror, wheel):
    packages = "--include=python3,python3-venv,ca-certificates,netbase,tzdata"
    bootstrap = ["debootstrap", "--variant=minbase", packages, "bookworm", root, *mirror]
    subprocess.run(bootstrap, check=True)
    state = {"env": {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}, "workdir": "/", "user": "0:0"}

    def run(line):
        """With this machine's way to a package index, which stays out of the image."""
        walls = [
            "bwrap",
            "--bind",
            root,
            "/",
            "--dev",
            "/dev",
            "--proc",
            "/proc",
            "--tmpfs",
            "/tmp",
        ]
        for file in "/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt":
            walls += ["--ro-bind", file, file]
        if wheel:
            walls += ["--ro-bind", wheel, f"/tmp/{wheel.name}"]
        own = {key: os.environ[key] for key in ("PIP_INDEX_URL", "PIP_CERT") if key in os.environ}
        variables = own | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"} | state["env"]
        command = [*walls, "--chdir", state["workdir"], "/bin/sh", "-c", line]
        subprocess.run(command, env=variables, check=True)

    run("python3 -m venv /usr/local")
    if wheel:
        run(f"pip install --no-deps /tmp/{shlex.quote(wheel.name)}")
    for word, rest in steps("base", "cpu"):
        if word == "RUN":
            run(rest)
        elif word == "COPY":
            source, target = rest.split()
            copy(source, root / state["workdir"][1:] / target)
        elif word == "ENV":
            state["env"] |= dict(pair.split("=", 1) for pair in rest.split())
        else:
            state[{"WORKDIR": "workdir", "USER": "user"}[word]] = rest
            (root / state["workdir"][1:]).mkdir(parents=True, exist_ok=True)
    (root / CONFIG).write_text(json.dumps(state))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mirror", nargs=1, default=[], help="of Debian")
    parser.add_argument("--torch", type=Path)
    arguments = parser.parse_args()
    build(arguments.folder.resolve(), arguments.mirror, arguments.torch)
