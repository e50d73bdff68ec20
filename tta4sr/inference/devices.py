"""What differs between a CPU and a GPU."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import torch

from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget


class _Budgeted(Protocol):
    budget: Budget


E = TypeVar("E", bound=_Budgeted)
P = ParamSpec("P")
R = TypeVar("R")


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


class _WithoutTf32:
    """cuDNN would round the products of GRUs and convolutions to ten bits.

    torch has only a switch for the whole process, so it is off just while some thread is inside,
    and is then put back as the host program had it.
    """

    def __init__(self) -> None:
        self.lock, self.inside = threading.Lock(), 0

    def __enter__(self) -> None:
        cudnn: Any = torch.backends.cudnn
        with self.lock:
            if not self.inside:
                self.before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
                self._set("ieee", "ieee")
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self._set(*self.before)

    def _set(self, conv: str, rnn: str) -> None:
        cudnn: Any = torch.backends.cudnn
        cudnn.allow_tf32 = conv == rnn == "tf32"  # the older switch, which raises if it disagrees
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn


without_tf32 = _WithoutTf32()
