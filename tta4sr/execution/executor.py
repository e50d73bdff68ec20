"""What a workflow can ask of the place where its work runs, and how this process does each."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from tta4sr import environment, plugins
from tta4sr.jobs.shards import Job, Shard
from tta4sr.search.queue import TrialQueue
from tta4sr.training.job import TrainingJob

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Executor:
    """Runs everything in this process, on its GPU if it has one. RayExecutor is the other form.

    Workers read their inputs from storage and write their results there, so no method returns
    results. `work` is a scratch folder that every worker can reach.
    """

    workers: int | None = 0  # as the user asked: None for the default, and 0 for this process
    passes_per_job = 9  # over a dataset; enough to repay the time that workers take to start

    def with_one_worker(self) -> Self:
        return self

    def connected(self, log_folder: str) -> AbstractContextManager[None]:
        """The methods below work inside this block. Blocks may nest, and then share a cluster."""
        return nullcontext()

    def uses_gpus(self) -> bool:
        return _device().type == "cuda"

    def run_task(self, task: Callable[[], None], work: str) -> None:
        """Call a dataclass once, on one CPU."""
        task()

    def run_shards(self, job: Job, shards: list[Shard], work: str, most: int) -> Iterator[int]:
        """Yield each shard's number of users as it ends. `most` caps the default workers."""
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
        """A function that trains, and a few words on where it will."""
        run, device = plugins.load(TrainingJob.worker), _device()
        return partial(run, device=device, threads=threads), f"in this process, on {device}"


def _device() -> "torch.device":
    import torch

    is_allowed = environment.whole_number("TTA4SR_GPUS") != 0
    return torch.device("cuda" if is_allowed and torch.cuda.is_available() else "cpu")
