"""Imports RecBole's models from the X.safetensors and X.json of pipelines/export_recbole.py.

Row 0 of RecBole's table is padding, which goes on the right.
"""

from collections.abc import Callable
from typing import Any

from tta4sr import limits, storage
from tta4sr.backbones.model import Model
from tta4sr.errors import InputError
from tta4sr.importing.tensor_names import assemble, rename, size
from tta4sr.importing.weights import Weights

MODELS = ("SASRec", "GRU4Rec", "NARM", "NextItNet", "LightSANs")
_PADDING = {"SASRec": {"left_padded": False}, "NextItNet": {"right_padded": True}}


def description_of(checkpoint: str) -> str | None:
    """The exporter's X.json, if `checkpoint` is an X.safetensors that has one."""
    location = checkpoint.removesuffix(".safetensors") + ".json"
    return location if checkpoint.endswith(".safetensors") and storage.exists(location) else None


def convert(weights: Weights, location: str) -> Model:
    """`location` is the X.json that came with `weights`."""
    description = storage.read_json(location)
    model, config, tokens = map(description.get, ("model", "config", "item_tokens"))
    if not (isinstance(config, dict) and isinstance(tokens, list)):
        raise InputError(
            f"{location} lacks config or item_tokens; write it with pipelines/export_recbole.py"
        )
    if model not in MODELS:
        raise InputError(
            f"RecBole's {model} is not among {', '.join(MODELS)}; "
            "import it as a model of your own, with --backbone"
        )
    weights = rename(weights)
    if (rows := size(weights, "table", 0)) != len(tokens):
        raise InputError(
            f"{location} lists {len(tokens):,} item tokens for a table of {rows:,} rows; "
            "export both files again"
        )
    if model in ("NextItNet", "LightSANs"):  # the others' output ignores padding
        weights["pad"] = weights["table"][0]
    weights["table"] = weights["table"][1:]
    item_ids = [str(token) for token in tokens[1:]]
    return assemble(model.lower(), weights, _settings(model, config, location), item_ids)


def _settings(model: str, config: dict[str, Any], location: str) -> dict[str, Any]:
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
    return settings | _PADDING.get(model, {})


def _is_count(value: Any) -> bool:
    return type(value) is int and 1 <= value <= limits.HISTORY_LENGTH


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(map(_is_count, values))


def _is_fraction(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
