"""A replay against a plain reading of its rules, and against the figures of public logs."""

import math

import numpy as np
import polars as pl
import pytest
import torch

import tta4sr
from tests import toy
from tests.replay import market
from tests.replay.market import DAY, END, TEST, VALIDATION
from tta4sr import InputError
from tta4sr.backbones.card import ModelCard
from tta4sr.core.accuracy import per_request
from tta4sr.data.dataset import Dataset
from tta4sr.parts.registry import EVIDENCE, OPERATORS

BESTSELLERS = "recent:half_life=7d"
BUY_AGAIN = f"repeat:by=count,weight=1000+{BESTSELLERS}"


def evaluate(moving, out, *tta, **options):
    given = {"dataset": moving.dataset, "model": moving.model, "actors": 0} | options
    return tta4sr.evaluate(**given, tta=list(tta), out=out)[0]


def plain_ranks(events, every, keep_seen):
    """By count of earlier events. None stands for a miss."""
    rows, found = set(events.rows()), {}
    for user, item, time in rows:
        history = {i for u, i, t in rows if u == user and t < time}
        if time >= TEST and history:
            moment = time - (time - VALIDATION) % every
            earlier = [i for _, i, t in rows if t < moment and (keep_seen or i not in history)]
            counts = dict(zip(*np.unique(earlier, return_counts=True), strict=True))
            rank = item in counts and sum(count >= counts[item] for count in counts.values())
            found[user, item, time] = rank or None
    return found


@pytest.mark.parametrize(
    ("text", "every", "keep_seen"),
    [("1d", DAY, False), ("5d", 5 * DAY, True), ("never", END, True)],
)
def test_each_rank_uses_the_events_before_its_refresh(moving, tmp_path, text, every, keep_seen):
    evaluate(moving, tmp_path, "popularity", refresh_every=text, keep_seen=keep_seen)
    found = {
        (user, item, time // 10**9): rank if rank <= market.ITEMS else None
        for user, item, time, rank in market.ranks(tmp_path)[
            "user_id", "item_id", "time", "rank"
        ].rows()
    }
    assert found == plain_ranks(moving.events, every, keep_seen)


def test_every_basket_with_a_history_is_a_request(moving):
    data = Dataset.open(str(moving.dataset))
    baskets = moving.events.unique().group_by("user_id", "timestamp").len()
    is_first = pl.col("timestamp") == pl.min("timestamp").over("user_id")
    baskets = baskets.with_columns(is_first=is_first)
    for split, since, until in ("validation", VALIDATION, TEST), ("test", TEST, END):
        inside = baskets.filter(pl.col("timestamp").is_between(since, until, closed="left"))
        found = data.requests(split)
        rows = zip(found.user_ids.to_pylist(), found.times // 10**9, found.sizes, strict=True)
        assert sorted(rows) == sorted(inside.filter(~pl.col("is_first")).drop("is_first").rows())
        assert (np.diff(found.times) >= 0).all()
        assert data.manifest["replay"]["without_history"][split] == inside["is_first"].sum() > 0


def test_a_baskets_targets_share_one_ideal():
    ranks, sizes = np.array([1, 3, 50, 11, *range(1, 13)]), np.array([3, 1, 12])
    expected = (1 + 1 / 2) / (1 + 1 / math.log2(3) + 1 / 2)
    assert per_request(ranks, "ndcg_at_10", sizes) == pytest.approx([expected, 0, 1])
    assert per_request(ranks, "hit_at_10", sizes).tolist() == [1, 0, 1]


def test_a_model_knows_only_the_core_of_its_own_period(moving):
    for model, cutoff in (moving.model, VALIDATION), (moving.retrained, TEST):
        core, before = moving.events.unique().filter(pl.col("timestamp") < cutoff), None
        while before != (before := len(core)):
            core = core.filter(*(pl.len().over(side) >= 5 for side in ("user_id", "item_id")))
        catalogue = ModelCard.open(str(model)).catalogue
        counts = dict(zip(catalogue.ids.to_pylist(), catalogue.counts, strict=True))
        assert counts == dict(core["item_id"].value_counts().rows())
    assert Dataset.open(str(moving.dataset)).manifest["interactions"] == moving.events.n_unique()


def test_every_operator_and_kind_runs_and_only_what_reads_the_log_finds_new_items(moving, tmp_path):
    evaluate(moving, tmp_path, *OPERATORS, *(f"tmask_r+{kind}" for kind in EVIDENCE))
    known = ModelCard.open(str(moving.model)).catalogue.ids.to_pylist()
    new = market.ranks(tmp_path).filter(~pl.col("item_id").is_in(known))
    best = dict(new.group_by("policy").agg(pl.min("rank")).rows())
    assert len(best) == len(OPERATORS) + len(EVIDENCE)
    for policy, rank in best.items():
        assert (rank <= market.ITEMS) == ("+" in policy or policy.startswith("adapt")), policy


def test_a_retrained_model_is_not_judged_on_what_it_learned(moving, tmp_path):
    with pytest.raises(InputError, match="trained on the validation targets"):
        evaluate(moving, tmp_path / "run", "none", model=moving.retrained, on="validation")
    with pytest.raises(InputError, match="give it to `sweep` as --retrained"):
        tta4sr.sweep(dataset=moving.dataset, model=moving.retrained, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("every", "cause"),
    [("1s", "refreshes and the limit is"), ("0d", "must be a"), ("7", "must be a")],
)
def test_a_wrong_interval_is_refused(moving, tmp_path, every, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(moving, tmp_path / "run", "none", refresh_every=every)


def test_only_a_replay_is_refreshed(shop, tmp_path):
    with pytest.raises(InputError, match="needs a dataset from `prepare --split replay`"):
        evaluate(shop, tmp_path / "run", "none", refresh_every="1d")


def test_a_bot_is_named_before_it_fills_the_memory(moving, tmp_path):
    bot = pl.DataFrame({"user_id": "bot", "timestamp": TEST + np.arange(30_000)})
    bot = bot.select(
        "user_id", pl.format("i{}", pl.col("timestamp") % 2).alias("item_id"), "timestamp"
    )
    with pytest.raises(InputError, match="the requests of user 'bot'"):
        market.prepared(pl.concat([moving.events, bot]), tmp_path / "data")


def test_a_log_that_cannot_be_replayed_says_why(moving, tmp_path):
    with pytest.raises(InputError, match="no time column"):
        market.prepared(moving.events.drop("timestamp"), tmp_path / "data")
    with pytest.raises(InputError, match="has no times; use --split last"):
        market.prepared(moving.events.drop("timestamp"), tmp_path / "data", format="pairs")
    with pytest.raises(InputError, match=r"no user has .* in the test period"):
        market.prepared(moving.events, tmp_path / "data", test_from="2030-01-01")
    strangers = pl.when(pl.col("timestamp") >= TEST).then(pl.format("new{}", pl.row_index()))
    log = moving.events.with_columns(user_id=strangers.otherwise("user_id"))
    with pytest.raises(InputError, match=r"no user has .* in the test period"):
        market.prepared(log, tmp_path / "data")


@pytest.mark.parametrize(
    ("name", "cutoffs", "requests", "targets", "figures"),
    [
        ("beauty", [1394150400, 1399939200], [10360, 10736], 17525, [0.0594, 0.0491, 0.0161]),
        ("online-retail", [1320155040, 1321800000], [1436, 1579], 34680, [0.0385, 0.1154, 0.3039]),
        ("movietweetings", [1375229568, 1376776237], [9147, 8477], 8477, [0.0926, 0.0822, 0.0204]),
    ],
)
def test_public_logs(mirror, tmp_path, name, cutoffs, requests, targets, figures):
    """Bestsellers with seen items excluded and kept, and buy again. No model has a say in them."""
    dataset, model = tmp_path / "data", tmp_path / "model"
    log = mirror / "logs" / f"{name}.csv.gz"
    manifest = tta4sr.prepare(log, split="replay", keep_reloads=True, out=dataset)
    assert list(manifest["cutoffs"].values()) == [cutoff * 10**9 for cutoff in cutoffs]
    assert list(manifest["cases"].values()) == requests
    toy.model(ids=Dataset.open(str(dataset)).item_ids[:40]).save(str(model), {})
    given = {"dataset": dataset, "model": model, "out": tmp_path / "run", "actors": 0}
    (excluded,) = tta4sr.evaluate(**given, tta=BESTSELLERS, keep_seen=False)
    (kept,) = tta4sr.evaluate(**given, tta=[BESTSELLERS, BUY_AGAIN], keep_seen=True)
    assert (kept["counts"]["requests"], kept["counts"]["targets"]) == (requests[1], targets)
    assert [
        round(row["ndcg_at_10"], 4) for row in excluded["policies"] + kept["policies"]
    ] == figures


def test_a_numbered_checkpoint_does_not_know_items_that_came_later(moving, tmp_path):
    launches = moving.events.group_by("item_id").agg(pl.min("timestamp")).sort("timestamp")
    numbers = {item: number for number, item in enumerate(launches["item_id"], 1)}
    log = moving.events.with_columns(pl.col("item_id").replace_strict(numbers))
    known = (launches["timestamp"] < VALIDATION).sum()
    shapes = {"item_embeddings.weight": (known + 2, 8), "dense.weight": (8, 4), "dense.bias": (8,)}
    shapes |= {"gru_layers.weight_ih_l0": (12, 8), "gru_layers.weight_hh_l0": (12, 4)}
    torch.save({name: torch.randn(shape) for name, shape in shapes.items()}, tmp_path / "gru.pt")
    dataset, out = market.prepared(log, tmp_path / "data"), tmp_path / "model"
    tta4sr.import_model(
        tmp_path / "gru.pt", dataset=dataset, out=out, targets_unseen=True, force=True
    )
    assert len(ModelCard.open(str(out)).catalogue) == known < len(numbers)
