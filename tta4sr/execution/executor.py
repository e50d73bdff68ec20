"""What a workflow can ask of the place where its work runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, Self

from tta4sr.jobs.shards import Job, Shard
from tta4sr.search.queue import TrialQueue
from tta4sr.training.job import TrainingJob


class Executor(Protocol):
    """Workers read their inputs from storage and write their results there, so no method returns
    results. `work` is a scratch folder that every worker can reach."""

    @property
    def workers(self) -> int | None:
        """How many the user asked for: None for the default, and 0 for this process alone."""

    @property
    def passes_per_job(self) -> int:
        """How many passes over a dataset repay the time that the workers take to start."""

    def with_one_worker(self) -> Self: ...

    def connected(self, log_folder: str) -> AbstractContextManager[None]:
        """The methods below work inside this block. Blocks may nest, and then share a cluster."""

    def uses_gpus(self) -> bool: ...

    def run_task(self, task: Callable[[], None], work: str) -> None:
        """Call a dataclass once, on one CPU."""

    def run_shards(
        self, job: Job, shards: Sequence[Shard], work: str, most_workers: int
    ) -> Iterator[int]:
        """Yield each shard's number of users as it ends. `most_workers` caps only the default."""

    def run_trials(self, queue: TrialQueue, work: str) -> None:
        """Until the queue is finished."""

    def plan_training(self, threads: int | None) -> tuple[Callable[[TrainingJob], None], str]:
        """A function that trains, and a few words on where it will."""
