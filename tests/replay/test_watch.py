"""Each refresh replays the new events, and says when the policy has stopped working."""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from mlflow import MlflowClient

import tta4sr
from tests.commands.helpers import ROOT
from tests.replay import market
from tests.replay.market import DAY, START
from tta4sr.policy.watch import Replayed, Watch

SWEPT, CHANGED = 30, 34  # days


def events(days, users=120, items=200):
    """Each day a user buys an item, reloads that page, and views another. Until the day CHANGED,
    most buy the successor of what they viewed the day before."""
    random, rows = np.random.default_rng(0), []
    viewed = random.integers(items, size=users)
    for day in range(days):
        follows = (random.random(users) < 0.7) & (day < CHANGED)
        bought = np.where(follows, (viewed + 1) % items, random.integers(items, size=users))
        viewed = random.integers(items, size=users)
        for user in range(users):
            steps = [(bought, "purchase"), (bought, "purchase"), (viewed, "view")]
            for step, (item, kind) in enumerate(steps):
                time = START + day * DAY + 600 * user + 10 * step
                rows.append((f"u{user}", f"i{item[user]}", time, kind))
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "event_type"], orient="row")


def watch_in(folder):
    return json.loads((folder / "policy.json").read_text())["watch"]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    dates = {"validation_from": START + 20 * DAY, "test_from": START + 25 * DAY}
    log = events(CHANGED + 7)
    judged = log.filter(pl.col("timestamp") < START + SWEPT * DAY)
    tta4sr.prepare(judged, target_kind="purchase", out=(data := folder / "data"), **dates)
    model, run = market.trained(data, folder / "model"), folder / "run"
    metrics = tta4sr.sweep(
        dataset=data, model=model, space="quick", seeds=1, out=run, actors=0, refresh_every="1d"
    )

    def refresh(days, policy, out):
        night = log.filter(pl.col("timestamp") < START + days * DAY)
        tta4sr.refresh(model=model, policy=policy, input=night, out=out)
        return watch_in(out)

    (chosen,) = [row for row in metrics["policies"] if row["policy"] == metrics["chosen"]]
    return SimpleNamespace(run=run, model=model, refresh=refresh, chosen=chosen, metrics=metrics)


def nightly_status(folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["watch.py", str(folder)])
    try:
        runpy.run_path(ROOT / "pipelines/watch.py", run_name="__main__")
    except SystemExit as stop:
        return stop.code
    return 0


@pytest.mark.xdist_group("watched")
def test_it_speaks_within_a_week_of_a_change(shipped, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    spoke = {}
    for days in range(SWEPT + 1, CHANGED + 5):
        watch = shipped.refresh(days, shipped.run, today := tmp_path / "today")
        printed, latest = capsys.readouterr(), watch["record"][-1]
        figures = (
            latest["ndcg_at_10"],
            shipped.chosen["ndcg_at_10"],
            latest["bestsellers_ndcg_at_10"],
        )
        assert (
            "N@10 {:.4f}, against {:.4f} as judged and {:.4f} for".format(*figures) in printed.out
        )
        spoke[days] = watch["sweep_again"]
        assert ("sweep again" in printed.err) == spoke[days]
        assert nightly_status(today, monkeypatch) == 3 * spoke[days]
    assert [days for days in spoke if spoke[days]] == [CHANGED + 4]
    assert shipped.refresh(days, shipped.run, today) == watch  # a rerun adds nothing

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
    curve = sorted(
        client.get_metric_history(run.info.run_id, "watched_ndcg_at_10"), key=lambda x: x.step
    )
    assert [point.value for point in curve] == [one["ndcg_at_10"] for one in watch["record"]]
    assert len(curve) == len(spoke)


@pytest.mark.xdist_group("watched")
def test_the_test_period_again_gives_the_judged_figure(shipped, tmp_path):
    """With a new folder each night. Views and reloads are no targets, as in the sweep."""
    policy = shipped.run
    for days in range(25, SWEPT + 1):
        record = shipped.refresh(days, policy, policy := tmp_path / str(days))["record"]
    assert sum(one["requests"] for one in record) == shipped.metrics["counts"]["requests"]
    mean = np.mean([one["ndcg_at_10"] for one in record])
    assert mean == pytest.approx(shipped.chosen["ndcg_at_10"], abs=0.005)


@pytest.mark.xdist_group("watched")
def test_a_late_refresh_replays_all_new_events_and_a_damaged_folder_none(shipped, tmp_path, capsys):
    today = tmp_path / "today"
    [first] = shipped.refresh(SWEPT + 3, shipped.run, today)["record"]
    assert (first["requests"], first["users"]) == (360, 120)
    (today / "evidence.parquet").unlink()
    assert shipped.refresh(SWEPT + 4, today, today)["record"] == [first]
    assert "the new events were not replayed" in capsys.readouterr().err
    tta4sr.Recommender.load(shipped.model, today)


@pytest.mark.parametrize(
    ("figures", "users", "hours", "is_low"),
    [
        ([0.2] + [0.05] * 4, 100, 24, True),
        ([0.2] + [0.05] * 3, 10_000, 24, False),  # not for long
        ([0.05] * 4 + [0.2], 10_000, 24, False),  # no longer
        ([0.16] * 20, 10_000, 24, False),  # not by much
        ([0.0] * 4, 2, 24, False),  # by chance
        ([0.0] * 20, 2, 24, True),
        ([0.2] * 72 + [0.0] * 12, 1000, 1, False),  # for one bad night
        ([0.0] * 12, 1000, 1, False),
        ([0.0, 0.0, 0.2] * 32, 1000, 1, True),
        ([], 0, 24, False),
    ],
)
def test_the_rule(figures, users, hours, is_low):
    hour = 3600 * 10**9
    record = (Replayed(n * hours * hour, users, users, x, 0) for n, x in enumerate(figures))
    assert Watch(0.2, False).with_record(tuple(record)).sweep_again == is_low


@pytest.mark.xdist_group("watched")
def test_a_policy_of_evidence_answers_the_same_without_the_model(shipped, tmp_path):
    policy = shipped.run / "finalists/evidence"
    log = pl.concat([events(SWEPT + 1), events(SWEPT + 1)[-1].with_columns(item_id=pl.lit("new"))])
    tta4sr.refresh(model=shipped.model, policy=policy, input=log, out=tmp_path / "today")
    histories = [["i1", "i7"], ["new", "i3", "?"], ["new"], []]
    alone, beside = (
        tta4sr.Recommender.load(model, tmp_path / "today").recommend(histories, explain=True)
        for model in (None, shipped.model)
    )
    assert alone == beside and [result.unknown for result in alone] == [0, 2, 1, 0]
