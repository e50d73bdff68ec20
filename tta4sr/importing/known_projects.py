"""Imports other projects' checkpoints into built-in backbones, sized by the tensors' shapes.

Dang et al.'s code, ICSRec, FMLP-Rec and RecBole descend from one code base and name things alike.
pmixer/SASRec.pytorch has its own names.
"""

import re
from collections.abc import Callable
from itertools import product
from typing import Any, cast, get_args

import torch

from tta4sr import limits, storage
from tta4sr.backbones.base import BuiltIn, seeded_mask
from tta4sr.backbones.card import Variant
from tta4sr.backbones.model import Model, build
from tta4sr.errors import InputError
from tta4sr.importing.fit_checks import Chooser
from tta4sr.importing.weights import Weights, as_model, fill, unwrapped

_IDENTIFYING_TENSORS = {
    "sasrec": "blocks.0.query.weight",
    "gru4rec": "gru.weight_hh_l0",
    "fmlp": "blocks.0.filter",
}
_PMIXER = "sasrec_pmixer"
_MOST_HEADS = 16  # that are tried where nothing gives their number
RECBOLE_MODELS = ("SASRec", "GRU4Rec", "NARM", "NextItNet", "LightSANs")
_RECBOLE_PADDING = {"SASRec": {"left_padded": False}, "NextItNet": {"right_padded": True}}
# Their tensors' names to ours. Applied in order, each to the result of the last.
_RENAMES = [
    (r"_orig_mod\.", ""),  # from torch.compile of a single layer
    (r"^item_emb(eddings?)?\.weight", "table"),
    (r"^(position_embeddings?|pos_emb)\.weight", "positions"),
    (r"^(attention|forward)_layernorms\.(\d+)", r"blocks.\2.\1_norm"),
    (r"^attention_layers\.(\d+)\.in_proj_", r"blocks.\1.in_proj."),
    (r"^attention_layers\.(\d+)\.out_proj", r"blocks.\1.merge"),
    (r"^forward_layers\.(\d+)\.conv1", r"blocks.\1.expand"),
    (r"^forward_layers\.(\d+)\.conv2", r"blocks.\1.contract"),
    (r"^last_layernorm", "norm"),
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


def from_numbered(weights: Weights, item_ids: list[str], heads: int, window: int | None) -> Model:
    """A checkpoint of Dang et al., ICSRec or FMLP-Rec, with one row for each of `item_ids`.

    Row 0 of their table is padding, which goes on the left, and row i is the item that their
    sequence file calls i. A last row that no item of the dataset needs is the mask token's, except
    in FMLP-Rec.
    """
    if any(
        name.startswith(("trm_encoder.", "residual_blocks.", "v_t.")) for name in unwrapped(weights)
    ):
        raise InputError(
            "these are RecBole weights without their .json, which holds the item ids; "
            "run pipelines/export_recbole.py and keep its two files together"
        )
    weights = _rename(weights)
    name = next((name for name, tensor in _IDENTIFYING_TENSORS.items() if tensor in weights), None)
    if name is None:
        raise InputError(
            "the checkpoint is not a SASRec, GRU4Rec or FMLP-Rec in a known layout; "
            "for a model of your own, give --backbone and --item-ids"
        )
    last = _size(weights, "table", 0) - 1
    table, rows = weights["table"], _rows(item_ids, last)
    weights["table"] = table[rows]
    if name != "fmlp" and max(rows) < last:
        weights["mask"] = table[-1]
    if name != "sasrec":  # SASRec's attention never looks at padding
        weights["pad"] = table[0]
    settings: dict[str, Any] = {} if name == "fmlp" else {"left_padded": True}
    if name == "sasrec":
        settings["heads"] = heads
    if name == "gru4rec" and window:
        settings["window"] = window
    return _assemble(name, weights, settings, item_ids)


def is_pmixer(weights: Weights) -> bool:
    return "attention_layers.0.in_proj_weight" in unwrapped(weights)


def from_pmixer(
    weights: Weights, item_ids: list[str], location: str, given: dict[str, Any], choose: Chooser
) -> dict[str, Model]:
    """The models that a checkpoint of pmixer/SASRec.pytorch may be, by their flags.

    Its versions all name their tensors alike. `given` has the user's heads, window and variant.
    """
    weights = _rename(weights)
    rows = _rows(item_ids, _size(weights, "table", 0) - 1)
    table, places = weights["table"], _size(weights, "positions", 0)
    width, positions = _size(weights, "table", 1), weights["positions"]
    if positions.shape != (places, width) or places < 2:
        raise InputError(f"the checkpoint's positions have the shape {list(positions.shape)}")
    weights |= {"table": table[rows], "pad": table[0] * width**0.5 + positions[0]}
    stated = _pmixer_settings(location, _sizes(_PMIXER, weights))
    heads, window = given["heads"] or stated["heads"], given["window"] or stated["window"]
    variant = given["variant"]
    # All versions but the first have a row of positions for the padding, which they keep at zero.
    variants = [variant] if variant else get_args(Variant)[0 if positions[0].any() else 1 :]
    windows = {variant: places - (variant != "zeroed") for variant in variants}
    if variant and window in {places, places - 1} - {windows[variant]}:
        raise InputError(
            f"--variant {variant} does not fit {places} positions for a maxlen of {window}; "
            "zeroed has as many, and the others one more"
        )
    variants = [variant for variant in variants if windows[variant] == window] or variants
    counts = [heads] if heads else [n for n in range(1, _MOST_HEADS + 1) if width % n == 0]
    models: dict[str, Model] = {}
    for variant, count in product(variants, counts):
        ours = weights | {"positions": positions[-windows[variant] :]}
        model = _assemble(_PMIXER, ours, {"variant": variant, "heads": count}, item_ids)
        models[f"--variant {variant} --heads {count}"] = model
        model.backbone.table = next(iter(models.values())).backbone.table  # to save memory
    # args.txt may be a later run's, so its variant only settles what the dataset leaves open.
    models = choose(models)
    fitting = {
        name: one for name, one in models.items() if one.config["variant"] == stated["variant"]
    }
    return fitting or models


def _pmixer_settings(location: str, sizes: dict[str, int]) -> dict[str, Any]:
    """What its training script writes into the checkpoint's name, and into args.txt beside it."""
    name = storage.name(location).replace("head=", "num_heads=")
    flags = dict(re.findall(r"\b(num_heads|maxlen)=(\d{1,6})\b", name))
    if storage.is_file(file := storage.join(storage.parent(location), "args.txt")):
        text = storage.read_bytes(file, limits.CONFIG_BYTES).decode(errors="replace")
        listed = dict(re.findall(r"(?m)^(\w+),(\d{1,6}|True|False)\r?$", text))
        expected = flags | {"hidden_units": str(sizes["width"]), "num_blocks": str(sizes["depth"])}
        by_switch = {"False": "post-norm", "True": "pre-norm"}
        later = by_switch.get(listed.get("norm_first", ""), "query-norm")
        by_maxlen = {str(sizes["window"]): "zeroed", str(sizes["window"] - 1): later}
        # Every run in a folder rewrites the file, so it may describe another checkpoint.
        if expected.items() <= listed.items() and listed.get("maxlen") in by_maxlen:
            flags = listed | {"variant": by_maxlen[listed["maxlen"]]}
    numbers = {key: int(value) for key, value in flags.items() if value.isdigit()}
    return {
        "heads": numbers.get("num_heads"),
        "window": numbers.get("maxlen"),
        "variant": flags.get("variant"),
    }


def _rows(item_ids: list[str], largest: int) -> list[int]:
    remedy = "prepare the sequence file that the model was trained on"
    for item_id in item_ids:
        if not re.fullmatch(r"[1-9][0-9]{0,17}", item_id):
            raise InputError(
                f"the checkpoint knows items only as the numbers 1 to {largest:,}, "
                f"and the dataset has the item {item_id[:40]!r}; {remedy}"
            )
    rows = [int(item_id) for item_id in item_ids]
    if max(rows) > largest:
        raise InputError(
            f"the checkpoint has rows for items 1 to {largest:,} at most, "
            f"and the dataset's ids go up to {max(rows):,}; {remedy}"
        )
    return rows


def recbole_description(checkpoint: str) -> str | None:
    """The exporter's X.json, if `checkpoint` is an X.safetensors that has one."""
    location = checkpoint.removesuffix(".safetensors") + ".json"
    return location if checkpoint.endswith(".safetensors") and storage.exists(location) else None


def from_recbole(weights: Weights, location: str) -> Model:
    """The X.safetensors of pipelines/export_recbole.py. `location` is the X.json that came with it.

    Row 0 of RecBole's table is padding, which goes on the right.
    """
    description = storage.read_json(location)
    model, config, tokens = map(description.get, ("model", "config", "item_tokens"))
    if not (isinstance(config, dict) and isinstance(tokens, list)):
        raise InputError(
            f"{location} lacks config or item_tokens; write it with pipelines/export_recbole.py"
        )
    if model not in RECBOLE_MODELS:
        raise InputError(
            f"RecBole's {model} is not among {', '.join(RECBOLE_MODELS)}; "
            "import it as a model of your own, with --backbone"
        )
    weights = _rename(weights)
    if (rows := _size(weights, "table", 0)) != len(tokens):
        raise InputError(
            f"{location} lists {len(tokens):,} item tokens for a table of {rows:,} rows; "
            "export both files again"
        )
    if model in ("NextItNet", "LightSANs"):  # the others' output ignores padding
        weights["pad"] = weights["table"][0]
    weights["table"] = weights["table"][1:]
    item_ids = [str(token) for token in tokens[1:]]
    return _assemble(model.lower(), weights, _recbole_settings(model, config, location), item_ids)


def _recbole_settings(model: str, config: dict[str, Any], location: str) -> dict[str, Any]:
    def get(key: str, is_supported: Callable[[Any], bool], supported: str) -> Any:
        if not is_supported(config.get(key)):
            raise InputError(
                f"{location}: RecBole's {key} = {config.get(key)!r} is not supported; "
                f"it must be {supported}"
            )
        return config[key]

    count = f"a whole number from 1 to {limits.HISTORY_LENGTH:,}"
    settings = {"window": get("MAX_ITEM_LIST_LENGTH", _is_count, count)}
    if model in ("SASRec", "LightSANs"):
        get("hidden_act", lambda name: name == "gelu", "gelu (else use --backbone)")
        settings["heads"] = get("n_heads", _is_count, count)
        settings["eps"] = get("layer_norm_eps", _is_fraction, "a number from 0 to 1")
    if model == "NextItNet":
        settings["dilations"] = get("dilations", _are_counts, "a list of positive whole numbers")
    return settings | _RECBOLE_PADDING.get(model, {})


def _is_count(value: Any) -> bool:
    return type(value) is int and 1 <= value <= limits.HISTORY_LENGTH


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(map(_is_count, values))


def _is_fraction(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _rename(weights: Weights) -> Weights:
    renamed = {}
    for name, tensor in unwrapped(weights).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def _size(weights: Weights, name: str, axis: int) -> int:
    if name not in weights or weights[name].ndim <= axis or not weights[name].numel():
        raise InputError(f"the checkpoint has no usable tensor for the model's {name}")
    return weights[name].shape[axis]


def _assemble(name: str, weights: Weights, settings: dict[str, Any], item_ids: list[str]) -> Model:
    """Build and fill the backbone `name`. `settings` are the arguments that no shape reveals."""
    config = _sizes(name, weights) | settings
    if config["width"] % config.get("heads", 1):
        raise InputError(f"{config['heads']} heads do not divide the width, {config['width']}")
    backbone = cast(BuiltIn, build(name, config))
    fill(backbone, {"mask": seeded_mask(config["width"])} | _rearrange(name, weights))
    return as_model(name, backbone.config, backbone, item_ids)


def _sizes(name: str, weights: Weights) -> dict[str, Any]:
    sizes = {"items": _size(weights, "table", 0), "width": _size(weights, "table", 1)}
    if name in ("gru4rec", "narm"):
        depth = sum(key.startswith("gru.weight_hh") for key in weights)
        return sizes | {"depth": depth, "hidden": _size(weights, "gru.weight_hh_l0", 1)}
    sizes["depth"] = len({key.split(".")[1] for key in weights if key.startswith("blocks.")})
    if name == "nextitnet":
        return sizes | {"kernel": _size(weights, "blocks.0.first.weight", 3)}
    if name == "lightsans":
        sizes["interests"] = _size(weights, "blocks.0.key_pool", 1)
    sizes["window"] = _size(weights, "positions", 0)
    if name == _PMIXER:
        return sizes
    return sizes | {"inner": _size(weights, "blocks.0.feed_forward.expand.weight", 0)}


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
        elif ".in_proj." in name and tensor.ndim:
            query, key_value = ours.pop(name).tensor_split([len(tensor) // 3])
            ours[name.replace("in_proj", "query")] = query
            ours[name.replace("in_proj", "key_value")] = key_value
        elif backbone == _PMIXER and tensor.ndim == 3:  # a convolution over one position
            ours[name] = tensor.squeeze(2)
        elif name.endswith(".filter"):
            ours[name] = tensor.squeeze(0)
    return ours
