"""Test-time augmentation for sequential recommendation. `__all__` is the whole public API."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use: a server that needs only Recommender never loads the commands' libraries.
_HOMES = {
    "BLANK": "core.sequences",
    "MASK": "core.sequences",
    "PAD": "core.sequences",
    "Backbone": "backbones.base",
    "Batch": "parts.views.batch",
    "Events": "parts.evidence.events",
    "Evidence": "parts.evidence.base",
    "InputError": "errors",
    "Noise": "parts.views.batch",
    "Recommendation": "inference.serving",
    "Recommender": "inference.serving",
    "ScoresOnly": "backbones.base",
    "Views": "parts.views.batch",
    "compare": "commands",
    "evaluate": "commands",
    "import_model": "commands",
    "keys": "commands",
    "log_model": "commands",
    "operator": "parts.views.batch",
    "prepare": "commands",
    "recommend": "commands",
    "refresh": "commands",
    "reproduce": "commands",
    "sweep": "commands",
    "train": "commands",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tta4sr' has no attribute {name!r}")
    return getattr(import_module(f"tta4sr.{_HOMES[name]}"), name)
