"""A shop with baskets, repeats and items that are gone, judged by leave-one-out."""

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tta4sr.core.durations import duration_of
from tta4sr.data.dataset import Dataset

pytestmark = pytest.mark.xdist_group("leave-one-out market")
LOG = market.events().filter(
    ~pl.col("item_id").str.ends_with("0") | (pl.col("timestamp") < market.START + 30 * market.DAY)
)


def sweep(folder, log=LOG, space="operators: {crop: {}}", split="last", **options):
    log.write_csv(folder / "log.csv")
    tta4sr.prepare(folder / "log.csv", out=folder / "data", split=split, **options)
    model = market.trained(folder / "data", folder / "model")
    (folder / "space.yaml").write_text(space)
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

    printed = " ".join(capsys.readouterr().out.split())
    for text in (
        "tta4sr prepare LOG --split replay",
        f"{stale:.1%} of the recommended slots",
        f"{tied:.0%} of the targets have the same time",
        f"{dropped:.0%} of the log's rows repeat",
    ):
        assert text in " ".join(metrics["verdict"]) and printed.index(text) < printed.index("H@10")
    assert stale > 0


def test_a_baseline_that_beats_the_model_is_in_the_headline_but_not_chosen(tmp_path):
    metrics = sweep(tmp_path, keep_repeats=True)
    rows = {role: row for row in metrics["policies"] for role in row["roles"]}
    assert rows["buy again"]["keep_seen"] and "bestsellers" in rows
    assert "Plain buy-again lists beat the model" in metrics["verdict"][0]
    assert "stored in finalists/buy-again" in metrics["verdict"][0]
    assert "repeat" not in metrics["chosen"]


def test_buy_again_can_be_chosen_outside_a_replay(tmp_path):
    """Each user often returns to an item of their own, which the model hardly learns."""
    favourite = "own-" + pl.col("user_id")
    is_favourite = pl.Series(np.random.default_rng(0).random(len(LOG)) < 0.6)
    item = pl.when(is_favourite).then(favourite).otherwise("item_id")
    log = LOG.with_columns(item_id=item, timestamp=pl.col("timestamp") + pl.int_range(len(LOG)))
    metrics = sweep(tmp_path, log, "blend: [trend]", keep_repeats=True)
    assert metrics["summary"]["choice"] == "buy again" and metrics["keep_seen"]


def test_a_log_with_no_order_is_refused_but_large_baskets_are_replayed(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"i{item}", market.START + (10 * visit + user % 10) * market.DAY)
        for user in range(60)
        for visit in range(4)
        for item in 100 * visit + random.choice(100, 60, replace=False)
    ]
    log = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    with pytest.raises(tta4sr.InputError, match=r"no order to predict.*--split replay"):
        sweep(tmp_path, log)
    assert not [*tmp_path.glob("*run*")]
    # The held-back requests begin once the last visit's items have outsold those of the one before.
    dates = {"validation_from": "2023-12-12", "test_from": "2023-12-23"}
    metrics = sweep(tmp_path, log, "blend: [recent]", "replay", **dates)
    assert metrics["summary"]["choice"] == "bestsellers"


def test_targets_out_of_the_models_reach_are_stated_beside_the_gain(tmp_path):
    """From the cut-off on, half of the events are of items that last three days."""
    era = (pl.col("timestamp") // (3 * market.DAY)).cast(pl.String)
    is_news = (pl.col("timestamp") >= market.VALIDATION) & (pl.int_range(len(LOG)) % 2 == 0)
    log = LOG.with_columns(item_id=pl.when(is_news).then("news" + era).otherwise("item_id"))
    metrics = sweep(tmp_path, log, split="replay", **market.DATES)
    targets = market.ranks(tmp_path / "run").filter(policy="none")
    firsts = log.group_by("item_id").agg(first=pl.col("timestamp").min())
    day = pl.col("time") // 10**9 // market.DAY
    too_new = targets.join(firsts, "item_id").filter(pl.col("first") // market.DAY >= day)
    known = 1 - metrics["counts"]["unknown_targets"] / len(targets)
    assert metrics["counts"]["too_new_targets"] == len(too_new)
    assert f"could list {len(too_new) / len(targets):.0%} of" in metrics["summary"]["gain"]
    assert f"knows only {known:.0%} of" in metrics["summary"]["gain"]
    assert "A retrained model, which knows more of the targets" in metrics["summary"]["tta"]
