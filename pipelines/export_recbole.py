#!/usr/bin/env python
"""Export a RecBole model for `tta4sr import`.

Copy this file into your RecBole environment, `pip install safetensors` there, and run it in the
folder that you trained in:

    python export_recbole.py saved/SASRec-Jan-01-2025_12-00-00.pth exported/SASRec

It writes SASRec.safetensors, SASRec.json and, for `import --verify`, SASRec.top.jsonl.
A RecBole checkpoint is a pickle, and loading it runs its code: export only files that you trust.
"""

import argparse
import json
import random
import sys
from pathlib import Path
from typing import Any

MODELS = ("SASRec", "GRU4Rec", "NARM", "NextItNet", "LightSANs")
SETTINGS = ("MAX_ITEM_LIST_LENGTH", "n_heads", "hidden_act", "layer_norm_eps", "dilations")
LISTS = 100


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint", type=Path, help="the .pth file that RecBole saved")
    parser.add_argument("out", type=Path, help="the files to write, without a suffix")
    parser.add_argument("--data", help="the folder of the dataset's .inter file, if it has moved")
    arguments = parser.parse_args()
    if not arguments.checkpoint.is_file():
        sys.exit(f"error: {arguments.checkpoint} does not exist")

    import torch
    from recbole.data import create_dataset
    from recbole.utils import get_model
    from safetensors.torch import save_file

    checkpoint = torch.load(arguments.checkpoint, map_location="cpu", weights_only=False)
    config = checkpoint["config"]
    if config["model"] not in MODELS:
        sys.exit(f"error: {config['model']} is not among {', '.join(MODELS)}")
    config["device"] = torch.device("cpu")
    config["data_path"] = arguments.data or config["data_path"]
    if not Path(config["data_path"]).is_dir():
        sys.exit(f"error: the item ids are in {config['data_path']}, which is missing; give --data")

    # The checkpoint has no item ids, so they come from reading the data as training did.
    dataset = create_dataset(config)
    tokens = dataset.field2id_token[dataset.iid_field].tolist()
    rows = len(checkpoint["state_dict"]["item_embedding.weight"])
    if rows != len(tokens):
        sys.exit(f"error: the data gives {len(tokens)} items and the model has {rows}; it changed")
    model = get_model(config["model"])(config, dataset)
    model.load_state_dict(checkpoint["state_dict"])
    with torch.no_grad():
        lists = [json.dumps(top_list(model.eval(), tokens, seed)) for seed in range(LISTS)]

    out = arguments.out
    out.parent.mkdir(parents=True, exist_ok=True)
    save_file({k: v.contiguous() for k, v in model.state_dict().items()}, f"{out}.safetensors")
    settings = {key: config[key] for key in SETTINGS if config[key] is not None}
    description = {"model": config["model"], "config": settings, "item_tokens": tokens}
    Path(f"{out}.json").write_text(json.dumps(description))
    Path(f"{out}.top.jsonl").write_text("\n".join(lists) + "\n")
    print(
        f"Next: tta4sr import {out}.safetensors --verify {out}.top.jsonl"
        " --dataset DATASET --trained-until DATE --out MODEL"
    )


def top_list(model: Any, tokens: list, seed: int) -> dict:
    """RecBole's own top 10 for a random history, so that no user's history leaves with the file."""
    import torch

    draw = random.Random(seed)
    history = draw.choices(range(1, len(tokens)), k=draw.randint(1, model.max_seq_length))
    padded = history + [0] * (model.max_seq_length - len(history))
    batch = {
        model.ITEM_SEQ: torch.tensor([padded]),
        model.ITEM_SEQ_LEN: torch.tensor([len(history)]),
    }
    scores = model.full_sort_predict(batch)[0, 1:]
    top = (scores.topk(min(10, len(scores))).indices + 1).tolist()
    return {"history": [tokens[item] for item in history], "top": [tokens[item] for item in top]}


if __name__ == "__main__":
    main()
