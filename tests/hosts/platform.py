"""Starts the pods of the `cpu` overlay, each on a host of its own, beside S3 and PostgreSQL."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
from contextlib import suppress

import boto3
import requests
from botocore.exceptions import BotoCoreError, ClientError

from tests.cluster.manifests import command_line, environment, ray_pods, render
from tests.conftest import wait_until
from tests.hosts.network import ADDRESSES, BRIDGE

HEAD = "ray-head-svc"
SECRETS = {
    "s3": {"AWS_ACCESS_KEY_ID": "tta4sr", "AWS_SECRET_ACCESS_KEY": secrets.token_hex()},
    "recommender": {
        "AWS_ACCESS_KEY_ID": "reader",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(),
        "TTA4SR_TOKEN": secrets.token_hex(),
    },
    "postgres": {"password": secrets.token_hex()},
    "ray": {"auth_token": secrets.token_hex()},
}
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": SECRETS["ray"]["auth_token"]}  # from KubeRay
# What a user would change in the overlay, and what keeps the libraries from looking for a cloud.
OURS = {
    "AWS_ENDPOINT_URL": "http://s3:8333",
    "TTA4SR_CPUS": "2",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_worker_niceness": "0",
}
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
SECONDS_TO_START = 600


def answers(url, server):
    assert server.poll() is None, f"the server of {url} ended"
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=60).ok


class Platform:
    """Nothing here stops a process: they all end with the namespace."""

    def __init__(self, network):
        self.network, self.resources = network, render("cpu")
        storage = self.resources["ConfigMap", "storage"]["data"]
        self.home = storage["TTA4SR_HOME"]
        self.bucket, self.prefix = self.home.removeprefix("s3://").split("/", 1)
        os.environ.update(OURS | SECRETS["s3"], AWS_DEFAULT_REGION=storage["AWS_DEFAULT_REGION"])
        self.s3 = boto3.client("s3")

    def start(self):
        self.start_s3()
        self.start_postgres()
        self.start_ray(HEAD, "--head --num-cpus=0 --dashboard-host=0.0.0.0")
        self.serve("mlflow")
        wait_until(self.live_nodes, SECONDS_TO_START)
        self.start_worker()
        wait_until(lambda: self.live_nodes() == 2, SECONDS_TO_START)

    def start_outside(self, name, command):
        with self.network.output(name).open("a") as output:
            return subprocess.Popen(command, stdout=output, stderr=output, cwd=self.network.folder)

    def start_s3(self):
        def identity(name, *actions):
            key, secret, *_ = SECRETS[name].values()
            credentials = [{"accessKey": key, "secretKey": secret}]
            return {"name": key, "credentials": credentials, "actions": ["Read", "List", *actions]}

        identities = {"identities": [identity("s3", "Admin", "Write"), identity("recommender")]}
        (self.network.folder / "s3.json").write_text(json.dumps(identities))
        (self.network.folder / "s3").mkdir()
        flags = f"-dir=s3 -ip={BRIDGE} -s3 -s3.config=s3.json -master.telemetry=false"
        self.start_outside("s3", ["weed", "server", *flags.split(), "-master.volumeSizeLimitMB=64"])

        def has_bucket():
            with suppress(BotoCoreError, ClientError):
                return self.s3.create_bucket(Bucket=self.bucket)

        wait_until(has_bucket)

    def start_postgres(self):
        (data := self.network.folder / "postgres").mkdir()
        shutil.chown(data, 65534)
        (password := self.network.folder / "password").write_text(SECRETS["postgres"]["password"])
        first = [
            "initdb",
            data,
            "--username=mlflow",
            f"--pwfile={password}",
            "--auth=scram-sha-256",
        ]
        assert self.start_outside("postgres", [*NOBODY, *first]).wait() == 0
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write("host mlflow mlflow samenet scram-sha-256\n")
        create = [*NOBODY, "postgres", "--single", "-D", data, "postgres"]
        subprocess.run(create, input=b"CREATE DATABASE mlflow", capture_output=True, check=True)
        self.start_outside("postgres", [*NOBODY, "postgres", "-D", data, "-h", BRIDGE, "-k", ""])

    def run(self, host, container):
        values = environment(self.resources, container, SECRETS)
        return self.network.start(host, command_line(container, values), values | OURS)

    def serve(self, name):
        """Start a Deployment's container, and wait for its probes."""
        (container,) = self.resources["Deployment", name]["spec"]["template"]["spec"]["containers"]
        server, port = self.run(name, container), container["ports"][0]["containerPort"]
        for probe in "startupProbe", "readinessProbe", "livenessProbe":
            url = f"http://{ADDRESSES[name]}:{port}{container[probe]['httpGet']['path']}"
            wait_until(lambda: answers(url, server), SECONDS_TO_START)  # noqa: B023
        return f"http://{name}:{port}"

    def start_ray(self, host, flags):
        (container,) = ray_pods(self.resources["RayCluster", "ray"]["spec"])[host != HEAD][
            "containers"
        ]
        line = f"ray start --block {flags} --node-ip-address={ADDRESSES[host]}"
        values = environment(self.resources, container, SECRETS) | OURS | TOKEN
        return self.network.start(host, [*line.split(), "--object-store-memory=200000000"], values)

    def start_worker(self):
        self.worker = self.start_ray("worker", f"--address={HEAD}:6379 --num-cpus=2")

    def live_nodes(self):
        headers = {"Authorization": f"Bearer {TOKEN['RAY_AUTH_TOKEN']}"}
        with suppress(requests.RequestException):
            nodes = requests.get(f"http://{HEAD}:8265/api/v0/nodes", headers=headers, timeout=60)
            return sum(
                node["state"] == "ALIVE" for node in nodes.json()["data"]["result"]["result"]
            )

    def submit(self, name, more=""):
        """A RayJob's entry point, as KubeRay submits it."""
        entry = shlex.split(f"{self.resources['RayJob', name]['spec']['entrypoint']} {more}")
        command = ["ray", "job", "submit", f"--address=http://{HEAD}:8265", "--", *entry]
        return self.network.start("client", command, TOKEN)

    def keys(self, folder):
        found = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=f"{self.prefix}/{folder}")
        return [entry["Key"] for entry in found.get("Contents", []) if entry["Key"][-1] != "/"]
