"""Each RayJob's entry point and environment through `ray job submit`, against the MLflow server
that the manifests start. Addresses, secrets and CPUs are replaced, and SMALLER is appended.
The server keeps its runs in SQLite; tests/hosts gives it PostgreSQL.
"""

import io
import json
import os
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import requests
from mlflow import MlflowClient

from tests.cluster.manifests import command_line, environment, ray_pods, render
from tests.cluster.support import objects, ranks_on_s3
from tests.commands.helpers import submit, write_log
from tests.conftest import free_port, serving
from tta4sr import Recommender

pytestmark = pytest.mark.slow
USERS = 150
SMALLER = {"train": "--epochs 3", "sweep": "--space quick --seeds 1"}
SECRETS = {
    "s3": {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"},
    "postgres": {"password": ""},
}


@pytest.fixture(scope="module")
def home(s3):
    home = render("cpu")["ConfigMap", "storage"]["data"]["TTA4SR_HOME"]
    s3.create_bucket(Bucket=home.split("/")[2])
    return home


@pytest.fixture(scope="module")
def mlflow(home, tmp_path_factory):
    resources, folder, port = render("cpu"), tmp_path_factory.mktemp("mlflow"), free_port()
    (container,) = resources["Deployment", "mlflow"]["spec"]["template"]["spec"]["containers"]
    values = environment(resources, container, SECRETS)
    line = shlex.join(command_line(container, values))
    assert "--host=0.0.0.0 --port=5000" in line
    line = line.replace("--host=0.0.0.0 --port=5000", f"--host=127.0.0.1 --port={port}")
    line = re.sub(r"postgresql\S+", "sqlite:///mlflow.db", line)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    inherited = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    url = f"http://127.0.0.1:{port}"
    health = url + container["readinessProbe"]["httpGet"]["path"]
    with serving(shlex.split(line), health, env=inherited | values | {"PATH": path}, cwd=folder):
        yield url


@pytest.fixture(scope="module")
def done(home, mlflow, ray_head, s3):
    resources, printed = render("cpu"), {}
    write_log(f"{home}/logs/events.csv", users=USERS, aisles=2)
    for name in "prepare", "train", "sweep", "eval", "refresh", "recommend":
        spec = resources["RayJob", name]["spec"]
        (container,) = ray_pods(spec["rayClusterSpec"])[0]["containers"]
        values = environment(resources, container, SECRETS)
        values |= {"MLFLOW_TRACKING_URI": mlflow, "TTA4SR_CPUS": "1"}
        runtime = "--runtime-env-json", json.dumps({"env_vars": values})
        words = shlex.split(f"{spec['entrypoint']} {SMALLER.get(name, '')}")
        printed[name] = submit(ray_head, *runtime, "--", *words)
    return SimpleNamespace(printed=printed, files=objects(s3, home))


def test_everything_lands_in_the_bucket_and_nothing_is_left_aside(done):
    assert {
        "datasets/shop/dataset.json",
        "models/shop/weights.safetensors",
        "models/shop/logs/ray.log",
        "runs/sweep/report.html",
        "runs/sweep/policy.json",
        "runs/eval/logs/ray.log",
        "recommendations/top.parquet",
    } <= done.files.keys()
    assert not [name for name in done.files if "/." in f"/{name}"]
    assert not [text for text in done.printed.values() if "warning" in text or "Traceback" in text]


def test_the_jobs_agree_with_each_other(done, home, s3):
    swept = json.loads(done.files["runs/sweep/metrics.json"])
    assert not [trial for trial in swept["validation"]["trials"] if trial["error"]]
    first, second = (
        ranks_on_s3(s3, f"{home}/runs/{name}").filter(policy=swept["chosen"], seed=0)
        for name in ("sweep", "eval")
    )
    assert len(first) == swept["counts"]["targets"] and first.equals(second)

    top = pl.read_parquet(io.BytesIO(done.files["recommendations/top.parquet"]))
    events = pl.read_csv(done.files["logs/events.csv"]).filter(user_id="synthetic-user-0")
    recommender = Recommender.load(f"{home}/models/shop", f"{home}/policies/today")
    (live,) = recommender.recommend([events["item_id"].to_list()])
    assert top["user_id"].n_unique() == USERS
    assert top.filter(user_id="synthetic-user-0")["item_id"].to_list() == live.items


def test_mlflow_has_the_runs_and_keeps_their_files_in_the_bucket(done, home, mlflow):
    client = MlflowClient(mlflow)
    runs = client.search_runs([client.get_experiment_by_name("tta4sr").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    (trained,) = [run for run in runs if run.data.tags.get("tta4sr.command") == "train"]
    assert len(client.get_metric_history(trained.info.run_id, "loss")) > 1
    assert [name for name in done.files if re.fullmatch(r"mlflow/.*/report\.html", name)]
    logged = {
        run.data.params["policy"]: run
        for run in runs
        if run.data.tags.get("tta4sr.folder") == f"{home}/runs/eval"
    }
    for row in json.loads(done.files["runs/eval/metrics.json"])["policies"]:
        run = logged[row["policy"]]
        assert run.data.metrics["ndcg_at_10"] == row["ndcg_at_10"]
        stored = f"mlflow/{run.info.experiment_id}/{run.info.run_id}/artifacts/metrics.json"
        assert row in json.loads(done.files[stored])["policies"]


def test_mlflow_answers_to_the_name_that_the_jobs_use(mlflow, ray_head):
    name = render("cpu")["ConfigMap", "jobs"]["data"]["MLFLOW_TRACKING_URI"].removeprefix("http://")
    url = f"{mlflow}/api/2.0/mlflow/experiments/get?experiment_id=0"
    assert requests.get(url, headers={"Host": name}).ok
    assert not requests.get(url, headers={"Host": "elsewhere:5000"}).ok


def test_a_ray_node_answers_its_probe_without_the_token(ray_head, tmp_path):
    import ray

    from tta4sr.execution.on_ray import connection

    (container,) = ray_pods(render("cpu")["RayCluster", "ray"]["spec"])[0]["containers"]
    probe = container["readinessProbe"]["httpGet"]
    assert probe["port"] == ray._private.ray_constants.DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
    with connection.connected(str(tmp_path)):
        port = ray.nodes()[0]["DashboardAgentListenPort"]
    assert requests.get(f"http://127.0.0.1:{port}{probe['path']}").ok
    assert requests.get(f"{ray_head}/api/jobs/").status_code == 401
