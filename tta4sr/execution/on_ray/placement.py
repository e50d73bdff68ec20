"""Decides how many workers there are and what each gets, and waits for an autoscaler's nodes."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tta4sr.core import environment
from tta4sr.errors import InputError, warn
from tta4sr.execution.on_ray import private_api

if TYPE_CHECKING:
    import torch

# Threads that spin while they wait are 20 times slower when the kernel puts two on one core.
SLEEPING_THREADS = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "passive")}
_MOST_WORKERS_PER_CPU = 8
_SECONDS_FOR_A_NEW_NODE = 900  # a machine has to boot, and to pull several GB
_SECONDS_FOR_AN_ANSWER = 60
# Ray shows a GPU only to a task that asks for some of it.
_try_gpu = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1, max_retries=0)(
    environment.cuda_obstacle
)


@dataclass(frozen=True)
class Placement:
    """`count` workers, each with this share of the cluster."""

    count: int
    cpus: float
    gpus: float
    needs_cuda: bool = False  # TTA4SR_GPUS asked for GPUs, so fail rather than use the CPU

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def device(self) -> "torch.device":
        """The device of the calling worker, made ready for use."""
        import torch

        has_cuda = bool(self.gpus) and not environment.cuda_obstacle()
        if self.needs_cuda and not has_cuda:
            raise InputError(
                f"torch {torch.__version__} on node {ray.util.get_node_ip_address()} cannot use "
                "its GPU; install a CUDA build and its driver there, or set TTA4SR_GPUS=0"
            )
        if has_cuda:
            environment.triton_switch().disable()
        return torch.device("cuda" if has_cuda else "cpu")


def place(count: int | None = None, most: int | None = None) -> Placement:
    """One worker per GPU where torch can use GPUs, else per CPU; `most` caps that default.

    More workers than that share the devices, rather than wait for ever for their own. TTA4SR_GPUS
    and TTA4SR_CPUS say how many devices to use, whether or not their nodes are up yet.
    """
    gpus, kind = environment.whole_number("TTA4SR_GPUS"), "GPU" if usable_gpus() else "CPU"
    asked = gpus if kind == "GPU" else environment.whole_number("TTA4SR_CPUS")
    _wait_for(kind, min(asked, count or most or asked) if asked else 1)
    nodes = _nodes(kind).values()
    slots = min(_slots(kind), asked or environment.LARGEST_NUMBER)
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


def usable_gpus() -> int:
    """As many as TTA4SR_GPUS says, or else the cluster's, if torch can use them."""
    if (asked := environment.whole_number("TTA4SR_GPUS")) is not None:
        return asked
    node_ids = frozenset(_nodes("GPU"))
    return _slots("GPU") if node_ids and any_gpu_works(node_ids) else 0


@cache
def any_gpu_works(node_ids: frozenset[str]) -> bool:
    """Asks these nodes whether torch can use their GPUs. One that is too busy to answer can.

    Ray also counts Apple's GPU, and those that the installed torch has no driver or kernels for.
    The driver cannot tell, since it may run on another node.
    """
    waiting = [
        _try_gpu.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote()
        for node in node_ids
    ]
    obstacle = "the task that tried it died"
    while waiting:
        answers, waiting = ray.wait(waiting, timeout=_SECONDS_FOR_AN_ANSWER)
        with suppress(RayError):
            if not answers or not (obstacle := ray.get(answers[0])):
                for other in waiting:
                    ray.cancel(other)
                return True
    warn(f"using CPUs: Ray counts a GPU, but {obstacle}; TTA4SR_GPUS=0 skips this check")
    return False


def _nodes(kind: str) -> dict[str, dict[str, float]]:
    """Resources by node id. A head that offers no CPU takes no work, whatever else it has."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {key: node for key, node in nodes.items() if node.get(kind) and node.get("CPU")}


def _slots(kind: str) -> int:
    return sum(int(node[kind]) for node in _nodes(kind).values())


def _wait_for(kind: str, wanted: int) -> None:
    if _slots(kind) >= wanted:
        return
    seconds = environment.whole_number("TTA4SR_WAIT")
    if seconds is None:
        seconds = _SECONDS_FOR_A_NEW_NODE if private_api.has_autoscaler() else 0
    lower = f", or lower TTA4SR_{kind}S" if environment.whole_number(f"TTA4SR_{kind}S") else ""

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
            if private_api.is_infeasible(demand):
                raise short(f", and cannot grow so far; raise the {kind} group's maxReplicas")
            if time.monotonic() > deadline:
                raise short(f" after {seconds} s; see `ray status`, and raise TTA4SR_WAIT")
            time.sleep(0.5)
    finally:
        ray.util.remove_placement_group(demand)


def _floor(share: float) -> float:
    return int(share * 100) / 100
