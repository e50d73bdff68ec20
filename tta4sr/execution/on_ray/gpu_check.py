"""Asks Ray's GPU nodes whether torch can use their GPUs.

Ray also counts Apple's GPU, and those that the installed torch has no driver or kernels for. The
driver cannot tell, since it may run on another node.
"""

from contextlib import suppress
from functools import cache

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tta4sr.core import cuda
from tta4sr.errors import warn

_SECONDS_FOR_AN_ANSWER = 60
# Ray shows a GPU only to a task that asks for some of it.
_ask = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1, max_retries=0)(cuda.obstacle)


@cache
def any_usable(node_ids: frozenset[str]) -> bool:
    """Stops at the first node that can. GPUs that are too busy to be asked count as usable."""
    waiting = [
        _ask.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote()
        for node in node_ids
    ]
    obstacle = "the task that tried it died"
    while waiting:
        answers, waiting = ray.wait(waiting, timeout=_SECONDS_FOR_AN_ANSWER)
        with suppress(RayError):
            if not answers or not (obstacle := ray.get(answers[0])):
                for other in waiting:
                    ray.cancel(other)
                return True
    warn(f"using CPUs: Ray counts a GPU, but {obstacle}; TTA4SR_GPUS=0 skips this check")
    return False
