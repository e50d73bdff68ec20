"""Runs shards on a Ray Data actor pool.

The Dataset's rows are ranges of users. Each actor reads its users from storage and writes its own
results, so no history or score passes through the driver, and no read or write task needs a CPU
beside the actors'.
"""

import gc
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

import ray.data

from tta4sr import plugins
from tta4sr.cluster import reach
from tta4sr.cluster.placement import Placement, place
from tta4sr.cluster.session import WAITING
from tta4sr.errors import InputError
from tta4sr.inference.jobs import Shard

J = TypeVar("J")


@dataclass(frozen=True)
class Launch(Generic[J]):
    """A job as its workers get it."""

    job: J
    placement: Placement
    sight: reach.Sight

    @classmethod
    def of(cls, job: J, work: str, count: int | None, most: int | None = None) -> "Launch[J]":
        """`work` is a folder that the workers write to, and that is deleted afterwards."""
        placement = place(count, most)
        shared, sight = reach.share(job, work, placement)
        return cls(shared, placement, sight)

    def start(self, path: str) -> Any:
        """Build `path(job, device)` in a Ray worker. By path, so the driver never imports torch."""
        self.sight.check()
        os.environ.update(WAITING)
        gc.set_threshold(100_000)  # torch and Numba then import a third faster
        import torch

        torch.set_num_threads(self.placement.threads)
        return plugins.load(path)(self.job, self.placement.device())


def run_task(path: str, *arguments: object) -> None:
    """Call a function on one CPU of the cluster, so that its data stays off the driver."""
    if error := ray.get(_call.remote(path, arguments)):
        raise InputError(error)


@ray.remote(max_calls=1)  # its memory goes back when it is done
def _call(path: str, arguments: tuple[object, ...]) -> str | None:
    try:
        plugins.load(path)(*arguments)
    except (InputError, OSError) as error:
        return str(error)
    return None


class _Actor:
    def __init__(self, path: str, launch: Launch[Any]) -> None:
        self.path, self.launch = path, launch
        self.worker: Any = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        shard = Shard(**{key: int(values[0]) for key, values in batch.items()})
        try:
            self.worker = self.worker or self.launch.start(self.path)
            self.worker(shard)
        except (InputError, OSError) as error:  # as data, or Ray would wrap it in tracebacks
            return {"users": [0], "error": [str(error)]}
        return {"users": [shard.users], "error": [""]}


def run_shards(path: str, launch: Launch[Any], shards: Sequence[Shard]) -> Iterator[int]:
    """Call one worker per actor on each shard, and yield each shard's user count as it ends."""
    placement = launch.placement
    dataset = ray.data.from_items([asdict(s) for s in shards], override_num_blocks=len(shards))
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.max_consecutive_actor_init_deaths = 3
    results = dataset.map_batches(
        _Actor,
        fn_constructor_args=(path, launch),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=placement.count, max_tasks_in_flight_per_actor=2),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
    )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for users, error in zip(batch["users"], batch["error"], strict=True):
            if error:
                raise InputError(error)
            yield int(users)
