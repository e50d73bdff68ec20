"""What a workflow can ask of the place where its work runs, and how this process does each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

from tta4sr.core import cuda, environment, plugins
from tta4sr.errors import warn
from tta4sr.evaluation.shards import Job, Shard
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

    def gpu_workers(self) -> int:
        """How many workers a job with enough shards would have on GPUs. 0 means CPUs."""
        return int(_device().type == "cuda")

    def run_tasks(self, tasks: Sequence[Callable[[], None]], work: str) -> None:
        """Call each dataclass once, on one CPU, and side by side where that is possible."""
        for task in tasks:
            task()

    def run_shards(self, job: Job, shards: list[Shard], work: str, most: int) -> Iterator[int]:
        """Yield each shard's number of users as it ends. `most` caps the default workers."""
        with _ready_device() as device:
            worker = plugins.load(job.worker)(job, device)
            for shard in shards:
                worker(shard)
                yield shard.users

    def run_trials(self, queue: TrialQueue, work: str) -> None:
        with _ready_device() as device:
            worker = plugins.load(queue.job.worker)(queue.job, device)
            while not queue.is_finished:
                trial = queue.take()
                queue.finish(trial, worker(trial))

    def plan_training(self, threads: int | None) -> tuple[Callable[[TrainingJob], None], str]:
        """A function that trains, and a few words on where it will."""

        def train(job: TrainingJob) -> None:
            with _ready_device() as device:
                plugins.load(job.worker)(job, device, threads)

        return train, f"in this process, on {_device()}"


@contextmanager
def _ready_device() -> Iterator["torch.device"]:
    device = _device()
    with cuda.triton().disabled() if device.type == "cuda" else nullcontext():
        yield device


def _device() -> "torch.device":
    import torch

    is_allowed = environment.whole_number("TTA4SR_GPUS") != 0
    return torch.device("cuda" if is_allowed and torch.cuda.is_available() and _works() else "cpu")


@cache
def _works() -> bool:
    if obstacle := cuda.obstacle():
        warn(f"using the CPU: there is a GPU, but {obstacle}; TTA4SR_GPUS=0 skips this check")
    return not obstacle
