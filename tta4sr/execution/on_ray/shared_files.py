"""Puts a job's inputs where its workers can read them, and checks that they can.

A job is a dataclass, and need not declare its inputs. They are found by value: any `str` field, of
the job or of a dataclass inside it, that holds the absolute location of a file, a dataset, a model
or key labels. A field that only looks like one has `is_location: False` in its metadata.
"""

import operator
import uuid
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.data import paper
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.errors import InputError
from tta4sr.execution.on_ray.placement import Placement

J = TypeVar("J")

_INPUT_FOLDERS = Dataset.format, ModelCard.format, KeyLabels.format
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
    changes: dict[str, Any] = {}
    for field in fields(job):
        if not field.metadata.get("is_location", True):
            continue
        value = new = getattr(job, field.name)
        if isinstance(value, str) and (value.startswith("/") or storage.is_s3(value)):
            new = _shared_location(value, work, shared)
        elif is_dataclass(value):
            new = _with_shared_inputs(value, work, shared)
        elif isinstance(value, tuple | list) and value and all(map(is_dataclass, value)):
            inner = [_with_shared_inputs(one, work, shared) for one in value]
            new = value if all(map(operator.is_, inner, value)) else type(value)(inner)
        if new is not value:
            changes[field.name] = new
    return replace(job, **changes) if changes else job


def _shared_location(location: str, work: str, shared: SharedFiles) -> str:
    """Where workers will find what is at `location`. If it is an input, `shared` notes it."""
    place = location
    if _is_drivers_own(location, work):
        place = storage.join(work, "inputs", storage.digest(location), storage.name(location))
    if storage.is_file(location):
        if place != location:
            storage.copy(location, place)
        shared.files[place] = None
        return place
    for kind in _INPUT_FOLDERS:
        if _is_of_kind(location, kind):
            if not storage.exists(manifest := storage.join(place, kind.manifest)):
                storage.copy_folder(location, place, kind)
            shared.files[manifest] = storage.sha256(manifest)
            return place
    return location


def _is_of_kind(folder: str, kind: storage.Format) -> bool:
    """A user may keep a dataset.json of their own in a model's folder, even an invalid one."""
    with suppress(InputError):
        return kind.describes(folder)
    return False


def _is_drivers_own(location: str, work: str) -> bool:
    """Whether workers that reach `work` may lack `location`. Never true of a job's outputs.

    They may if it is local and `work` is on S3, or if it alone lies in this machine's cache.
    Otherwise the user is taken to have mounted it on every node.
    """
    if storage.is_s3(location):
        return False
    is_cached, is_work_cached = (Path(x).is_relative_to(paper.cache()) for x in (location, work))
    return storage.is_s3(work) or (is_cached and not is_work_cached)


def _ask_nodes(shared: SharedFiles, kind: str) -> None:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1:
        return
    targets = [
        NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        for node in nodes
        if node["Resources"].get(kind)
    ]
    answers = [_check_on_node.options(scheduling_strategy=one).remote(shared) for one in targets]
    for answer in ray.wait(answers, num_returns=len(answers), timeout=_SECONDS_FOR_AN_ANSWER)[0]:
        with suppress(RayError):  # a node that has just died gets no work
            if error := ray.get(answer):
                raise InputError(error)


@ray.remote(num_cpus=0, max_retries=0)
def _check_on_node(shared: SharedFiles) -> str | None:
    try:
        shared.check()
    except (InputError, OSError) as error:
        return str(error)
    return None
