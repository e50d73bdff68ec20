"""The Executor for Ray: shards on Ray Data, trials on Ray Tune and training on Ray Train.

Each of those takes seconds to import, so a method imports only what it needs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Self

from tta4sr.evaluation.shards import Job, Shard
from tta4sr.execution.executor import Executor
from tta4sr.search.queue import TrialQueue
from tta4sr.training.job import TrainingJob


class RayExecutor(Executor):
    passes_per_job = 60

    def with_one_worker(self) -> Self:
        return replace(self, workers=1)

    def connected(self, log_folder: str) -> AbstractContextManager[None]:
        from tta4sr.execution.on_ray.connection import connected

        return connected(log_folder)

    def gpu_workers(self) -> int:
        from tta4sr.execution.on_ray.placement import usable_gpus

        gpus = usable_gpus()
        return (self.workers or gpus) if gpus else 0

    def run_tasks(self, tasks: Sequence[Callable[[], None]], work: str) -> None:
        from tta4sr.execution.on_ray.workers import Launch, run_tasks

        run_tasks([Launch.of(task, work, self.workers) for task in tasks])

    def run_shards(self, job: Job, shards: list[Shard], work: str, most: int) -> Iterator[int]:
        from tta4sr.execution.on_ray.workers import Launch, run_shards

        return run_shards(Launch.of(job, work, self.workers, most), shards)

    def run_trials(self, queue: TrialQueue, work: str) -> None:
        from tta4sr.execution.on_ray.tuning import run_trials
        from tta4sr.execution.on_ray.workers import Launch

        if not queue.is_finished:
            run_trials(queue, Launch.of(queue.job, work, self.workers))

    def plan_training(self, threads: int | None) -> tuple[Callable[[TrainingJob], None], str]:
        from tta4sr.execution.on_ray.training import fit, place_workers

        placement = place_workers(self.workers or 1, threads)
        device = "a GPU" if placement.gpus else f"{placement.threads} CPU thread(s)"
        return partial(fit, placement=placement), f"{placement.count} worker(s), each with {device}"
