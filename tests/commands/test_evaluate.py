import json
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
import torch
from mlflow import MlflowClient

from tests.commands.helpers import read_ranks, submit
from tests.conftest import free_port
from tta4sr import InputError, evaluate
from tta4sr.commands import record
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.evaluation.ranker import Ranker
from tta4sr.execution.executor import Executor
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.text import Policy
from tta4sr.tracking.runs import record_run
from tta4sr.workflows import ranking_run
from tta4sr.workflows.recording import report_tracking

POLICIES = ["tmask_r:sigma=0.5,m=10", "none", "tnoise:low=0.5,high=1,m=2,m_hidden=5"]


@pytest.fixture(scope="module")
def run(ray_head, shop, tmp_path_factory):
    """In this process. The submitted rerun below compares Ray's actors with it."""
    out = tmp_path_factory.mktemp("runs") / "run"
    given = {"dataset": shop.dataset, "model": shop.model, "tta": POLICIES}
    evaluate(**given, out=out, seeds=2, actors=0, similarity=True)
    return out


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_one_row_per_user_policy_and_seed(run):
    ranks = read_ranks(run)
    assert len(list((run / "ranks").iterdir())) > 1
    assert ranks.columns == ["user_id", "policy", "seed", "rank"]
    assert len(ranks) == ranks.n_unique(["user_id", "policy", "seed"])
    assert len(ranks) == metrics(run)["counts"]["users"] * 3 * 2


def test_the_ranks_are_the_engines(run, shop):
    bench = Ranker(Inputs(shop.dataset, shop.model, CandidateRules()), torch.device("cpu"))
    cases = bench.translate(bench.dataset.requests("test"))
    order = np.argsort(cases.user_ids.to_pylist())
    for text in POLICIES:
        expected = bench.engine.ranks(cases.histories, cases.targets, Policy.parse(text), seed=1)
        found = read_ranks(run).filter(policy=text, seed=1)["rank"].to_numpy()
        assert (found == expected[order]).mean() > 0.995


def test_metrics_and_intervals_follow_from_the_ranks(run):
    rows = metrics(run)["policies"]
    assert [row["policy"] for row in rows] == POLICIES
    ndcg = (pl.col("rank") <= 10) / (pl.col("rank") + 1).log(2)
    users = read_ranks(run).group_by("policy", "user_id").agg(ndcg.mean()).sort("user_id")
    for row in rows:
        ranks = read_ranks(run).filter(policy=row["policy"])["rank"]
        assert row["hit_at_5"] == pytest.approx((ranks <= 5).mean())
        values = users.filter(policy=row["policy"])["rank"]
        assert row["ndcg_at_10"] == pytest.approx(values.mean())
        differences = values - users.filter(policy="none")["rank"]
        high = differences.mean() + 1.961 * differences.std() / len(differences) ** 0.5
        assert row["gain"]["ndcg_at_10"]["high"] == pytest.approx(high, abs=1e-5)
    assert rows[0]["similarity"] < rows[1]["similarity"] == pytest.approx(1)


def test_mlflow_has_one_run_per_policy(run, tracking_uri, tmp_path):
    client = MlflowClient(tracking_uri)
    experiment = client.get_experiment_by_name("tta4sr").experiment_id
    logged = client.search_runs([experiment], f"tags.`tta4sr.folder` = '{run}'")
    by_policy = {found.data.params["policy"]: found for found in logged}
    assert sorted(by_policy) == sorted(POLICIES) and len(logged) == 3
    first, row = by_policy[POLICIES[0]], metrics(run)["policies"][0]
    assert first.data.params["sigma"] == "0.5"
    assert first.data.params["model_fingerprint"] == metrics(run)["model"]["fingerprint"]
    assert first.data.metrics["ndcg_at_10"] == row["ndcg_at_10"]
    assert [file.path for file in client.list_artifacts(first.info.run_id)] == ["metrics.json"]
    record_run(str(run), with_users=True)
    ranks = pl.read_parquet(client.download_artifacts(first.info.run_id, "ranks.parquet", tmp_path))
    assert ranks["policy"].unique().to_list() == POLICIES[:1]


def test_an_mlflow_outage_is_a_warning_with_the_remedy(run, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://team:made-up@127.0.0.1:{free_port()}")
    report_tracking(record_run(str(run)), str(run))
    warning = capsys.readouterr().err
    assert f"tta4sr log {run}" in warning and "made-up" not in warning
    with pytest.raises(InputError, match="MLflow was not updated"):
        record(run)


@pytest.mark.parametrize(("gpus", "shards"), [(True, 1), (3, 6)])  # earlier plans hold a boolean
def test_gpus_get_their_own_shards_and_a_rerun_keeps_the_plan(
    gpus, shards, run, shop, tmp_path, monkeypatch
):
    given = {"dataset": shop.dataset, "model": shop.model, "tta": POLICIES, "seeds": 2, "actors": 0}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Executor, "gpu_workers", lambda _: gpus)
        patch.setattr(ranking_run, "check_unchanged", Mock(side_effect=KeyboardInterrupt))
        evaluate(**given, out=tmp_path / "run")
    evaluate(**given, out=tmp_path / "run")
    assert len(list((tmp_path / "run/ranks").iterdir())) == shards
    first, second = read_ranks(run), read_ranks(tmp_path / "run")
    assert first.drop("rank").equals(second.drop("rank"))
    assert (first["rank"] == second["rank"]).mean() > 0.995


@pytest.mark.slow
def test_a_submitted_rerun_replaces_the_rows_and_outlives_the_upload(run, ray_head, shop, tmp_path):
    out = Path(os.environ["TTA4SR_HOME"], "runs", "again")
    shutil.copytree(run, out)
    config = {"dataset": shop.dataset, "model": shop.model, "tta": POLICIES, "seeds": 2}
    (tmp_path / "job.yaml").write_text(json.dumps(config | {"out": "runs/again", "actors": 2}))
    flags = "--config", tmp_path / "job.yaml", "--actors", 1, "--batch-size", 97
    printed = submit(
        ray_head, "--working-dir", ".", "--", "python", "pipelines/tta_eval.py", *flags
    )
    assert "95% interval" in printed and "Users ranked on test" in printed
    assert (out / "logs" / "ray.log").stat().st_size
    assert "similarity" not in metrics(out)["policies"][0]
    first, second = read_ranks(run), read_ranks(out)
    assert first.drop("rank").equals(second.drop("rank"))
    assert (first["rank"] == second["rank"]).mean() > 0.995
