"""Where work runs: in this process, or on Ray."""

from tta4sr.execution.executor import Executor
from tta4sr.execution.on_ray.executor import RayExecutor


def executor_for(workers: int | None) -> Executor:
    """0 means this process. None means Ray, with a worker per GPU or else per CPU."""
    return Executor() if workers == 0 else RayExecutor(workers)
