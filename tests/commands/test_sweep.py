import json
from unittest.mock import Mock

import polars as pl
import pytest

from tests.commands.helpers import read_ranks
from tta4sr import storage, sweep
from tta4sr.report import templates
from tta4sr.workflows import ranking_run

OWN = "tests.commands.own_operators.latest"
SPACE = {"operators": {OWN: {"keep": [1, 3, 13]}, "crop": {"ratio": [0.2, 0.8]}}, "m": [2, 5]}


def test_per_operator_with_a_failing_trial_and_an_interruption(
    ray_head, shop, tmp_path, monkeypatch
):
    (tmp_path / "space.yaml").write_text(json.dumps(SPACE))
    given = {"dataset": shop.dataset, "model": shop.model, "space": tmp_path / "space.yaml"}
    given |= {"out": tmp_path / "run", "per_operator": True, "max_users": 500, "seeds": 1}
    trials = ".run.partial/*/work/trials/"
    rank, seen = ranking_run.RankingRun.rank, []

    def interrupted_once(*arguments):
        files = tmp_path.glob(f"{trials}*.json")
        seen.append({file.name: json.loads(file.read_text()) for file in files})
        if len(seen) == 1:
            raise KeyboardInterrupt
        return rank(*arguments)

    monkeypatch.setattr(ranking_run.RankingRun, "rank", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sweep(**given)
    assert not (tmp_path / "run").exists()
    lost = min(seen[0])
    next(tmp_path.glob(trials + lost)).unlink()
    metrics = sweep(**given, actors=1)

    first, second = seen
    assert len({outcome["worker"] for outcome in first.values()}) <= 2 < len(first)  # reused
    assert [name for name in first if first[name] != second[name]] == [lost]
    (failed,) = [t for t in metrics["validation"]["trials"] if t["status"] == "failed"]
    assert failed["policy"] == f"{OWN}:keep=13" and "unlucky" in metrics["notes"][-1]
    assert metrics["counts"]["users"] == 500
    roles = ", ".join(pl.read_csv(tmp_path / "run" / "results.csv")["role"]).split(", ")
    assert {OWN, "crop", "none", "control"} <= set(roles)
    assert "\nlatest:keep=" in (tmp_path / "run" / "results.tex").read_text()


def test_a_trial_that_cannot_write_ends_the_sweep_instead_of_losing(shop, tmp_path, monkeypatch):
    def full(location, value):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage, "write_json", full)
    with pytest.raises(OSError, match="No space left"):
        sweep(dataset=shop.dataset, model=shop.model, out=tmp_path / "run", actors=0)


def interrupted_at_the_report(monkeypatch, tmp_path, shop, operators):
    """Returns the arguments, with which the sweep can be resumed."""
    (tmp_path / "space.yaml").write_text(json.dumps({"operators": operators}))
    given = {"dataset": shop.dataset, "model": shop.model, "space": tmp_path / "space.yaml"}
    given |= {"out": tmp_path / "run", "seeds": 1, "actors": 0}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("TEST_FLAKY", "1")
        patch.setattr(templates, "render", Mock(side_effect=KeyboardInterrupt))
        sweep(**given)
    return given


def test_a_resumed_sweep_publishes_no_ranks_of_its_earlier_finalists(shop, tmp_path, monkeypatch):
    """A trial that failed at first wins after the interruption, and needs fewer shards."""
    own = "tests.commands.own_operators"
    operators = {f"{own}.oldest": {}, f"{own}.flaky": {"keep": [0, 9]}}
    metrics = sweep(**interrupted_at_the_report(monkeypatch, tmp_path, shop, operators))
    ranks, policies = read_ranks(tmp_path / "run"), [row["policy"] for row in metrics["policies"]]
    assert f"{own}.flaky:keep=9" in policies
    assert set(ranks["policy"]) == set(policies)
    assert len(ranks) == metrics["counts"]["users"] * len(policies)


def test_a_space_without_evidence_builds_only_the_counts_of_its_rivals(shop, tmp_path, monkeypatch):
    interrupted_at_the_report(monkeypatch, tmp_path, shop, {"crop": {}})
    (built,) = tmp_path.glob(".run.partial/*/work/evidence.parquet")
    assert pl.read_parquet(built).columns == [
        "item_id",
        "popularity/count",
        "recent half_life=7d/score",
    ]
