"""A shop with baskets, repeats and items that are gone, judged by leave-one-out."""

import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tta4sr.analysis.conditions import warn_about
from tta4sr.data.dataset import Dataset
from tta4sr.durations import duration_of

pytestmark = pytest.mark.xdist_group("leave-one-out market")
LOG = market.events().filter(
    ~pl.col("item_id").str.ends_with("0") | (pl.col("timestamp") < market.START + 30 * market.DAY)
)


def sweep(folder, **options):
    LOG.write_csv(folder / "log.csv")
    tta4sr.prepare(folder / "log.csv", out=folder / "data", **{"split": "last"} | options)
    model = market.trained(folder / "data", folder / "model")
    (folder / "space.yaml").write_text("operators: {crop: {}}")
    given = {"dataset": folder / "data", "model": model, "space": folder / "space.yaml"}
    return tta4sr.sweep(**given, out=folder / "run", seeds=1, actors=0)


def test_the_verdict_says_how_it_may_mislead(tmp_path, capsys):
    metrics, data = sweep(tmp_path), Dataset.open(str(tmp_path / "data"))
    users = pl.from_arrow(data.read(["items", "times"]))
    tied = (users["times"].list[-1] == users["times"].list[-2]).mean()
    dropped = 1 - LOG.n_unique(["user_id", "item_id"]) / len(LOG)

    dormant, events = metrics["breakdown"]["dormant"], users.explode("items", "times")
    since = events["times"].max() - duration_of(dormant["after"])
    active = {data.item_ids[item] for item in events.filter(pl.col("times") > since)["items"]}
    histories = [[data.item_ids[item] for item in items[:-1]] for items in users["items"]]
    lists = tta4sr.Recommender.load(tmp_path / "model", tmp_path / "run").recommend(histories)
    stale = pl.Series([item not in active for found in lists for item in found.items]).mean()

    printed = capsys.readouterr().out
    for text in (
        "tta4sr prepare LOG --split replay",
        f"{stale:.1%} of the recommended slots",
        f"{tied:.0%} of the targets have the same time",
        f"{dropped:.0%} of the log's rows repeat",
    ):
        assert text in " ".join(metrics["verdict"]) and printed.index(text) < printed.index("H@5")
    assert stale > 0


def test_a_baseline_that_beats_the_model_is_in_the_headline_but_not_chosen(tmp_path):
    metrics = sweep(tmp_path, keep_repeats=True)
    rows = {role: row for row in metrics["policies"] for role in row["roles"]}
    assert rows["buy again"]["keep_seen"] and not metrics["keep_seen"] and "bestsellers" in rows
    assert "Plain buy-again lists beat the model" in metrics["verdict"][0]
    assert "stored in finalists/buy-again" in metrics["verdict"][0]
    assert "repeat" not in metrics["chosen"] and "--keep-seen" in " ".join(metrics["verdict"])


@pytest.mark.parametrize(("coverage", "slots", "count"), [(0.45, 0.01, 0), (0.3, 0.03, 2)])
def test_a_replay_warns_only_of_what_is_wrong(moving, coverage, slots, count):
    breakdown = {"coverage": {"none": 0.5, "trend": coverage}}
    breakdown["dormant"] = {"after": "60d", "slots": {"none": 0.4, "trend": slots}}
    assert len([*warn_about(Dataset.open(str(moving.dataset)), "trend", breakdown)]) == count
