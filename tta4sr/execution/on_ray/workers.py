"""Starts a job's workers on Ray: one task, or an actor pool of Ray Data that works through shards.

The rows that Ray Data deals out are only ranges of users. Each actor reads its users from storage
and writes its own results, so nothing large passes through the driver, and no read or write task
needs a CPU beside the actors'.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import ray.data

from tta4sr import storage
from tta4sr.core import environment, plugins
from tta4sr.errors import InputError
from tta4sr.evaluation.shards import Shard
from tta4sr.execution.on_ray.placement import SLEEPING_THREADS, Placement, place
from tta4sr.execution.on_ray.shared_files import SharedFiles, share


@dataclass(frozen=True)
class WorkerSpec:
    """A job as its workers get it, with its inputs at locations that they can read."""

    job: Any
    placement: Placement
    files: SharedFiles

    @classmethod
    def of(cls, job: object, work: str, count: int | None, most: int | None = None) -> Self:
        placement = place(count, most)
        shared_job, files = share(job, work, placement)
        return cls(shared_job, placement, files)

    def start_worker(self) -> Any:
        """Build the job's worker in the calling actor."""
        self.files.check()
        _set_up_process()
        import torch

        torch.set_num_threads(self.placement.threads)
        return plugins.load(self.job.worker)(self.job, self.placement.device())


def _set_up_process() -> None:
    """Call it before torch is imported, which reads the variables."""
    os.environ.update(SLEEPING_THREADS)
    environment.collect_garbage_rarely()
    storage.outlast_outages()


def run_tasks(specs: Sequence[WorkerSpec]) -> None:
    for error in filter(None, ray.get(list(map(_start_task, specs)))):
        raise InputError(error)


def _start_task(spec: WorkerSpec) -> Any:
    placement = spec.placement
    if placement.gpus and spec.job.runs_model:  # its process ends with it, and frees the GPU
        remote = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus, max_calls=1)
        return remote(_call).remote(spec)
    # This one's process then serves as an actor, which need not import torch again.
    return ray.remote(_call).remote(spec)


def _call(spec: WorkerSpec) -> str | None:
    _set_up_process()
    try:
        spec.job(spec.placement.device)
    except (InputError, OSError) as error:
        return str(error)
    return None


class _Actor:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.worker: Any = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        shard = Shard(**{key: int(values[0]) for key, values in batch.items()})
        try:
            self.worker = self.worker or self.spec.start_worker()
            self.worker(shard)
        except (InputError, OSError) as error:  # as data, or Ray would wrap it in tracebacks
            return {"users": [0], "error": [str(error)]}
        return {"users": [shard.users], "error": [""]}


def run_shards(spec: WorkerSpec, shards: Sequence[Shard]) -> Iterator[int]:
    """Call one worker per actor on each shard, and yield each shard's user count as it ends."""
    placement = spec.placement
    dataset = ray.data.from_items([asdict(s) for s in shards], override_num_blocks=len(shards))
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.max_consecutive_actor_init_deaths = 3
    results = dataset.map_batches(
        _Actor,
        fn_constructor_args=(spec,),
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
