"""The Executor that does everything in this process, on its GPU if it has one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Self

from tta4sr import environment, plugins
from tta4sr.jobs.shards import Job, Shard
from tta4sr.search.queue import TrialQueue
from tta4sr.training.job import TrainingJob

if TYPE_CHECKING:
    import torch


class InProcess:
    workers = 0
    passes_per_job = 9

    def with_one_worker(self) -> Self:
        return self

    def connected(self, log_folder: str) -> AbstractContextManager[None]:
        return nullcontext()

    def uses_gpus(self) -> bool:
        return _device().type == "cuda"

    def run_task(self, task: Callable[[], None], work: str) -> None:
        task()

    def run_shards(
        self, job: Job, shards: Sequence[Shard], work: str, most_workers: int
    ) -> Iterator[int]:
        worker = plugins.load(job.worker)(job, _device())
        for shard in shards:
            worker(shard)
            yield shard.users

    def run_trials(self, queue: TrialQueue, work: str) -> None:
        worker = plugins.load(queue.job.worker)(queue.job, _device())
        while not queue.is_finished:
            trial = queue.take()
            queue.finish(trial, worker(trial))

    def plan_training(self, threads: int | None) -> tuple[Callable[[TrainingJob], None], str]:
        run, device = plugins.load(TrainingJob.worker), _device()
        return partial(run, device=device, threads=threads), f"in this process, on {device}"


def _device() -> "torch.device":
    import torch

    is_allowed = environment.whole_number("TTA4SR_GPUS") != 0
    return torch.device("cuda" if is_allowed and torch.cuda.is_available() else "cpu")
