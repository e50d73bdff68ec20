"""What a workflow can ask of the place where its work runs: in this process or on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tta4sr.core import environment, plugins
from tta4sr.errors import warn
from tta4sr.evaluation.indexing import TableTask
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

    def connected(self, log_folder: str) -> AbstractContextManager[None]:
        """The methods below work inside this block. Blocks may nest, and then share a cluster."""
        return nullcontext()

    def gpu_workers(self) -> int:
        """How many workers a job with enough shards would have on GPUs. 0 means CPUs."""
        return int(self._device.type == "cuda")

    def run_tasks(self, tasks: Sequence[TableTask], work: str) -> None:
        """Call each once, and side by side where that is possible."""
        for task in tasks:
            with self._without_triton():
                task(lambda: self._device)

    def run_shards(self, job: Job, shards: list[Shard], work: str, most: int) -> Iterator[int]:
        """Yield each shard's number of users as it ends. `most` caps the default workers."""
        with self._without_triton():
            worker = plugins.load(job.worker)(job, self._device)
            for shard in shards:
                worker(shard)
                yield shard.users

    def run_trials(self, queue: TrialQueue, work: str) -> None:
        with self._without_triton():
            worker = plugins.load(queue.job.worker)(queue.job, self._device)
            while (next_up := queue.take()) is not None:
                queue.finish(next_up, worker(next_up))

    def plan_training(self, threads: int | None) -> tuple[Callable[[TrainingJob], None], str]:
        """A function that trains, and a few words on where it will."""

        def train(job: TrainingJob) -> None:
            with self._without_triton():
                plugins.load(job.worker)(job, self._device, threads)

        return train, f"in this process, on {self._device}"

    @cached_property
    def _device(self) -> "torch.device":
        import torch

        if environment.whole_number("TTA4SR_GPUS") == 0 or not torch.cuda.is_available():
            return torch.device("cpu")
        if obstacle := environment.cuda_obstacle():
            warn(f"using the CPU: there is a GPU, but {obstacle}; TTA4SR_GPUS=0 skips this check")
        return torch.device("cpu" if obstacle else "cuda")

    def _without_triton(self) -> AbstractContextManager[None]:
        return (
            environment.triton_switch().disabled() if self._device.type == "cuda" else nullcontext()
        )


class RayExecutor(Executor):
    """Runs shards on Ray Data, trials on Ray Tune and training on Ray Train.

    Each of those takes seconds to import, so a method imports only what it needs.
    """

    passes_per_job = 60

    def connected(self, log_folder: str) -> AbstractContextManager[None]:
        from tta4sr.execution.on_ray.connection import connected

        return connected(log_folder)

    def gpu_workers(self) -> int:
        from tta4sr.execution.on_ray.placement import usable_gpus

        gpus = usable_gpus()
        return (self.workers or gpus) if gpus else 0

    def run_tasks(self, tasks: Sequence[TableTask], work: str) -> None:
        from tta4sr.execution.on_ray.workers import WorkerSpec, run_tasks

        run_tasks([WorkerSpec.of(task, work, self.workers) for task in tasks])

    def run_shards(self, job: Job, shards: list[Shard], work: str, most: int) -> Iterator[int]:
        from tta4sr.execution.on_ray.workers import WorkerSpec, run_shards

        return run_shards(WorkerSpec.of(job, work, self.workers, most), shards)

    def run_trials(self, queue: TrialQueue, work: str) -> None:
        from tta4sr.execution.on_ray.tuning import run_trials
        from tta4sr.execution.on_ray.workers import WorkerSpec

        if not queue.is_finished:
            run_trials(queue, WorkerSpec.of(queue.job, work, self.workers))

    def plan_training(self, threads: int | None) -> tuple[Callable[[TrainingJob], None], str]:
        from tta4sr.execution.on_ray.training import fit, place_workers

        placement = place_workers(self.workers or 1, threads)
        device = "a GPU" if placement.gpus else f"{placement.threads} CPU thread(s)"
        return partial(fit, placement=placement), f"{placement.count} worker(s), each with {device}"


def executor_for(workers: int | None) -> Executor:
    """0 means this process. None means Ray, with a worker per GPU or else per CPU."""
    return Executor() if workers == 0 else RayExecutor(workers)
