"""Puts a job's inputs where its workers can read them, and checks that they can."""

import uuid
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tta4sr import storage
from tta4sr.backbones import card
from tta4sr.data import dataset, key_labels, paper
from tta4sr.errors import InputError
from tta4sr.execution.on_ray.placement import Placement

J = TypeVar("J")

# The fields of a job, at any depth, that name what its workers read, with each folder's format.
_INPUTS = {
    "dataset": dataset.FORMAT,
    "model": card.FORMAT,
    "key_labels": key_labels.FORMAT,
    "index_file": None,  # a single file
    "answers_file": None,
}
_SECONDS_FOR_AN_ANSWER = 120


@dataclass(frozen=True)
class SharedFiles:
    """Files that a worker must see as the driver does, the manifests with their SHA-256."""

    files: dict[str, str | None]

    def check(self) -> None:
        """Raise if the calling node cannot see the driver's files."""
        node = f"node {ray.util.get_node_ip_address()}"
        for file, sha256 in self.files.items():
            try:
                is_there = storage.exists(file)
            except OSError as error:
                raise InputError(f"{node} {error}, on every node") from error
            if not is_there:
                remedy = (
                    "give every node the same AWS_ENDPOINT_URL and credentials"
                    if storage.is_s3(file)
                    else "use an s3:// URI, or a path that every node mounts"
                )
                raise InputError(f"{node} cannot see {file}; {remedy}")
            if sha256 and storage.sha256(file) != sha256:
                raise InputError(
                    f"{node} reads another {file} than the driver did; if no run has just "
                    "replaced it, use an s3:// URI, or a path that every node mounts"
                )


def share(job: J, work: str, placement: Placement) -> tuple[J, SharedFiles]:
    """Copy into `work` the inputs that only the driver has, and ask each node if it sees them all.

    Nodes that join later are not asked, so each worker checks the files again as it starts.
    """
    marker = storage.join(work, f"marker-{uuid.uuid4().hex[:8]}")  # shows who can see `work`
    storage.write_bytes(marker, b"")
    shared = SharedFiles({marker: None})
    job = _with_shared_inputs(job, work, shared)
    _ask_nodes(shared, "GPU" if placement.gpus else "CPU")
    return job, shared


def _with_shared_inputs(job: Any, work: str, shared: SharedFiles) -> Any:
    changes = {}
    for field in fields(job):
        value = getattr(job, field.name)
        if field.name in _INPUTS and isinstance(value, str):
            kind = _INPUTS[field.name]
            if _is_drivers_own(value, work):
                copy = storage.join(work, "inputs", storage.digest(value), storage.name(value))
                _copy_once(value, copy, kind)
                value = changes[field.name] = copy
            file = storage.join(value, kind.manifest) if kind else value
            shared.files[file] = storage.sha256(file) if kind else None
        elif is_dataclass(value) and (new := _with_shared_inputs(value, work, shared)) is not value:
            changes[field.name] = new
    return replace(job, **changes) if changes else job


def _is_drivers_own(location: str, work: str) -> bool:
    """Whether a local input has to be copied for the workers.

    It does if the output is on S3, or if it lies in this machine's cache. Otherwise the user is
    taken to have mounted it on every node.
    """
    if storage.is_s3(location):
        return False
    return storage.is_s3(work) or Path(location).is_relative_to(paper.cache())


def _copy_once(source: str, target: str, kind: storage.Format | None) -> None:
    if not kind:
        storage.copy(source, target)
    elif not storage.exists(storage.join(target, kind.manifest)):
        storage.copy_folder(source, target, kind)


def _ask_nodes(shared: SharedFiles, kind: str) -> None:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1:
        return
    answers = [
        _look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(
            shared
        )
        for node in [node["NodeID"] for node in nodes if node["Resources"].get(kind)]
    ]
    for answer in ray.wait(answers, num_returns=len(answers), timeout=_SECONDS_FOR_AN_ANSWER)[0]:
        with suppress(RayError):  # a node that has just died gets no work
            if error := ray.get(answer):
                raise InputError(error)


@ray.remote(num_cpus=0, max_retries=0)
def _look(shared: SharedFiles) -> str | None:
    try:
        shared.check()
    except (InputError, OSError) as error:
        return str(error)
    return None
