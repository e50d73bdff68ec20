"""A blend that was tuned in a calm period must still be right when something happens."""

import json

import numpy as np
import polars as pl
import pytest
import torch

import tta4sr
from tests.replay import market
from tests.replay.market import DAY, END, START
from tta4sr.policy.text import Policy

ITEMS = 60
FADING = [
    f"{kind}:half_life={days}d" for kind in ("recent", "recent_cooccurrence") for days in (2, 60)
]
pytestmark = pytest.mark.xdist_group("calm shop")


class Youth(tta4sr.Evidence):
    """A user's own `novelty`."""

    @staticmethod
    def build(events):
        ages = events.until - events.first_times().clip(max=events.until)
        return {"score": 0.5 ** (ages / (3e9 * DAY)) * (ages > 0)}

    def score(self, histories):
        return self.tables["score"]


class FaintSuccessor(tta4sr.Evidence):
    """What the calm shop's users tend to take next, on a tiny scale."""

    @staticmethod
    def build(events):
        return {"number": np.array([int(item[1:]) for item in events.item_ids])}

    def score(self, histories):
        numbers = self.tables["number"]
        return torch.eq(numbers, numbers[histories[:, -1:]] + 1) / 1000


def calm_log():
    """Popularity never changes. The last items come two weeks before validation, and flop."""
    random, rows = np.random.default_rng(0), []
    appeal = 1 / np.arange(5, ITEMS + 5)
    for user in range(200):
        item = ITEMS
        for time in np.sort(random.integers(START, END, 15)):
            follows = item + 1 < ITEMS and random.random() < 0.3
            item = item + 1 if follows else random.choice(ITEMS, p=appeal / appeal.sum())
            rows.append((f"u{user}", f"i{item}", int(time)))
    rows += [(f"u{n}", f"i{ITEMS + 5 + n // 6}", START + 26 * DAY + n) for n in range(60)]
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("calm"), calm_log()
    market.trained(market.prepared(log, folder / "data"), folder / "model")
    launch = [(f"u{n}", "launch", END - 2 * DAY + 1000 * n) for n in range(150)]
    log.vstack(pl.DataFrame(launch, log.schema, orient="row")).write_csv(folder / "launch.csv")
    return folder


def tuned(calm, out, parts):
    """Role -> its row."""
    (out / "space.yaml").write_text(json.dumps({"replay_blend": parts}))
    given = {"dataset": calm / "data", "model": calm / "model", "space": out / "space.yaml"}
    metrics = tta4sr.sweep(**given, out=out / "run", seeds=1, actors=0)
    return {role: row for row in metrics["policies"] for role in row["roles"]}


def weights(row):
    return {part.name: part.weight for part in Policy.parse(row["policy"]).parts}


@pytest.mark.parametrize("youth", ["novelty:half_life=3d", f"{__name__}.Youth"])
def test_a_launch_reaches_those_who_have_not_had_it(calm, tmp_path, youth):
    rows = tuned(calm, tmp_path, [youth, "new_items", *FADING, "recent_transitions"])
    others = calm_log().filter(pl.col("user_id").str.slice(1).cast(int) >= 150).sort("timestamp")
    histories = others.group_by("user_id").agg("item_id")["item_id"].to_list()
    for role in "evidence", "blend without views":
        assert youth.partition(":")[0] not in weights(rows[role])
        policy, today = tmp_path / "run" / rows[role]["stored"], tmp_path / role
        tta4sr.refresh(model=calm / "model", policy=policy, input=calm / "launch.csv", out=today)
        lists = tta4sr.Recommender.load(calm / "model", today).recommend(histories, top=10)
        assert np.mean(["launch" in found.items for found in lists]) > 0.8


def test_an_own_part_that_clearly_helps_may_be_on_any_scale(calm, tmp_path):
    rows = tuned(calm, tmp_path, [name := f"{__name__}.FaintSuccessor", "popularity"])
    assert weights(rows["evidence"])[name] > 1000


def test_a_space_of_only_what_cannot_be_judged_leaves_the_model(calm, tmp_path):
    rows = tuned(calm, tmp_path, ["novelty:half_life=1d"])
    assert "novelty" not in rows["chosen"]["policy"]
