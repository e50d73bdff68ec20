"""The bare job runs the demo. Its sweep then feeds `recommend`, `Recommender` and a server."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest
import requests
from mlflow import MlflowClient

from tests.commands.helpers import read_ranks, submit
from tests.conftest import free_port
from tta4sr import Recommender, log_model, recommend
from tta4sr.analysis.report import render
from tta4sr.data.dataset import Dataset


class Demo:
    def __init__(self, folder, printed):
        self.printed, self.run, self.model = printed, folder / "sweep", folder / "synthetic-sasrec"
        self.policy = self.run / "policy.json"
        self.metrics = json.loads((self.run / "metrics.json").read_text())
        dataset = Dataset.open(str(folder / "synthetic-dataset"))
        cases, ids = dataset.cases("test"), dataset.item_ids
        self.users, self.targets = cases.user_ids.to_pylist(), [ids[n] for n in cases.targets]
        self.histories = [[ids[n] for n in history] for history in cases.histories.to_lists()]


@pytest.fixture(scope="module")
def demo(ray_head, head_folder):
    printed = submit(ray_head, "pipelines/tta_eval.py")
    return Demo(head_folder / "runs" / "demo", printed)


def test_it_prints_the_verdict_and_where_to_look(demo):
    assert demo.metrics["verdict"][0] in demo.printed and "synthetic" in demo.printed
    assert str(demo.run / "report.html") in demo.printed and "mlflow ui" in demo.printed
    assert "helps this model" in demo.metrics["verdict"][0]


def test_the_run_holds_none_the_choice_and_the_controls_with_five_seeds(demo):
    rows = {role: row["policy"] for row in demo.metrics["policies"] for role in row["roles"]}
    assert {"none", "views", "control", "evidence", "cooccurrence alone"} <= set(rows)
    assert rows["chosen"] == demo.metrics["chosen"] == json.loads(demo.policy.read_text())["policy"]
    assert len(read_ranks(demo.run)) == len(demo.users) * len(demo.metrics["policies"]) * 5
    assert pl.read_csv(demo.run / "results.csv")["policy"].n_unique() == len(set(rows.values()))


def test_each_trial_is_a_nested_mlflow_run(demo, tracking_uri):
    client = MlflowClient(tracking_uri)
    experiment = client.get_experiment_by_name("tta4sr").experiment_id
    runs = client.search_runs([experiment], f"tags.`tta4sr.folder` = '{demo.run}'")
    (parent,) = [run.info.run_id for run in runs if "mlflow.parentRunId" not in run.data.tags]
    trials = [run for run in runs if run.data.tags["tta4sr.kind"] == "trial"]
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent}
    assert len(trials) == len(demo.metrics["validation"]["trials"])
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(parent)]


def test_the_report_stands_alone_and_keeps_users_text_as_text(demo):
    hostile = json.loads(json.dumps(demo.metrics))
    hostile["model"]["name"] = "<script>a</script>"
    hostile["breakdown"]["most_shown"][0] |= {"item_id": "<img src=x>", "title": "<script>$\\b$"}
    page = render(hostile)
    assert "<script" not in page and "<img" not in page and "&lt;img src=x&gt;" in page
    assert not re.search(r'(href|src)="[^#]', page)
    assert page.index("helps this model") < page.index("<svg") and page.count("<svg") >= 6


def test_recommend_and_the_recommender_agree_with_the_ranks(demo, tmp_path):
    pairs = zip(demo.users, demo.histories, strict=True)
    rows = [f"{user},{item},{at}" for user, items in pairs for at, item in enumerate(items)]
    rows += [f"{demo.users[0]},{demo.histories[0][0]},99", "=stranger,gone,1"]
    (tmp_path / "log.csv").write_text("\n".join(["user,item,time", *rows[::-1]]))
    out = tmp_path / "top.csv"
    given = {"model": demo.model, "policy": demo.policy, "input": tmp_path / "log.csv"}
    counts = recommend(**given, out=out, actors=0)  # tests/cluster runs it on Ray
    assert (counts["unknown_events"], counts["fallback_users"]) == (1, 1)
    table = pl.read_csv(out)
    assert table.columns == ["user_id", "rank", "item_id", "score", "fallback"]
    assert table.filter("fallback")["user_id"].to_list() == ["'=stranger"] * 10

    lists = dict(table.sort("rank").group_by("user_id").agg("item_id").iter_rows())
    live = Recommender.load(demo.model, demo.policy).recommend(demo.histories)
    ranks = read_ranks(demo.run).filter(policy=demo.metrics["chosen"], seed=0)
    ranks = dict(ranks.select("user_id", "rank").iter_rows())
    agree = [
        found.items == lists[user]
        and [*found.items, target].index(target) + 1 == min(ranks[user], 11)
        for user, target, found in zip(demo.users, demo.targets, live, strict=True)
    ]
    assert sum(agree) >= 0.998 * len(agree)  # but for float near-ties


def test_the_served_model_agrees_too(demo, tmp_path, monkeypatch):
    uri, port = log_model(model=demo.model, policy=demo.policy), free_port()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    serve = ["mlflow", "models", "serve", "-m", uri, "--env-manager=local", f"--port={port}"]
    server = psutil.Popen([*serve, "--host=127.0.0.1"], cwd=tmp_path, stdout=subprocess.DEVNULL)
    histories = [*demo.histories[:20], ["gone"]]
    request = {"dataframe_records": [{"history": h} for h in histories], "params": {"top": 5}}
    try:
        for _ in range(240):
            assert server.poll() is None
            with suppress(requests.ConnectionError):
                answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=request)
                break
            time.sleep(0.5)
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
    expected = Recommender.load(demo.model, demo.policy).recommend(histories, top=5)
    served = answer.json()["predictions"]
    assert [(s["items"], s["fallback"]) for s in served] == [
        (e.items, e.fallback) for e in expected
    ]
