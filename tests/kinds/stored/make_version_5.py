"""Writes version 5 of the policy format, for the model and log of version 4, with its answers.

Never remake these files: later code has to keep opening them. All their data is made up.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import tta4sr
from tests.replay.market import END

OLDER = Path(__file__).with_name("version-4")
FOLDER = Path(__file__).with_name("version-5")
POLICY = "adapt+recent:counted=purchase+repeat:kind=view,fade=1h,weight=5"
FALLBACKS = "adapt+repeat:kind=view", "adapt+recent"


def answers(policy):
    """For one history: with times and kinds, with kinds, and with only its ids."""
    times, kinds = [END - 900, END - 60], ["purchase", "view"]
    found = tta4sr.Recommender.load(OLDER / "model", policy).recommend(
        [["i2", "i4"]] * 3, 5, times=[times, None, None], kinds=[kinds, kinds, None], now=END
    )
    return [dict(zip(one.items, one.scores, strict=True)) for one in found]


if __name__ == "__main__":
    given, log = {"model": OLDER / "model"}, OLDER / "log.csv"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        tta4sr.sweep(**given, dataset=OLDER / "data", space="quick", seeds=1, out="run", actors=0)
        file = Path("run/finalists/kept-current/policy.json")
        variants = [
            {"policy": text, "keep_seen": True, "in_place_of": POLICY} for text in FALLBACKS
        ]
        edits = {"policy": POLICY, "keep_seen": True, "fallbacks": variants}
        file.write_text(json.dumps(json.loads(file.read_text()) | edits))
        tta4sr.refresh(**given, policy=file, input=log, until="2024-01-12", out="first")
        tta4sr.refresh(**given, policy="first", input=log, out="second")
        shutil.copytree("second", FOLDER / "policy")
    (FOLDER / "answers.json").write_text(json.dumps(answers(FOLDER / "policy"), indent=1))
