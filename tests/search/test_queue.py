"""The order in which a sweep hands out its work, and its progress bar."""

import re

import pytest

import tta4sr
from tta4sr import storage
from tta4sr.evaluation.indexing import TableTask
from tta4sr.policy.text import NONE, Policy
from tta4sr.search.queue import TrialQueue
from tta4sr.search.trials import Round, SweepJob, Trial
from tta4sr.workflows import progress

PLAIN, WITH_TREND = Trial(NONE, 0, 1), Trial(Policy.parse("none+trend"), 0, 1)


def queue_in(folder, *trials):
    def rounds():
        return (yield Round("blends", list(trials)))

    task = TableTask("model", tuple(WITH_TREND.policy.sources), f"{folder}/tables")
    return TrialQueue(rounds(), SweepJob(None, 0, str(folder), tasks=(task,)), lambda *_: None)


def finish(queue, trial):
    storage.write_json(queue.job.file(trial), {"policy": str(trial.policy)})
    queue.finish(trial, None)


def test_a_trial_waits_only_for_the_tables_that_it_reads(tmp_path):
    queue = queue_in(tmp_path, WITH_TREND, PLAIN)
    assert [queue.take(), queue.take(), queue.take()] == [0, PLAIN, None]
    finish(queue, PLAIN)
    queue.finish(0, None)
    assert queue.take() == WITH_TREND and not queue.is_finished
    finish(queue, WITH_TREND)
    assert queue.is_finished and queue.result == [{"policy": "none+trend"}, {"policy": "none"}]


def test_tables_that_only_the_test_needs_are_built_too_and_not_again(tmp_path):
    queue = queue_in(tmp_path, PLAIN)
    queue.take(), finish(queue, queue.take())
    assert not queue.is_finished
    with pytest.raises(OSError, match="cannot build the sweep's tables: it died"):
        queue.finish(0, "it died")
    assert queue_in(tmp_path, PLAIN).take() == 0
    (tmp_path / "tables").touch()
    assert queue_in(tmp_path, PLAIN).is_finished


def test_a_sweeps_progress_only_rises_and_gives_the_time_left(shop, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    given = {"dataset": shop.dataset, "model": shop.model, "space": "quick", "max_users": 400}
    tta4sr.sweep(**given, seeds=1, actors=0, out=tmp_path / "run")
    lines = re.findall(r"\((\d+)%(, about \d+ (?:s|min) left)?\)$", capsys.readouterr().err, re.M)
    shares = [int(share) for share, _ in lines]
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 95) and len({*shares}) > 20
    assert all(left for share, left in lines if int(share) > 2)


def test_waiting_for_tables_does_not_set_the_pace(tmp_path, capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    others = [Trial(Policy.parse(f"crop+trend:weight={n}"), 0, 1) for n in (1, 2)]
    with progress.bar() as show:
        queue = queue_in(tmp_path, PLAIN, Trial(NONE, 1, 2), WITH_TREND, *others)
        queue.on_progress = lambda stage, done: show(stage, done and done / 5)
        queue.take()
        for now in 10, 20:  # noqa: B007
            finish(queue, queue.take())
        now = 1000
        queue.finish(0, None)
        now = 1010
        finish(queue, queue.take())
    assert capsys.readouterr().err.splitlines()[1:] == [
        "Building tables (20%)",
        "Trials on blends (40%, about 30 s left)",
        "Trials on blends (60%, about 20 s left)",
    ]
