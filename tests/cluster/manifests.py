"""Renders k8s/, and works out what a container would be given."""

import re
import shutil
import subprocess
from functools import cache

import pytest
import yaml

from tests.commands.helpers import ROOT


@cache
def render(overlay):
    if not shutil.which("kustomize"):
        pytest.skip("needs kustomize")
    text = subprocess.check_output(["kustomize", "build", ROOT / "k8s/overlays" / overlay])
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(text)}


def of_kind(resources, kind):
    return {name: found for (its_kind, name), found in resources.items() if its_kind == kind}


def ray_pods(cluster_spec):
    """The head's comes first."""
    groups = [cluster_spec["headGroupSpec"], *cluster_spec["workerGroupSpecs"]]
    return [group["template"]["spec"] for group in groups]


def nightly_pod(resources):
    return resources["CronJob", "nightly"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def environment(resources, container, secrets):
    """`secrets` stands in for the Secrets that the user creates: name -> key -> value."""
    values = {}
    for source in container.get("envFrom", []):
        if "secretRef" in source:
            values |= secrets[source["secretRef"]["name"]]
        else:
            values |= resources["ConfigMap", source["configMapRef"]["name"]]["data"]
    for variable in container.get("env", []):
        secret = variable.get("valueFrom", {}).get("secretKeyRef")
        value = secrets[secret["name"]][secret["key"]] if secret else variable["value"]
        values[variable["name"]] = value
    return values


def command_line(container, values):
    words = [*container["command"], *container["args"]]
    return [re.sub(r"\$\((\w+)\)", lambda match: values[match[1]], word) for word in words]
