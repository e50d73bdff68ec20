#!/usr/bin/env python
"""Export a RecTools SASRecModel or BERT4RecModel for `tta4sr import`.

Copy this file into your RecTools environment, `pip install onnx onnxscript` there, and give it the
file that `model.save` wrote, or a Lightning .ckpt:

    python export_rectools.py sasrec.pkl exported/sasrec

It writes sasrec.onnx, sasrec.items.txt and, for `import --verify`, sasrec.top.jsonl.
A model that names functions of your notebook or training script loads only there, so call
`export_rectools.export(model, "exported/sasrec")` there instead.
A saved model is a pickle, and loading it runs its code: export only files that you trust.
"""

import argparse
import copy
import json
import logging
import random
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

TOKENS = {"PAD": "[PAD]", "MASK": "[MASK]"}
LISTS = 100


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("saved", type=Path, help="the file that model.save wrote, or a .ckpt")
    parser.add_argument("out", type=Path, help="the files to write, without a suffix")
    arguments = parser.parse_args()
    if not arguments.saved.is_file():
        sys.exit(f"error: {arguments.saved} does not exist")
    if not all(map(find_spec, ("rectools", "pytorch_lightning", "onnx", "onnxscript"))):
        sys.exit("error: packages are missing; run pip install 'rectools[torch]' onnx onnxscript")
    # Lightning and torch print some twenty lines that would bury the result.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        model = load(arguments.saved)
    except Exception as error:  # Unpickling can raise anything.
        cause = " ".join(str(error).split())
        if "__main__" in cause:
            cause += "; call export_rectools.export(model, OUT) in the code that defines it"
        sys.exit(f"error: RecTools cannot load {arguments.saved}: {cause}")
    export(model, arguments.out)


def load(path: Path) -> Any:
    import torch
    from rectools.models import load_model
    from rectools.utils.misc import import_object

    if path.suffix != ".ckpt":
        return load_model(path)
    checkpoint = torch.load(path, map_location="cpu", weights_only=False)
    name = checkpoint.get("hyper_parameters", {}).get("model_config", {}).get("cls")
    if name is None:
        sys.exit(f"error: {path} is not the checkpoint of a RecTools model")
    model_class = import_object(name if "." in name else f"rectools.models.{name}")
    # Only training needs these functions, and they often live in a script that is not importable.
    # Loading resumes a trainer, which refuses a checkpoint that is past its last epoch.
    update = {
        "get_trainer_func": None,
        "get_val_mask_func": None,
        "epochs": checkpoint["epoch"] + 1,
    }
    return model_class.load_from_checkpoint(path, map_location="cpu", model_params_update=update)


def export(model: Any, out: Path | str) -> None:
    """Write OUT.onnx, OUT.items.txt and OUT.top.jsonl, and leave the model's weights unchanged."""
    import torch

    refuse_unsupported(model)
    preparator = model.data_preparator
    names = [TOKENS[token] for token in preparator.item_extra_tokens]
    names += map(str, preparator.get_known_item_ids())
    if len(set(names)) < len(names) or any(name.splitlines() != [name] for name in names):
        sys.exit("error: the item ids must differ as text, and each must fill exactly one line")
    mask = preparator.extra_token_ids.get("MASK")
    # BERT4Rec's mask token takes the last position, so it reads one item fewer.
    window = model.session_max_len - (mask is not None)
    lists = [json.dumps(row) for row in top_lists(model, window)]

    Path(out).parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        scorer(model, mask),
        # An example of one row would fix the batch size at one.
        (torch.full((2, window), len(names) - 1),),
        f"{out}.onnx",
        input_names=["history"],
        output_names=["scores"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        opset_version=18,
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    Path(f"{out}.items.txt").write_text("\n".join(names) + "\n", encoding="utf-8")
    Path(f"{out}.top.jsonl").write_text("\n".join(lists) + "\n")
    print(
        f"Next: tta4sr import {out}.onnx --item-ids {out}.items.txt --verify {out}.top.jsonl"
        " --dataset DATASET --trained-until DATE --out MODEL"
    )


def refuse_unsupported(model: Any) -> None:
    from rectools.models import BERT4RecModel, SASRecModel
    from rectools.models.nn.transformers.similarity import DistanceSimilarityModule

    if not isinstance(model, SASRecModel | BERT4RecModel):
        sys.exit(f"error: {type(model).__name__} is not among SASRecModel, BERT4RecModel")
    if not model.is_fitted:
        sys.exit("error: the model is not fitted; save it after model.fit")
    preparator = model.data_preparator
    needs = ["timestamps"] if getattr(preparator, "add_unix_ts", False) else []
    needs += getattr(preparator, "extra_cols", None) or []
    needs += [f"the token {token}" for token in preparator.item_extra_tokens if token not in TOKENS]
    if needs:
        sys.exit(f"error: the model needs {', '.join(needs)}, and tta4sr gives it only item ids")
    similarity = model.torch_model.similarity_module
    if not isinstance(similarity, DistanceSimilarityModule):
        sys.exit(f"error: the model scores with {type(similarity).__name__}, not by dot or cosine")


def scorer(model: Any, mask: int | None) -> Any:
    """A module from left-padded histories to the scores by which `recommend` ranks."""
    import torch
    from torch.nn.functional import normalize, pad

    backbone = copy.deepcopy(model.torch_model).cpu().eval()
    similarity = backbone.similarity_module
    cosine = similarity.distance == "cosine"
    with torch.no_grad():
        # Item features do not change between requests, so the graph holds only the finished table.
        table = backbone.item_model.get_all_embeddings()
        candidates = similarity.item_tower_forward(table)
        candidates = normalize(candidates) if cosine else candidates

    def merge_masks(future: torch.Tensor, padding: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        """Hide later positions and padding, but let each position attend to itself."""
        others = ~torch.eye(len(future), dtype=torch.bool)
        hidden = (future | padding[:, None]) & others
        return hidden[:, None].expand(-1, backbone.n_heads, -1, -1).flatten(0, 1)

    # RecTools' own version edits a diagonal in place, which torch cannot export.
    backbone._merge_masks = merge_masks

    class Scorer(torch.nn.Module):
        candidates: torch.Tensor

        def __init__(self) -> None:
            super().__init__()
            self.backbone = backbone
            self.register_buffer("table", table)
            self.register_buffer("candidates", candidates.T.contiguous())

        def forward(self, history: torch.Tensor) -> torch.Tensor:
            if mask is not None:
                history = pad(history, (0, 1), value=int(mask))
            states = self.backbone.encode_sessions({"x": history}, self.table)
            state = self.backbone.similarity_module.session_tower_forward(states[:, -1])
            return (normalize(state) if cosine else state) @ self.candidates

    return Scorer().eval()


def top_lists(model: Any, window: int) -> list[dict]:
    """RecTools' own top 10 for random histories, so that no user's history leaves with the file."""
    import pandas as pd
    from rectools import Columns
    from rectools.dataset import Dataset

    items = model.data_preparator.get_known_item_ids().tolist()
    draw = random.Random(0)
    # Some histories are longer than the window, so that a wrong window fails verification.
    lengths = [draw.randint(1, window + window // 2 + 1) for _ in range(LISTS)]
    histories = [draw.choices(items, k=length) for length in lengths]
    events = [
        (user, item, 1.0, pd.Timestamp(second, unit="s"))
        for user, history in enumerate(histories)
        for second, item in enumerate(history)
    ]
    columns = [Columns.User, Columns.Item, Columns.Weight, Columns.Datetime]
    dataset = Dataset.construct(pd.DataFrame(events, columns=columns))
    ranked = model.recommend(list(range(LISTS)), dataset, k=10, filter_viewed=False)
    tops = ranked.sort_values(Columns.Rank).groupby(Columns.User)[Columns.Item].agg(list)
    return [
        {"history": list(map(str, history)), "top": list(map(str, tops[user]))}
        for user, history in enumerate(histories)
    ]


if __name__ == "__main__":
    main()
