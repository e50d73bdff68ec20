"""Hosts on one machine that share a network and no files. Call it inside namespaces of your own."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.commands.helpers import ROOT
from tests.hosts import image

HOSTS = "ray-head-svc", "worker", "mlflow", "recommender", "client"
BRIDGE = "10.77.0.1"  # the outer namespace, in which S3 and PostgreSQL listen
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(HOSTS, 2)}
HOME = "/tmp/home"


def run(line):
    subprocess.run(line.split(), check=True)


@dataclass(frozen=True)
class Network:
    folder: Path  # for the hosts' output
    root: Path | None  # an image's files. Without one, hosts see this machine's programs

    def create(self):
        """There is no route out, and no name server."""
        names = {"127.0.0.1": "localhost", BRIDGE: "s3 postgres"}
        names |= {address: name for name, address in ADDRESSES.items()}
        (self.folder / "hosts").write_text("".join(f"{a} {n}\n" for a, n in names.items()))
        (self.folder / "resolv.conf").touch()
        (self.folder / "bootstrap").write_text("{}")
        for file in "hosts", "resolv.conf":
            run(f"mount --bind {self.folder / file} /etc/{file}")
        run("mount -t tmpfs tmpfs /run")  # where `ip netns` keeps its names
        run("ip link set lo up")
        run("ip link add name switch up type bridge")
        run(f"ip address add {BRIDGE}/24 dev switch")
        for name, address in ADDRESSES.items():
            run(f"ip netns add {name}")
            run(f"ip link add name {name} up master switch type veth peer name eth0 netns {name}")
            run(f"ip -n {name} address add {address}/24 dev eth0")
            run(f"ip -n {name} link set lo up")
            self.set_link(name, "up")

    def set_link(self, name, state):
        run(f"ip -n {name} link set eth0 {state}")

    def start(self, name, command, variables):
        """As a container starts: its programs are read-only, and all that it writes is its own."""
        walls = f"""ip netns exec {name} bwrap --die-with-parent --unshare-pid --unshare-ipc
            --unshare-uts --hostname {name} --ro-bind {self.root or "/"} / --dev /dev --proc /proc
            --ro-bind /sys /sys --perms 1777 --tmpfs /tmp --perms 1777 --tmpfs /dev/shm
            --ro-bind /etc/hosts /etc/hosts --ro-bind /etc/resolv.conf /etc/resolv.conf
            --perms 0777 --dir {HOME}""".split()
        # Without this file, a Ray head asks the cloud metadata addresses where it runs.
        walls += ["--ro-bind", self.folder / "bootstrap", f"{HOME}/ray_bootstrap_config.yaml"]
        if self.root:
            config = image.config(self.root)
            user, group = config["user"].split(":")
            walls += ["--chdir", config["workdir"], "setpriv", "--clear-groups"]
            walls += [f"--reuid={user}", f"--regid={group}"]
            inherited = config["env"]
        else:
            for folder in ROOT, sys.prefix:  # which may lie under /tmp
                walls += ["--ro-bind", folder, folder]
            walls += ["--chdir", ROOT]
            inherited = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
        settings = [f"{key}={value}" for key, value in (inherited | variables).items()]
        with self.output(name).open("a") as output:
            line = [*walls, "env", "-i", f"HOME={HOME}", *settings, *command]
            return subprocess.Popen(line, stdout=output, stderr=output)

    def output(self, name):
        return self.folder / f"{name}.log"
