"""What happens after a moment changes nothing before it."""

import json

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tests.replay.market import DAY, TEST, VALIDATION
from tta4sr.parts.registry import EVIDENCE


def changed_from(events, moment):
    """Other users, items and times from then on, among them items that sort before all others."""
    future = market.events(seed=1, users=400).filter(pl.col("timestamp") >= moment)
    future = future.with_columns(pl.col("item_id").str.replace("i1", "a"))
    return pl.concat([future, events.filter(pl.col("timestamp") < moment)])


@pytest.mark.parametrize(
    ("on", "moment"), [("validation", VALIDATION + 5 * DAY), ("test", TEST + 13 * DAY // 4)]
)
def test_later_events_change_no_earlier_rank(moving, tmp_path, on, moment):
    other = market.prepared(changed_from(moving.events, moment), tmp_path / "other")
    tta = ["none", "cmrsi", "tmask_r:average=probabilities", *(f"none+{kind}" for kind in EVIDENCE)]
    tta += ["recent", "none+tests.evidence.own_kinds.Companion"]
    earlier, later = [], []
    for dataset in moving.dataset, other:
        run = tmp_path / "run"
        tta4sr.evaluate(dataset=dataset, model=moving.model, tta=tta, on=on, out=run, actors=0)
        is_earlier = pl.col("time") < moment * 10**9
        earlier.append(market.ranks(run).filter(is_earlier))
        later.append(market.ranks(run).filter(~is_earlier))
    assert len(earlier[0]) > 100 * len(tta)
    assert earlier[0].equals(earlier[1]) and not later[0].equals(later[1])


def test_the_test_period_changes_no_weight_and_no_choice(moving, swept, tmp_path):
    other = market.prepared(changed_from(moving.events, TEST), tmp_path / "other")
    model = market.trained(other, tmp_path / "model")
    retrained = market.trained(other, tmp_path / "retrained", through="validation")
    for ours, theirs in (model, moving.model), (retrained, moving.retrained):
        weights = [(folder / "weights.safetensors").read_bytes() for folder in (ours, theirs)]
        assert weights[0] == weights[1]

    run = tmp_path / "run"
    metrics = tta4sr.sweep(dataset=other, model=model, space="quick", seeds=1, out=run, actors=0)
    trials = [
        pl.DataFrame(found["validation"]["trials"]).drop("seconds")
        for found in (metrics, swept.metrics)
    ]
    assert trials[0].equals(trials[1])
    ours, theirs = (json.loads((one / "policy.json").read_text()) for one in (run, swept.run))
    differing = {key for key in ours if ours[key] != theirs[key]}
    of_the_whole_log = {"evidence_sha256", "adapted_sha256", "evidence_until", "last_log"}
    assert differing <= {*of_the_whole_log, "judged_log", "watch"}
    assert not np.isclose(*(m["policies"][0]["ndcg_at_10"] for m in (metrics, swept.metrics)))
