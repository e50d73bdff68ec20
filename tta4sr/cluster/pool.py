"""Runs shards on a Ray Data actor pool.

The Dataset's rows are ranges of users. Each actor reads its users from storage and writes its own
results, so no history or score passes through the driver, and no read or write task needs a CPU
beside the actors'.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import ray.data

from tta4sr import plugins
from tta4sr.cluster.session import WAITING, Placement
from tta4sr.errors import InputError
from tta4sr.inference.jobs import Shard


def start_worker(path: str, job: object, placement: Placement) -> Any:
    """Build `path(job, device)` inside a Ray worker. By path, so the driver never imports torch."""
    os.environ.update(WAITING)
    import torch

    torch.set_num_threads(placement.threads)
    use_gpu = placement.gpus and torch.cuda.is_available()
    return plugins.load(path)(job, torch.device("cuda" if use_gpu else "cpu"))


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
    def __init__(self, path: str, job: object, placement: Placement) -> None:
        self.arguments = path, job, placement
        self.worker: Any = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        shard = Shard(**{key: int(values[0]) for key, values in batch.items()})
        try:
            self.worker = self.worker or start_worker(*self.arguments)
            self.worker(shard)
        except (InputError, OSError) as error:  # as data, or Ray would wrap it in tracebacks
            return {"users": [0], "error": [str(error)]}
        return {"users": [shard.users], "error": [""]}


def run_shards(
    path: str, job: object, shards: Sequence[Shard], placement: Placement
) -> Iterator[int]:
    """Call one worker per actor on each shard, and yield each shard's user count as it ends."""
    dataset = ray.data.from_items([asdict(s) for s in shards], override_num_blocks=len(shards))
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.max_consecutive_actor_init_deaths = 3
    results = dataset.map_batches(
        _Actor,
        fn_constructor_args=(path, job, placement),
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
