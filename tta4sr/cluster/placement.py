"""Decides how many workers there are and what each gets, and waits for an autoscaler's nodes."""

import os
import sys
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

from tta4sr.errors import InputError

if TYPE_CHECKING:
    import torch

_MOST_WORKERS_PER_CPU = 8
_MOST_DEVICES = 100_000
_SECONDS_FOR_A_NEW_NODE = 900  # a machine has to boot, and to pull several GB


@dataclass(frozen=True)
class Placement:
    """`count` workers, each with this share of the cluster."""

    count: int
    cpus: float
    gpus: float
    needs_cuda: bool = False  # the user asked for GPUs, so the CPU is no stand-in

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def device(self) -> "torch.device":
        """Call it in the worker."""
        import torch

        has_cuda = bool(self.gpus) and torch.cuda.is_available()
        if self.needs_cuda and not has_cuda:
            raise InputError(
                f"torch {torch.__version__} on node {ray.util.get_node_ip_address()} cannot use "
                "its GPU; install a CUDA build and its driver there, or set TTA4SR_GPUS=0"
            )
        return torch.device("cuda" if has_cuda else "cpu")


def place(count: int | None = None, most: int | None = None) -> Placement:
    """One worker per GPU where there are GPUs, else per CPU; `most` caps that default.

    More workers than that share the devices, rather than wait for ever for their own. TTA4SR_GPUS
    and TTA4SR_CPUS say how many devices to use, whether or not their nodes are up yet.
    """
    gpus, kind = _setting("TTA4SR_GPUS"), "GPU" if uses_gpus() else "CPU"
    asked = gpus if kind == "GPU" else _setting("TTA4SR_CPUS")
    _wait_for(kind, min(asked, count or most or asked) if asked else 1)
    nodes = _nodes(kind)
    slots = min(_slots(kind), asked or _MOST_DEVICES)
    count = count or max(1, min(slots, most or slots))
    if count > slots * _MOST_WORKERS_PER_CPU:
        raise InputError(f"{count} workers are too many for {slots} {kind}s; ask for up to {slots}")
    sharing = -(-count // slots)
    if kind == "GPU":
        cpus = min(1.0, *(node["CPU"] / node["GPU"] for node in nodes))
        return Placement(count, _floor(cpus / sharing), _floor(1 / sharing), bool(gpus))
    if sharing > 1:
        return Placement(count, _floor(1 / sharing), 0)
    sizes = [int(node["CPU"]) for node in nodes]
    shares = range(1, slots // count + 1)
    return Placement(count, max(n for n in shares if sum(s // n for s in sizes) >= count), 0)


def uses_gpus() -> bool:
    asked = _setting("TTA4SR_GPUS")
    return bool(_nodes("GPU") if asked is None else asked)


def _setting(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and len(text) < 10 and int(text) <= _MOST_DEVICES):
        raise InputError(f"{variable}={text:.40} must be a whole number up to {_MOST_DEVICES:,}")
    return int(text) if text else None


def _nodes(kind: str) -> list[dict[str, float]]:
    """A head that offers no CPU takes no work, whatever else it has."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [node for node in nodes if node.get(kind) and node.get("CPU")]


def _slots(kind: str) -> int:
    return sum(int(node[kind]) for node in _nodes(kind))


def _wait_for(kind: str, wanted: int) -> None:
    if _slots(kind) >= wanted:
        return
    seconds = _setting("TTA4SR_WAIT")
    if seconds is None:
        seconds = _SECONDS_FOR_A_NEW_NODE if is_autoscaler_v2(fetch_from_server=True) else 0
    lower = f", or lower TTA4SR_{kind}S" if _setting(f"TTA4SR_{kind}S") else ""

    def short(remedy: str) -> InputError:
        have = f"the job needs {wanted} {kind}(s) and the Ray cluster has {_slots(kind)}"
        return InputError(f"{have}{remedy}{lower}")

    if not seconds:
        raise short(f"; add {kind} nodes, set TTA4SR_WAIT to the seconds that they need to start")
    print(f"Waiting up to {seconds} s for nodes with {wanted} {kind}(s)", file=sys.stderr)
    # Unlike `request_resources`, this demand ends with the driver, so no idle GPU outlives a kill.
    demand = ray.util.placement_group([{kind: 1}] * wanted)
    deadline = time.monotonic() + seconds
    try:
        while _slots(kind) < wanted:
            if _is_infeasible(demand):
                raise short(f", and cannot grow so far; raise the {kind} group's maxReplicas")
            if time.monotonic() > deadline:
                raise short(f" after {seconds} s; see `ray status`, and raise TTA4SR_WAIT")
            time.sleep(0.5)
    finally:
        ray.util.remove_placement_group(demand)


def _is_infeasible(demand: PlacementGroup) -> bool:
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=30)
    status = autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]
    refused = status.autoscaling_state.infeasible_gang_resource_requests
    return any(demand.id.hex() in gang.details for gang in refused)


def _floor(share: float) -> float:
    return int(share * 100) / 100
