"""Writes version 4 of the dataset and policy formats, with the ranks and lists that they give.

Never remake these files: later code has to keep opening them. All their data is made up.
"""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import tta4sr
from tests.kinds import funnel
from tests.replay import market


def evaluate(out):
    tta4sr.evaluate(dataset="data", model="model", policy="policy", out=out, actors=0)


def recommend(policy, out):
    tta4sr.recommend(model="model", policy=policy, input="log.csv", top=3, out=out, actors=0)


if __name__ == "__main__":
    (folder := Path(__file__).with_name("version-4")).mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(folder):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        funnel.events(users=60).rename({"event_type": "what"}).write_csv("log.csv")
        funnel.items(range(30)).write_csv("items.csv")
        options = {"kind": "what", "target_kind": "purchase", "titles": "items.csv"}
        tta4sr.prepare("log.csv", out="data", **options, **market.DATES)
        market.trained("data", "model")
        swept = Path(scratch, "sweep")
        tta4sr.sweep(dataset="data", model="model", space="quick", seeds=1, out=swept, actors=0)
        given = {"policy": swept / "finalists/evidence", "titles": funnel.items([50])}
        tta4sr.refresh(model="model", input="log.csv", out="policy", **given)
        evaluate("run")
        recommend("policy", "top.parquet")
        shutil.rmtree("mlruns", ignore_errors=True)
