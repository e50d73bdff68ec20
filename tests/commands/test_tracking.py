"""What a person finds in MLflow after a sweep."""

import json
import shutil
import signal
import sys
import threading
import time
import uuid
from pathlib import Path

import mlflow
import polars as pl
import pytest

import tta4sr
from tests.cluster.support import objects
from tests.commands.helpers import ROOT
from tests.conftest import free_port, serving
from tta4sr import storage
from tta4sr.commands import record
from tta4sr.tracking.runs import record_run
from tta4sr.tracking.tracker import Tracker


def logged(experiment, where=""):
    client = mlflow.MlflowClient()
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id], where)


@pytest.fixture
def experiment(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name := uuid.uuid4().hex)
    return name


def test_a_sweep_is_one_row_with_its_verdict_and_the_choice_comes_first(swept):
    metrics, where = swept.metrics, f"tags.`tta4sr.folder` = '{swept.run}'"
    runs = logged("tta4sr", where)
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [run for run in runs if run is not parent]
    assert len(children) == len(metrics["policies"])
    assert [run.data.params["policy"] for run in children[:2]] == [metrics["chosen"], "none"]
    assert len({run.info.run_name[:14] for run in runs}) == len(runs)  # as much as the table shows

    tags, figures, none = parent.data.tags, parent.data.metrics, metrics["policies"][0]
    assert (tags["tta4sr.decision"], tags["tta4sr.choice"]) == (
        "ship",
        metrics["summary"]["choice"],
    )
    assert all(
        text in tags["mlflow.note.content"] for text in metrics["verdict"] + metrics["notes"]
    )
    assert figures["ndcg_at_10_baseline"] == none["ndcg_at_10"]
    ratio = figures["ndcg_at_10"] / none["ndcg_at_10"]
    percent = children[0].data.metrics["ndcg_at_10_gain_percent"]
    assert percent == pytest.approx(100 * ratio - 100)
    assert parent.inputs.dataset_inputs[0].dataset.digest == metrics["dataset"]["fingerprint"]
    for run, seconds in (parent, metrics["wall_seconds"]), (children[1], none["seconds"]):
        assert run.info.end_time - run.info.start_time == pytest.approx(1000 * seconds, abs=2)

    finalists = {one["role"]: one["ndcg_at_10"] for one in metrics["validation"]["finalists"]}
    deciding = [run.data.metrics["choice_ndcg_at_10"] for run in children[:2]]
    assert deciding == [finalists[tags["tta4sr.choice"]], finalists["none"]]
    assert len(figures) <= 6  # more would make the Compare page scroll

    trials = logged("tta4sr trials", where)
    assert f"](#/experiments/{trials[0].info.experiment_id}/runs?" in tags["mlflow.note.content"]
    assert "tmask_r 0.3" in {run.info.run_name.partition(" #")[0] for run in trials}
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent.info.run_id}
    assert len(trials) == len(metrics["validation"]["trials"])
    curve = [run.data.params["sigma"] for run in trials if "sigma" in run.data.params]
    assert sorted(curve) == ["0.1", "0.3", "0.5", "0.7", "0.9"]
    over_m = [run.data.params["m"] for run in trials if run.data.tags.get("tta4sr.curve") == "m"]
    assert sorted(map(int, over_m)) in ([1, 5, 10], [1, 5, 7, 10])  # 7 is tnoise's own


def test_logging_again_adds_only_what_an_outage_left_out(moving, swept, experiment, monkeypatch):
    upload, calls = mlflow.MlflowClient.log_artifact, []

    def fails_once(client, run, path, *others):
        calls.append(Path(path).name)
        if calls.count("metrics.json") == 4 and calls[-1] == "metrics.json":
            raise ConnectionError("down")
        upload(client, run, path, *others)

    monkeypatch.setattr(mlflow.MlflowClient, "log_artifact", fails_once)
    assert record_run(str(swept.run)).error == "down"
    for folder in swept.run, moving.model, swept.run, moving.model:
        record(folder)
    assert [run.info.status for run in logged(experiment)] == ["FINISHED"] * (
        len(swept.metrics["policies"]) + 2
    )
    assert len(logged(f"{experiment} trials")) == len(swept.metrics["validation"]["trials"])


def test_a_deleted_experiment_of_trials_costs_only_the_trials(swept, experiment, capsys):
    mlflow.delete_experiment(mlflow.create_experiment(f"{experiment} trials"))
    record(swept.run)
    printed = capsys.readouterr()
    assert "/runs" in printed.out and "trials are missing" in printed.err and logged(experiment)


def test_a_run_of_the_first_release_is_logged_once(experiment):
    folder = ROOT / "tests/released/306d0fe/files/sweep"
    stored = json.loads((folder / "metrics.json").read_text())
    for _ in range(2):
        assert not record_run(str(folder)).error
    runs = logged(experiment)
    assert len(runs) == len(stored["policies"]) + 1
    assert {run.data.params["keep_seen"] for run in runs} == {str(stored["keep_seen"])}
    assert {run.data.tags["tta4sr.id"] for run in runs} == {storage.digest(stored)[:4]}


def test_ctrl_c_waits_until_a_local_store_is_made(monkeypatch, request):
    before, steps = signal.signal(signal.SIGINT, signal.default_int_handler), []
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    client = mlflow.MlflowClient

    def interrupted(uri):
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        steps.append("made")
        return client(uri)

    monkeypatch.setattr(mlflow, "MlflowClient", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Tracker()
    assert steps == ["made"]


def test_a_training_that_was_logged_live_is_not_logged_again(moving):
    record(moving.model)
    (run,) = logged("tta4sr", f"params.out = '{moving.model}'")
    assert run.inputs.dataset_inputs[0].dataset.digest == run.data.params["dataset_fingerprint"]


@pytest.mark.slow
def test_a_download_from_a_server_with_s3_is_all_that_recommend_needs(
    moving, swept, s3, bucket, experiment, tmp_path, monkeypatch, capsys
):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", "--backend-store-uri=sqlite:///server.db"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
    with serving([*command, f"--artifacts-destination={bucket}"], f"{url}/health", cwd=tmp_path):
        record(shutil.copytree(swept.run, tmp_path / "run"))
        shutil.rmtree(tmp_path / "run")
        (parent,) = logged(experiment, "tags.`tta4sr.decision` = 'ship'")
        download = Path(mlflow.MlflowClient().download_artifacts(parent.info.run_id, "", tmp_path))
    assert f"{url}/#/experiments/{parent.info.experiment_id}/runs" in capsys.readouterr().out
    assert [name for name in objects(s3, bucket) if name.endswith("artifacts/evidence.parquet")]

    def lists(policy):
        out = tmp_path / "top.parquet"
        tta4sr.recommend(model=moving.model, policy=policy, input=moving.log, out=out, actors=0)
        return pl.read_parquet(out)

    for inside in "", "finalists/buy-again":
        assert lists(download / inside).equals(lists(swept.run / inside))
