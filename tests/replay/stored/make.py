"""Writes version 2 of the dataset, run and policy formats, with the lists that they give.

Never remake these files: later code has to keep opening them. All their data is made up.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

import tta4sr
from tests.replay import market
from tta4sr.parts.registry import EVIDENCE

HISTORIES = [[f"i{(n * step) % 95}" for step in range(1, 2 + n % 5)] for n in range(12)] + [[]]


def evaluate(out):
    return tta4sr.evaluate(dataset="data", model="model", policy="policy", out=out, actors=0)


def lists():
    found = tta4sr.Recommender.load("model", "policy").recommend(HISTORIES, top=5)
    return [asdict(recommendation) for recommendation in found]


if __name__ == "__main__":
    (folder := Path(__file__).with_name("version-2")).mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(folder):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        market.trained(market.prepared(market.events(users=80), "data"), "model")
        swept = Path(scratch, "sweep")
        tta4sr.sweep(dataset="data", model="model", space="quick", seeds=1, out=swept, actors=0)
        policy = json.loads((swept / "policy.json").read_text())
        policy["policy"] = "+".join(["none", *EVIDENCE])  # tuning drops some kinds
        (swept / "policy.json").write_text(json.dumps(policy))
        tta4sr.refresh(model="model", policy=swept, input="data.csv", out="policy")
        evaluate("run")
        shutil.rmtree("mlruns")
        Path("lists.json").write_text(json.dumps(lists()) + "\n")
