"""Test-time augmentation for sequential recommendation. `__all__` is the whole public API."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use: a server that needs only Recommender never loads the commands' libraries.
_HOMES = {
    "BLANK": "sequences",
    "MASK": "sequences",
    "PAD": "sequences",
    "Backbone": "backbones.base",
    "Batch": "augment.batch",
    "InputError": "errors",
    "Noise": "augment.batch",
    "Recommendation": "inference.serving",
    "Recommender": "inference.serving",
    "Views": "augment.batch",
    "evaluate": "commands.evaluate",
    "import_model": "commands.import_model",
    "keys": "commands.keys",
    "log_model": "commands.log_model",
    "operator": "augment.batch",
    "prepare": "commands.prepare",
    "recommend": "commands.recommend",
    "refresh": "commands.refresh",
    "reproduce": "commands.reproduce",
    "sweep": "commands.sweep",
    "train": "commands.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tta4sr' has no attribute {name!r}")
    return getattr(import_module(f"tta4sr.{_HOMES[name]}"), name)
