"""Reads a file of named tensors, and puts them into a backbone or says why they do not fit."""

import io
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from tta4sr import limits, storage
from tta4sr.backbones.base import Backbone
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model
from tta4sr.errors import InputError

Weights = dict[str, Tensor]

_WEIGHTS_KEYS = "state_dict", "model_state_dict", "model"  # where training loops put the weights
_WRAPPERS = "module", "model", "_orig_mod"  # of DataParallel, Lightning and torch.compile


def unwrapped(weights: Weights, wanted: Iterable[str] = ()) -> Weights:
    """Without the prefixes that wrappers add, unless the model `wanted` these very names."""
    prefixes = {name.partition(".")[0] for name in weights}
    if len(prefixes) > 1 or not prefixes & set(_WRAPPERS) or weights.keys() == set(wanted):
        return weights
    return unwrapped({name.partition(".")[2]: tensor for name, tensor in weights.items()}, wanted)


def as_model(name: str, config: dict[str, Any], backbone: Backbone, item_ids: list[str]) -> Model:
    """Row i of the backbone's table is `item_ids[i]`. The items' counts start at zero."""
    if len(item_ids) > limits.CATALOGUE_SIZE:
        raise InputError(f"the model has more than the limit of {limits.CATALOGUE_SIZE:,} items")
    if len(set(item_ids)) < len(item_ids):
        [(repeated, _)] = Counter(item_ids).most_common(1)
        raise InputError(f"the item id {repeated[:40]!r} is repeated; each row needs its own")
    catalogue = Catalogue(pa.array(item_ids), np.zeros(len(item_ids), np.int64))
    return Model(name, config, backbone, catalogue)


def read_weights(location: str) -> Weights:
    """A .safetensors file, or a state dict from `torch.save`, alone or in a checkpoint."""
    content = storage.read_bytes(location)
    loaded: Any
    try:
        if location.endswith(".safetensors"):
            loaded = safetensors.torch.load(content)
        else:
            with warnings.catch_warnings(action="ignore"):
                loaded = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # torch has no one error for a damaged file
        if b"recbole.config" in content:
            raise InputError(
                f"{location} is a RecBole pickle, which holds code and no item ids; run "
                "pipelines/export_recbole.py on it in your RecBole environment, and import the "
                ".safetensors file that it writes"
            ) from error
        raise InputError(
            f"{location} is damaged or holds more than tensors, and code in a checkpoint is never "
            "run; save the weights alone with torch.save(model.state_dict(), FILE)"
        ) from error
    while isinstance(loaded, dict) and (
        key := next((key for key in _WEIGHTS_KEYS if isinstance(loaded.get(key), dict)), None)
    ):
        loaded = loaded.pop(key)
    if not isinstance(loaded, dict) or not all(
        isinstance(name, str) and isinstance(value, Tensor) for name, value in loaded.items()
    ):
        raise InputError(
            f"{location} is not a state dict; save one with torch.save(model.state_dict(), FILE)"
        )
    return loaded


def fill(backbone: Backbone, weights: Weights) -> None:
    """Load `weights` and freeze them. An unused tensor is refused: a layer would be missing."""
    wanted = backbone.state_dict()
    kind = type(backbone).__name__
    if missing := wanted.keys() - weights.keys():
        raise InputError(f"the checkpoint lacks what {kind} needs: {_listed(missing)}")
    if extra := weights.keys() - wanted.keys():
        raise InputError(f"the checkpoint holds tensors that {kind} does not use: {_listed(extra)}")
    for name, tensor in weights.items():
        if tensor.shape != wanted[name].shape:
            raise InputError(
                f"the checkpoint's {name} has shape {list(tensor.shape)}, "
                f"and {kind} needs {list(wanted[name].shape)}"
            )
        if tensor.is_floating_point() and tensor.isnan().any():
            raise InputError(f"the checkpoint's {name} holds NaN; take one from before it diverged")
    backbone.load_state_dict(weights)
    backbone.eval().requires_grad_(False)


def _listed(names: set[str]) -> str:
    first = sorted(names)[:3]
    return ", ".join(first) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
