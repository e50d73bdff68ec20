"""Times and kinds of a request's events: in parts, in the sweep, and in serving."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import tta4sr
from tests import toy
from tests.replay import market
from tests.replay.market import DAY, START, TEST
from tta4sr import PAD, InputError, Recommender, Views, operator
from tta4sr.policy.text import Part, Policy

ITEMS, MOMENT = 60, TEST + 4 * DAY
SPACE = """
operators: {tmask_r: {sigma: [0.5]}, session: {pause: [30m]}}
blend:
  - recent
  - recent_cooccurrence
  - recent_transitions:kind=*,counted=*
  - recent:counted=*
  - recent_cooccurrence:fade=10m
"""
EVERY_WAY = (
    "session+tmask_age+none:kind=purchase+forward:kind=view+tests.replay.test_context.fresh_buys"
    "+recent:fade=1d,counted=purchase+repeat:by=count,fade=2d,kind=view+spectral:fade=3d"
    "+recent_transitions:kind=purchase,counted=purchase+cooccurrence:counted=view,fade=1h"
)


@operator(needs=["times", "kinds", "embeddings"])
def fresh_buys(batch, days: float = 9.0):
    """The latest item, and those recent purchases that resemble it."""
    vectors = batch.embed(batch.items)
    is_alike = (vectors * vectors[:, :, -1:]).sum(3) > 0
    kept = is_alike & batch.is_kind("Purchase") & (batch.seconds < days * DAY)
    return Views(batch.items.masked_fill(~(kept | (batch.ages == 0)), PAD))


def shop(seed=0, users=330):
    """Views are noise. In a visit a user buys items in a row, and the next starts anywhere."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        for day in random.choice(62, 3, replace=False):
            time, item = START + int(day) * DAY + user, int(random.integers(ITEMS))
            for step in range(3):
                rows.append(
                    (f"u{user}", f"i{(item + step) % ITEMS}", time := time + 20, "purchase")
                )
                for viewed in random.choice(ITEMS, 4, replace=False):
                    rows.append((f"u{user}", f"i{viewed}", time := time + 20, "view"))
            rows.append((f"u{user}", f"i{random.integers(ITEMS)}", time + 20, "dislike"))
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "event_type"], orient="row")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("context"), shop()
    dataset = market.prepared(log, folder / "data", target_kind="purchase")
    given = {"dataset": dataset, "model": market.trained(dataset, folder / "model"), "actors": 0}
    (folder / "space.yaml").write_text(SPACE)
    run = folder / "run"
    metrics = tta4sr.sweep(**given, space=folder / "space.yaml", seeds=1, keep_seen=True, out=run)
    rows = {role: row for row in metrics["policies"] for role in row["roles"]}
    return SimpleNamespace(**given, log=log, run=run, metrics=metrics, rows=rows)


def at_moment(tuned, folder, **edits):
    (folder / "policy.json").write_text(
        json.dumps(json.loads((tuned.run / "policy.json").read_text()) | edits)
    )
    until = datetime.fromtimestamp(MOMENT, UTC).isoformat()
    given = {"model": tuned.model, "input": tuned.log, "until": until}
    tta4sr.refresh(**given, policy=folder / "policy.json", out=folder / "fresh")
    return folder / "fresh"


def assert_served_as_replayed(tuned, policy, ranks, sent):
    recommender = Recommender.load(tuned.model, policy)
    due = ranks.filter(pl.col("time").is_between(MOMENT * 10**9, (MOMENT + DAY) * 10**9))
    for user, item, time, rank in due["user_id", "item_id", "time", "rank"].rows():
        past = tuned.log.filter(pl.col("timestamp") * 10**9 < time, user_id=user).sort("timestamp")
        past = past if "kinds" in sent else past.filter(pl.col("event_type") != "dislike")
        known = {"times": [past["timestamp"]], "now": time, "kinds": [past["event_type"]]}
        (found,) = recommender.recommend([past["item_id"]], ITEMS, **{k: known[k] for k in sent})
        own = found.scores[found.items.index(item)]
        assert sum(score >= own for score in found.scores) == rank
    assert len(due) > 20


def test_the_sweep_finds_that_purchases_predict_and_views_do_not(tuned):
    parts = Policy.parse(tuned.rows["with kinds"]["policy"]).parts
    weights = {part.kind: part.weight for part in parts if part.kind}
    assert weights["purchase"] > 5 * abs(weights.get("view", 0))
    score = {role: row["ndcg_at_10"] for role, row in tuned.rows.items()}
    assert score["chosen"] > 1.3 * score["without times"]
    said = " ".join([*tuned.metrics["verdict"], tuned.metrics["summary"]["policy"]])
    assert "A weight for each kind of event changes N@10 by +" in said
    assert f"only ids gets N@10 {score['without times']:.4f}" in said
    assert "(by purchase events)" in said and "TTA helps" not in said


@pytest.mark.parametrize(
    ("sent", "role"),
    [(["times", "now", "kinds"], "chosen"), (["kinds"], "with kinds"), ([], "without times")],
)
def test_served_ranks_are_the_replayed_ones(tuned, tmp_path, sent, role):
    ranks = market.ranks(tuned.run).filter(policy=tuned.rows[role]["policy"])
    assert_served_as_replayed(tuned, at_moment(tuned, tmp_path), ranks, sent)


def evaluated(tuned, out, **given):
    given = {"dataset": tuned.dataset, "model": tuned.model, "actors": 0} | given
    tta4sr.evaluate(**given, out=out)
    return market.ranks(out)


def test_every_way_to_read_them_is_served_as_replayed(tuned, tmp_path):
    policy = at_moment(tuned, tmp_path, policy=EVERY_WAY)
    ranks = evaluated(tuned, tmp_path / "run", policy=policy)
    assert_served_as_replayed(tuned, policy, ranks, ["times", "now", "kinds"])
    with pytest.raises(InputError, match="reads each event's kinds and times"):
        Recommender.load(tuned.model, policy).recommend([["i1"]])


def test_later_events_change_no_earlier_rank(tuned, tmp_path):
    is_early, ranks = pl.col("timestamp") < MOMENT, []
    later = shop(seed=1).filter(~is_early, pl.col("event_type") != "view")
    log = pl.concat([tuned.log.filter(is_early), later])
    for dataset in tuned.dataset, market.prepared(log, tmp_path / "other", target_kind="purchase"):
        found = evaluated(tuned, tmp_path / "run", dataset=dataset, tta=[EVERY_WAY])
        ranks.append(found.filter(pl.col("time") < MOMENT * 10**9))
    assert len(ranks[0]) > 100 and ranks[0].equals(ranks[1])


def test_each_history_of_a_call_gets_the_weights_for_what_it_brings(tuned):
    recommender, history = Recommender.load(tuned.model, tuned.run), ["i1", "i9"]
    times, kinds = [[TEST, TEST + 9], None, None], [["purchase", "view"], None, ["view"] * 2]
    together = recommender.recommend([history] * 3, times=times, kinds=kinds, now=TEST + 20)
    for found, own_times, own_kinds in zip(together, times, kinds, strict=True):
        given = {"times": [own_times], "kinds": [own_kinds], "now": [TEST + 20]}
        assert found.items == recommender.recommend([history], **given)[0].items
    assert together[0].items[0] == "i2" and together[0].scores != together[1].scores


def test_nightly_lists_read_kinds_but_no_times(tuned, tmp_path):
    nightly = tuned.rows["nightly lists"]["runs_policy"]
    assert "times" not in Policy.parse(nightly).context
    for text, sent in ("none:kind=purchase", ["kinds"]), ("session", ["times", "now"]):
        given = {"model": tuned.model, "input": tuned.log, "policy": text, "actors": 0}
        tta4sr.recommend(**given, out=tmp_path / "top.parquet")
        past, end = tuned.log.filter(user_id="u7").sort("timestamp"), tuned.log["timestamp"].max()
        known = {"times": [past["timestamp"]], "now": end, "kinds": [past["event_type"]]}
        (found,) = Recommender.load(tuned.model, text).recommend([past["item_id"]], **known)
        listed = pl.read_parquet(tmp_path / "top.parquet").filter(user_id="u7")
        assert listed["item_id"].to_list() == found.items, sent


NOON = datetime(2024, 1, 6, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "noon",
    [
        NOON.replace(tzinfo=None),
        NOON.astimezone(timezone(timedelta(hours=-5))),
        "2024-01-06T13:00:00+01:00",
        NOON.timestamp(),
        int(NOON.timestamp()) * 1000,
        NOON.timestamp() * 1e9,
        np.datetime64("2024-01-06T12:00"),
        pd.Timestamp(NOON),
    ],
)
def test_a_time_may_be_given_in_any_usual_form(tuned, noon):
    recommender = Recommender.load(tuned.model, "tmask_age:power=0.2")
    given = {"histories": [["i1", "i2"]], "now": "2024-01-06T12:01"}
    expected = recommender.recommend(**given, times=[[TEST - DAY, TEST + DAY // 2]])
    assert recommender.recommend(**given, times=[[date(2024, 1, 5), noon]]) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"times": [[TEST, TEST - 1]]}, "in order, oldest first"),
        ({"times": [[TEST]]}, "2 items and 1 times"),
        ({"times": [TEST, TEST]}, "times needs one list of times"),
        ({"times": [[TEST, TEST + 2]], "now": TEST + 1}, "is after now"),
        ({"times": [[TEST, TEST]], "now": [TEST, TEST]}, "now needs one time"),
        *(
            ({"times": [[TEST, bad]]}, "cannot read")
            for bad in (None, np.nan, "soon", True, pd.NaT)
        ),
        ({"times": [[1, 2]]}, "no dates, so give `now`"),
        ({"now": "junk"}, "cannot read"),
        ({"kinds": [["view"]]}, "2 items and 1 kinds"),
        ({"kinds": ["view"]}, "kinds needs one list of names"),
        ({"kinds": [["view", "buy"]]}, "no events of the kind 'buy'"),
        ({"kinds": [["view", {}]]}, "a kind must be a name"),
    ],
)
def test_a_wrong_request_names_its_cause(tuned, given, cause):
    with pytest.raises(InputError, match=cause):
        Recommender.load(tuned.model, tuned.run).recommend([["i1", "i2"]], **given)


def test_an_items_events_at_one_time_count_once_as_in_the_dataset(tuned):
    recommender = Recommender.load(tuned.model, tuned.run)
    given = {"times": [[TEST] * 2, [TEST]], "kinds": [["view", "purchase"], ["purchase"]]}
    both, one = recommender.recommend([["i1", "i1"], ["i1"]], **given, now=TEST)
    assert both == one


def test_a_dislike_is_no_event_and_is_not_recommended(tuned):
    recommender = Recommender.load(tuned.model, tuned.run, keep_seen=False)
    (plain,) = recommender.recommend([["i1"]], 11, kinds=[["purchase"]])
    (found,) = recommender.recommend([["i1", plain.items[0]]], kinds=[[" PURCHASE", "Dislike"]])
    assert found.items == plain.items[1:]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recent:counted=buy", "kind 'buy', and the dataset has none"),
        ("none:fade=1d", "parameter"),
        ("recent:adapt=all", "parameter"),
    ],
)
def test_a_wrong_part_names_its_cause(tuned, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        evaluated(tuned, tmp_path / "run", tta=[text])


@pytest.mark.parametrize("name", ["Add to cart", "a+b,c=d:e/f.json", "*", "Køb", "(empty)"])
def test_any_name_of_a_kind_round_trips(name):
    part = Part.of("recent_transitions", {"kind": name, "counted": name})
    assert Policy.parse(f"{part}+none").parts[0] == part and part.kinds == [name.casefold()]
    assert "/" not in f"{part}{part.source}"


def test_a_session_ends_at_a_pause():
    """The toy's events are 0, 10, 40 and 90 minutes old."""
    for pause, expected in ("5m", [4]), ("10m", [3, 4]), ("30m", [2, 3, 4]), ("1h", [1, 2, 3, 4]):
        assert toy.views(f"session:pause={pause}", [[1, 2, 3, 4], [7]]) == [[expected], [[7]]]


def test_an_item_is_masked_with_odds_that_follow_its_age():
    (views,) = toy.raw_views(
        "tmask_age:sigma=0.25,power=0.5,m=256", [[1, 2, 3, n] for n in range(20)]
    )
    odds = (1 + torch.tensor([5400, 2400, 600, 0])).sqrt()
    removed = (views.items == PAD).float().mean((0, 1))
    assert torch.allclose(removed, odds / odds.sum(), atol=0.02)
