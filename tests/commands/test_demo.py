"""The bare job runs the demo. Its sweep then feeds `recommend`, `Recommender` and a server."""

import json
import sys
from pathlib import Path

import polars as pl
import pytest
import requests

from tests.commands.helpers import read_ranks, submit
from tests.conftest import free_port, serving
from tta4sr import Recommender, log_model, recommend
from tta4sr.data.dataset import Dataset
from tta4sr.policy.text import Policy


class Demo:
    def __init__(self, folder, printed):
        self.printed, self.run, self.model = printed, folder / "sweep", folder / "synthetic-sasrec"
        self.policy = self.run / "policy.json"
        self.metrics = json.loads((self.run / "metrics.json").read_text())
        dataset = Dataset.open(str(folder / "synthetic-dataset"))
        cases, ids = dataset.requests("test"), dataset.item_ids
        self.users, self.targets = cases.user_ids.to_pylist(), [ids[n] for n in cases.targets]
        self.histories = [[ids[n] for n in history] for history in cases.histories.to_lists()]


@pytest.fixture(scope="module")
def demo(ray_head, head_folder):
    printed = submit(ray_head, "pipelines/tta_eval.py")
    return Demo(head_folder / "runs" / "demo", printed)


def test_it_prints_the_verdict_and_where_to_look(demo):
    assert demo.metrics["verdict"][0] in " ".join(demo.printed.split())
    assert "synthetic" in demo.printed
    assert str(demo.run / "report.html") in demo.printed and "mlflow ui" in demo.printed
    assert demo.printed.index("TTA helps this model.") < demo.printed.index("95% interval")
    assert all(part.weight > 0 for part in Policy.parse(demo.metrics["chosen"]).operators)


def test_the_run_holds_none_the_choice_and_the_controls_with_every_seed(demo):
    rows = {role: row["policy"] for row in demo.metrics["policies"] for role in row["roles"]}
    assert {"none", "control"} <= set(rows) and rows["paper"] == rows["operator"]
    assert rows["chosen"] == demo.metrics["chosen"] == json.loads(demo.policy.read_text())["policy"]
    assert (seeds := len(demo.metrics["seeds"])) > 1
    assert len(read_ranks(demo.run)) == len(demo.users) * len(demo.metrics["policies"]) * seeds
    assert pl.read_csv(demo.run / "results.csv")["policy"].n_unique() == len(set(rows.values()))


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
    histories = [*demo.histories[:20], ["gone"]]
    recommender = Recommender.load(demo.model, demo.policy)
    plain = recommender.recommend(histories, top=5)
    lists = {
        "exclude": [found.items[: number % 3] for number, found in enumerate(plain)],
        "allow": [[], ["gone"], *[None, plain[0].items] * 9, plain[1].items],
    }
    columns = zip(histories, *lists.values(), strict=True)
    narrowed = [dict(zip(["history", *lists], row, strict=True)) for row in columns]
    serve = ["mlflow", "models", "serve", "-m", uri, "--env-manager=local", f"--port={port}"]
    url = f"http://127.0.0.1:{port}"

    def served(records):
        request = {"dataframe_records": records, "params": {"top": 5}}
        answer = requests.post(f"{url}/invocations", json=request).json()
        return [(found["items"], found["fallback"]) for found in answer["predictions"]]

    with serving([*serve, "--host=127.0.0.1"], f"{url}/ping", cwd=tmp_path):
        assert served([{"history": h} for h in histories]) == [(e.items, e.fallback) for e in plain]
        expected = recommender.recommend(histories, 5, **lists)
        assert served(narrowed) == [(e.items, e.fallback) for e in expected]
