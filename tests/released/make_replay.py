"""Writes the files of a replay, from its dataset to a logged model.

Run it with the release to record on the path, and commit the new folder:

    PYTHONPATH=RELEASE_CHECKOUT python tests/released/make_replay.py tests/released/COMMIT

Like make.py, it uses the public API alone, and all its data is made up.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import tta4sr

ITEMS, USERS, DAYS = 60, 400, 40
START, DAY = 1_700_006_400, 86_400  # in seconds; a midnight
VALIDATION_FROM, TEST_FROM = "2023-12-07", "2023-12-19"
SPACES = {
    "sweep": {
        "operators": {"tmask_r": {"sigma": [0.5]}},
        "model_blend": ["backward", "cosine", "prior"],
        "replay_blend": [
            *["new_items", "recent:half_life=2d", "novelty:half_life=3d", "spectral", "repeat"],
            *["recent_cooccurrence:half_life=7d", "recent_transitions:half_life=7d"],
        ],
    },
    # With no evidence to beat them, the one-item answers are chosen, and so their tables stored.
    "answers": {"model_blend": ["forward", "backward", "similar", "cosine", "prior"]},
}
# Run folder -> the arguments of `evaluate`.
EVALUATIONS = {
    "by-policy": {"model": "model", "policy": "sweep/policy.json"},
    "by-answers": {"model": "model", "policy": "answers/policy.json"},
    "opaque": {"model": "opaque", "tta": ["none", "crop:m=2"], "keep_seen": False},
}
HISTORIES = [[f"i{(n + 2 * step) % 62}" for step in range(1 + n % 6)] for n in range(0, 62, 3)]
HISTORIES.append([])


def write_inputs():
    """Users walk round a ring of items, or take the latest launch. They turn back when validation
    starts, which the model cannot know."""
    random, rows = np.random.default_rng(0), []
    for user in range(USERS):
        item = random.integers(ITEMS - 10)
        for second in np.sort(random.integers(DAYS * DAY, size=random.integers(4, 12))):
            step = random.integers(1, 4) * (1 if second < 22 * DAY else -1)
            item = (item + step) % (ITEMS - 10)
            launch = ITEMS - 10 + second // (4 * DAY)
            rows.append(f"u{user},i{launch if random.random() < 0.15 else item},{START + second}")
    Path("log.csv").write_text("\n".join(["user_id,item_id,timestamp", *rows, ""]))
    Path("deny.txt").write_text("i7\n")
    for name, space in SPACES.items():
        Path(f"{name}.yaml").write_text(json.dumps(space) + "\n")


def import_opaque(scratch):
    """Random weights, so the check that they fit the dataset has to be overruled."""

    class Graph(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(41, 8), torch.nn.Linear(8, 41)

        def forward(self, history):
            return self.head(torch.tanh(self.table(history).mean(1) + self.table(history[:, -1])))

    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        example, axes = torch.ones(2, 6, dtype=torch.long), {"history": [0]}
        options = {"input_names": ["history"], "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(Graph().eval(), (example,), scratch / "graph.onnx", **options)
    (scratch / "ids.txt").write_text("\n".join(["[PAD]", *(f"i{n}" for n in range(40, 0, -1))]))
    given = {"item_ids": scratch / "ids.txt", "trained_until": VALIDATION_FROM, "force": True}
    tta4sr.import_model(scratch / "graph.onnx", dataset="data", out="opaque", **given)


def keep_logged_model(uri):
    """Without its copy of our code, and without the place where it was logged."""
    import mlflow

    logged = Path(mlflow.artifacts.download_artifacts(uri))
    shutil.copytree(logged / "data", "logged/data")
    text = re.sub(r"(?m)^artifact_path: .*\n", "", (logged / "MLmodel").read_text())
    Path("logged/MLmodel").write_text(text)


def evaluate(name, out):
    return tta4sr.evaluate(dataset="data", **EVALUATIONS[name], out=out, actors=0)[0]


def recommend(out):
    tta4sr.recommend(model="model", policy="refreshed", input="log.csv", out=out, top=3, actors=0)


def lists(policy):
    """`policy` is a folder, or the name of the opaque model."""
    given = ("opaque", "crop:m=2") if policy == "opaque" else ("model", policy)
    return list(map(asdict, tta4sr.Recommender.load(*given).recommend(HISTORIES, top=5)))


def predictions():
    import mlflow

    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree("logged", folder, dirs_exist_ok=True)
        Path(folder, "code").mkdir()
        served = mlflow.pyfunc.load_model(folder)
        return served.predict(pd.DataFrame({"history": HISTORIES}), {"top": 5})


def write_files(scratch):
    """Into the working folder, by relative paths, so that no file names a machine's folders."""
    write_inputs()
    dates = {"validation_from": VALIDATION_FROM, "test_from": TEST_FROM}
    tta4sr.prepare("log.csv", out="data", split="replay", keep_repeats=True, **dates)
    sizes = {"width": 8, "window": 6, "depth": 1, "epochs": 2, "keep_seen": False}
    tta4sr.train(dataset="data", out="model", **sizes, learning_rate=0.02, workers=0)
    import_opaque(scratch)
    for name in SPACES:
        given = {"space": f"{name}.yaml", "refresh_every": "1d", "deny": "deny.txt", "seeds": 1}
        tta4sr.sweep(dataset="data", model="model", out=name, **given, actors=0)
    tta4sr.refresh(model="model", policy="sweep", input="log.csv", out="refreshed")
    for name in EVALUATIONS:
        evaluate(name, f"runs/{name}")
    recommend("top.parquet")
    keep_logged_model(tta4sr.log_model(model="model", policy="refreshed"))


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    (folder / "replay").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(folder / "replay"):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        os.environ["MLFLOW_EXPERIMENT_NAME"] = "release"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        import mlflow

        mlflow.create_experiment("release", f"{scratch}/artifacts")
        write_files(Path(scratch))
        policies = [str(file.parent) for file in sorted(Path().rglob("policy.json"))]
        policies = [name for name in policies if not name.startswith("logged")]
        record = {"lists": {name: lists(name) for name in [*policies, "opaque"]}}
        record["predictions"] = predictions()
    (folder / "replay.json").write_text(json.dumps(record) + "\n")
