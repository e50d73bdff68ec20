"""The rows, the verdict and the charts of a sweep under replay."""

import json

import pytest

import tta4sr
from tests.replay import market
from tta4sr.evaluation import evaluator, shards
from tta4sr.policy.text import Policy


def by_role(metrics):
    return {role: row for row in metrics["policies"] for role in row["roles"]}


def test_the_chosen_policy_beats_the_model_and_the_plain_baselines(swept):
    rows, chosen = by_role(swept.metrics), by_role(swept.metrics)["chosen"]
    for rival in "none", "retrained", "bestsellers", "buy again":
        assert chosen["ndcg_at_10"] > rows[rival]["ndcg_at_10"]
    assert swept.metrics["decision"] == "ship"
    assert rows["retrained"]["policy"] == "retrained on 2024-01-06"
    assert rows["retrained"]["keep_seen"] == rows["none"]["keep_seen"]
    assert rows["buy again"]["keep_seen"] and swept.metrics["keep_seen"] == chosen["keep_seen"]
    has_model = Policy.parse(chosen["policy"]).uses_model
    assert ("has no model in it" in " ".join(swept.metrics["verdict"])) != has_model


def test_eval_repeats_each_row_and_each_point_of_the_refresh_chart(moving, swept, tmp_path):
    def ndcg(model, **options):
        given = {"dataset": moving.dataset, "model": model, "out": tmp_path / "run", "actors": 0}
        return tta4sr.evaluate(**given, **options)[0]["policies"][0]["ndcg_at_10"]

    for row in swept.metrics["policies"]:
        if "nightly lists" in row["roles"]:  # test_nights.py repeats that one with `recommend`
            continue
        model = moving.retrained if "runs_policy" in row else moving.model
        text = row.get("runs_policy", row["policy"])
        assert ndcg(model, tta=text, keep_seen=row["keep_seen"]) == pytest.approx(row["ndcg_at_10"])
    points = {p["refresh_every"]: p["ndcg_at_10"] for p in swept.metrics["by_refresh"]}
    for every, value in points.items():
        assert ndcg(moving.model, policy=swept.run, refresh_every=every) == pytest.approx(value)
    assert points["1d"] > points["never"]


def test_a_given_seen_rule_holds_for_every_row(moving, tmp_path):
    (space := tmp_path / "space.yaml").write_text(json.dumps({"blend": ["recent", "spectral"]}))
    given = {"dataset": moving.dataset, "model": moving.model, "space": space, "actors": 0}
    metrics = tta4sr.sweep(**given, keep_seen=False, refresh_every="1h", out=tmp_path / "run")
    assert not any(row["keep_seen"] for row in metrics["policies"])
    assert "buy again" not in by_role(metrics) and metrics["replay"]["refresh_every"] == "1h"


def test_an_interrupted_replay_resumes_to_the_same_ranks(moving, tmp_path, monkeypatch):
    given = {"dataset": moving.dataset, "model": moving.model, "actors": 0}
    given["tta"] = ["none", "tmask_r+recent+recent_cooccurrence+spectral+repeat"]
    tta4sr.evaluate(**given, out=tmp_path / "whole")

    monkeypatch.setattr(shards, "_MOST_USERS", 40)
    call, started = evaluator.Evaluator.__call__, []

    def interrupted_once(self, shard):
        started.append(shard.number)
        if len(started) == 3:
            raise KeyboardInterrupt
        call(self, shard)

    monkeypatch.setattr(evaluator.Evaluator, "__call__", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tta4sr.evaluate(**given, out=tmp_path / "run")
    tta4sr.evaluate(**given, out=tmp_path / "run")
    assert started[:5] == [0, 1, 2, 2, 3]
    assert market.ranks(tmp_path / "run").equals(market.ranks(tmp_path / "whole"))


@pytest.mark.slow
def test_ray_chooses_and_ranks_alike(ray_head, moving, swept, tmp_path):
    given = {"dataset": moving.dataset, "model": moving.model, "retrained": moving.retrained}
    metrics = tta4sr.sweep(**given, space="quick", seeds=1, out=tmp_path / "run")
    assert metrics["chosen"] == swept.metrics["chosen"]
    assert market.ranks(tmp_path / "run").equals(market.ranks(swept.run))
