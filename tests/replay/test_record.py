"""A sweep counts a replay's evidence once, for a sample of users if the log is large."""

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tta4sr.data.dataset import Dataset
from tta4sr.evaluation import evaluation, evaluator
from tta4sr.parts.evidence.index import Index
from tta4sr.search import worker
from tta4sr.workflows import ranking_run

BLEND = ["recent", "recent_cooccurrence", "cooccurrence", "spectral", "text", "repeat"]
BLEND += ["tests.evidence.own_kinds.Crowd"]


def swept(moving, out, **options):
    out.mkdir()
    (space := out / "space.yaml").write_text(f"blend: [{', '.join(BLEND)}]")
    given = {"dataset": moving.dataset, "model": moving.model, "space": space, "actors": 0}
    return tta4sr.sweep(**given, **options, seeds=1, out=out / "run")


def test_a_record_gives_what_counting_in_each_worker_does(moving, tmp_path, monkeypatch):
    recorded = swept(moving, tmp_path / "a")
    monkeypatch.setattr(ranking_run, "_MOST_RECORDED", 0)
    counted = swept(moving, tmp_path / "b")
    for field in "chosen", "by_refresh":
        assert recorded[field] == counted[field]
    assert market.ranks(tmp_path / "a/run").equals(market.ranks(tmp_path / "b/run"))
    files = [file.relative_to(tmp_path / "a") for file in tmp_path.glob("a/**/evidence.parquet")]
    assert len(files) > 3
    for file in files:
        ours, theirs = (Index.read(str(tmp_path / name / file)) for name in "ab")
        assert ours.item_ids == theirs.item_ids
        np.testing.assert_equal(ours.tables, theirs.tables)


@pytest.fixture
def few_are_enough(monkeypatch):
    for name, value in {"_MOST_REQUESTS": 100, "_FEWEST_USERS": 20}.items():
        monkeypatch.setattr(evaluation, name, value)


def test_a_large_log_is_judged_on_a_sample_with_evidence_from_all(moving, tmp_path, few_are_enough):
    metrics = swept(moving, tmp_path / "a")
    validation, users = metrics["validation"], metrics["max_users"]
    assert 100 <= validation["search_users"] + validation["held_back_users"] < 110
    assert any(f"a sample of {users} of the 260 users" in note for note in metrics["notes"])

    given = {"dataset": moving.dataset, "model": moving.model, "policy": tmp_path / "a/run"}
    tta4sr.evaluate(**given, actors=0, out=tmp_path / "all")
    chosen = pl.col("policy") == metrics["chosen"]
    some, every = (market.ranks(tmp_path / run).filter(chosen) for run in ("a/run", "all"))
    assert 0 < len(some) < len(every)
    assert some.equals(every.filter(pl.col("user_id").is_in(some["user_id"].to_list())))
    assert swept(moving, tmp_path / "b", max_users=users)["chosen"] == metrics["chosen"]
    assert swept(moving, tmp_path / "c", max_users=260)["counts"]["targets"] == len(every)


def test_few_users_with_many_requests_are_all_kept(moving, few_are_enough, monkeypatch):
    monkeypatch.setattr(evaluation, "_FEWEST_USERS", 260)
    assert evaluation.Sample.enough_users(Dataset.open(str(moving.dataset)), 0) is None


def test_the_workers_of_a_sample_do_not_load_the_log(moving, tmp_path, monkeypatch, few_are_enough):
    datasets = []
    for module in worker, evaluator:

        class Watched(module.Ranker):
            def __init__(self, *given):
                super().__init__(*given)
                datasets.append(self.dataset)

        monkeypatch.setattr(module, "Ranker", Watched)
    swept(moving, tmp_path / "a")
    assert len(datasets) >= 2 and not any("whole_log" in vars(data) for data in datasets)
