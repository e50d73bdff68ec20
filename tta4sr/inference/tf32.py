"""Keeps cuDNN from rounding the products of GRUs and convolutions to ten bits, as TF32 does.

torch has only a switch for the whole process. So it is off just while some thread is encoding, and
is then put back as the host program had it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_cudnn: Any = torch.backends.cudnn
_lock = threading.Lock()
_before: list[tuple[str, str]] = []  # what each thread that is inside found on its way in


@contextmanager
def without_tf32() -> Iterator[None]:
    with _lock:
        _before.append((_cudnn.conv.fp32_precision, _cudnn.rnn.fp32_precision))
        _set("ieee", "ieee")
    try:
        yield
    finally:
        with _lock:
            _set(*_before.pop())  # the last to leave pops the host's own setting


def _set(conv: str, rnn: str) -> None:
    _cudnn.allow_tf32 = conv == rnn == "tf32"  # the older switch, which raises if it disagrees
    _cudnn.conv.fp32_precision, _cudnn.rnn.fp32_precision = conv, rnn
