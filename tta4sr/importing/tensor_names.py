"""Renames other projects' tensors to ours, and builds the backbone that their shapes describe.

Dang et al.'s code, ICSRec, FMLP-Rec and RecBole descend from one code base and name things alike.
"""

import re
from typing import Any, cast

import torch

from tta4sr.backbones.base import BuiltIn, seeded_mask
from tta4sr.backbones.model import Model, build
from tta4sr.errors import InputError
from tta4sr.importing.weights import Weights, as_model, fill, unwrapped

# Applied in order, each to the result of the last.
_RENAMES = [
    (r"_orig_mod\.", ""),  # from torch.compile of a single layer
    (r"^item_embeddings?\.weight", "table"),
    (r"^position_embeddings?\.weight", "positions"),
    (r"^(item_encoder\.layer|trm_encoder\.layer|residual_blocks)", "blocks"),
    (r"\.(attention|multi_head_attention|filterlayer)\.", "."),
    (r"\.intermediate\.", ".feed_forward."),
    (r"LayerNorm", "norm"),
    (r"dense_1", "expand"),
    (r"dense_2", "contract"),
    (r"\.dense\.", ".merge."),
    (r"^gru_layers", "gru"),
    (r"^(dense|b|final_layer)\.", "output."),
    (r"^a_1\.", "from_step."),
    (r"^a_2\.", "from_last."),
    (r"^v_t\.", "weigh."),
    (r"conv1", "first"),
    (r"conv2", "second"),
    (r"ln1", "first.norm"),
    (r"ln2", "second.norm"),
    (r"attpooling_(key|value)\.theta", r"\1_pool"),
    (r"pos_ln", "position_norm"),
    (r"pos_q_linear", "position_query"),
    (r"pos_k_linear", "position_key"),
    (r"complex_weight", "filter"),
]


def rename(weights: Weights) -> Weights:
    renamed = {}
    for name, tensor in unwrapped(weights).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def size(weights: Weights, name: str, axis: int) -> int:
    if name not in weights or weights[name].ndim <= axis or not weights[name].numel():
        raise InputError(f"the checkpoint has no usable tensor for the model's {name}")
    return weights[name].shape[axis]


def assemble(name: str, weights: Weights, settings: dict[str, Any], item_ids: list[str]) -> Model:
    """Build and fill the backbone `name`. `settings` are the arguments that no shape reveals."""
    config = _sizes(name, weights) | settings
    if config["width"] % config.get("heads", 1):
        raise InputError(f"{config['heads']} heads do not divide the width, {config['width']}")
    backbone = cast(BuiltIn, build(name, config))
    fill(backbone, {"mask": seeded_mask(config["width"])} | _rearrange(name, weights))
    return as_model(name, backbone.config, backbone, item_ids)


def _sizes(name: str, weights: Weights) -> dict[str, Any]:
    sizes = {"items": size(weights, "table", 0), "width": size(weights, "table", 1)}
    if name in ("gru4rec", "narm"):
        depth = sum(key.startswith("gru.weight_hh") for key in weights)
        return sizes | {"depth": depth, "hidden": size(weights, "gru.weight_hh_l0", 1)}
    sizes["depth"] = len({key.split(".")[1] for key in weights if key.startswith("blocks.")})
    if name == "nextitnet":
        return sizes | {"kernel": size(weights, "blocks.0.first.weight", 3)}
    if name == "lightsans":
        sizes["interests"] = size(weights, "blocks.0.key_pool", 1)
    inner = size(weights, "blocks.0.feed_forward.expand.weight", 0)
    return sizes | {"window": size(weights, "positions", 0), "inner": inner}


def _rearrange(backbone: str, weights: Weights) -> Weights:
    """Reshape the tensors that our layers store differently."""
    ours = dict(weights)
    for name, tensor in weights.items():
        if backbone == "sasrec" and ".query." in name:
            parts = [name.replace("query", part) for part in ("query", "key", "value")]
            if all(part in weights and weights[part].shape == tensor.shape for part in parts):
                ours[name.replace("query", "project")] = torch.cat([ours.pop(p) for p in parts])
        elif backbone == "lightsans" and name.endswith(".query.bias"):
            del ours[name]  # its softmax cancels it
        elif backbone == "nextitnet" and tensor.ndim == 4:
            ours[name] = tensor.flatten(2).flip(2).permute(2, 1, 0)
        elif name.endswith(".filter"):
            ours[name] = tensor.squeeze(0)
    return ours
