"""What differs between a CPU and a GPU."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import torch

from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget


class _Budgeted(Protocol):
    budget: Budget


E = TypeVar("E", bound=_Budgeted)
P = ParamSpec("P")
R = TypeVar("R")


def best_device() -> torch.device:
    is_allowed = os.environ.get("TTA4SR_GPUS", "").strip() != "0"
    return torch.device("cuda" if is_allowed and torch.cuda.is_available() else "cpu")


def halving_on_overflow(work: Callable[Concatenate[E, P], R]) -> Callable[Concatenate[E, P], R]:
    """When the GPU runs out of memory, halve the engine's budget for good, and start again."""

    @wraps(work)
    def call(engine: E, /, *args: P.args, **kwargs: P.kwargs) -> R:
        while True:
            try:
                return work(engine, *args, **kwargs)
            except torch.OutOfMemoryError as error:
                if (smaller := engine.budget.halved()) is None:
                    raise InputError(
                        "the GPU has no memory even for the smallest batch; use a larger one, "
                        "or fewer actors"
                    ) from error
                engine.budget = smaller
            torch.cuda.empty_cache()  # only here has the traceback let go of its tensors

    return call
