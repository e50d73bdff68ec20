"""From a log to served lists on the hosts, with each result checked against this process."""

import io
import os
import time
from dataclasses import asdict

import polars as pl
import requests
from mlflow import MlflowClient

import tta4sr
from tests.cluster.manifests import nightly_pod
from tests.cluster.support import objects
from tests.commands.helpers import write_log
from tests.conftest import wait_until
from tests.hosts.platform import SECRETS

SMALLER = {"prepare": "", "train": "--epochs 2", "sweep": "--space quick --seeds 1"}
# Enough work for a cut to fall between the first shard and the last.
POLICIES, SEEDS = ["none", "tmask_r:sigma=0.5,m=10", "tnoise:m=32"], 12
SHORT_CUT = 12  # seconds, which Ray's health checks forgive


def say(text):
    print(f"{time.strftime('%X')} {text}", flush=True)


def in_order(parts):
    ranks = pl.concat(pl.read_parquet(io.BytesIO(part)) for part in parts)
    return ranks.sort("policy", "seed", "time", "user_id", "item_id")


def local_ranks(platform):
    home, out = platform.home, platform.network.folder / "local"
    given = {"dataset": f"{home}/datasets/shop", "model": f"{home}/models/shop"}
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{out}.db"
    policy = f"{home}/runs/sweep"
    tta4sr.evaluate(**given, tta=POLICIES, policy=policy, seeds=SEEDS, out=out, actors=0)
    return in_order(file.read_bytes() for file in (out / "ranks").iterdir())


def ranks_on_hosts(platform, name, disturb=None):
    job = platform.submit("eval", f"--tta {POLICIES[-1]} --seeds {SEEDS} --out runs/{name}")

    def finished():
        staged = platform.keys(f"runs/.{name}.partial/")
        return sum("/tallies/part-" in key and key.endswith(".json") for key in staged)

    if disturb:
        wait_until(lambda: job.poll() is not None or finished(), 600)
        platform.network.set_link("worker", "down")
        before = finished()
        disturb(platform)
    assert job.wait(900) == 0, "eval failed"
    parts = objects(platform.s3, f"{platform.home}/runs/{name}/ranks").values()
    if disturb:
        say(f"The link was cut after {before} of {len(parts)} shards")
        assert 0 < before < len(parts)
    assert not platform.keys("runs/."), "unfinished work was left behind"
    return in_order(parts)


def restore_soon(platform):
    time.sleep(SHORT_CUT)
    platform.network.set_link("worker", "up")


def restore_once_given_up(platform):
    """Ray ends a node that comes back too late, and Kubernetes then starts another."""
    wait_until(lambda: platform.live_nodes() == 1, 600)
    platform.network.set_link("worker", "up")
    platform.worker.wait(300)
    platform.start_worker()


def run_night(platform):
    (night,) = nightly_pod(platform.resources)["containers"]
    assert platform.run("client", night).wait(900) == 0, "the night failed"


def check_lists(platform, log, server):
    # One event a day leaves no ties, so a history is a user's rows.
    home, users = platform.home, log.group_by("user_id", maintain_order=True).agg("item_id")[:50]
    histories = users["item_id"].to_list()
    recommender = tta4sr.Recommender.load(f"{home}/models/shop", f"{home}/policies/today")
    expected = recommender.recommend(histories)

    top = pl.read_parquet(
        io.BytesIO(objects(platform.s3, f"{home}/recommendations")["top.parquet"])
    )
    nightly = [top.filter(user_id=user)["item_id"].to_list() for user in users["user_id"]]
    assert nightly == [result.items for result in expected]
    token = {"Authorization": f"Bearer {SECRETS['recommender']['TTA4SR_TOKEN']}"}
    for history, result in zip(histories, expected, strict=True):
        answer = requests.post(f"{server}/recommend", json={"history": history}, headers=token)
        assert answer.json() == asdict(result)


def check_nights(platform, log):
    """The second night brings another day's events, which the running server must swap in."""
    run_night(platform)
    check_lists(platform, log, server := platform.serve("recommender"))
    say("The nightly lists and the served ones are those of this process")

    def version():
        return requests.get(f"{server}/health").json()["version"]

    time_column, first = pl.col(log.columns[2]), version()
    last_day = log.filter(time_column == time_column.max())
    log = pl.concat([log, last_day.with_columns(time_column + 86_400, pl.col("item_id").reverse())])
    key = f"{platform.prefix}/logs/events.csv"
    platform.s3.put_object(Bucket=platform.bucket, Key=key, Body=log.write_csv().encode())
    run_night(platform)
    wait_until(lambda: version() != first)
    check_lists(platform, log, server)
    say("The server swapped in the second night's policy")


def check_everything(platform):
    write_log(log := str(platform.network.folder / "events.csv"), users=4000, aisles=8)
    platform.s3.upload_file(log, platform.bucket, f"{platform.prefix}/logs/events.csv")
    for name, flags in SMALLER.items():
        assert platform.submit(name, flags).wait(900) == 0, f"{name} failed"
        say(f"{name} succeeded")
    expected = local_ranks(platform)
    cuts = {"whole": None, "short-cut": restore_soon, "long-cut": restore_once_given_up}
    for name, disturb in cuts.items():
        assert ranks_on_hosts(platform, name, disturb).equals(expected), f"{name}: other ranks"
        say(f"eval, {name}: all {len(expected):,} ranks are those of a local run")
    check_nights(platform, pl.read_csv(log))

    client = MlflowClient("http://mlflow:5000")
    runs = client.search_runs([client.get_experiment_by_name("tta4sr").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    recorded = {run.data.tags.get("tta4sr.folder") for run in runs}
    assert {f"{platform.home}/runs/{name}" for name in ("sweep", *cuts)} <= recorded
    assert "train" in {run.data.tags.get("tta4sr.command") for run in runs}
    assert [key for key in platform.keys("mlflow/") if key.endswith("/report.html")]
    assert "Traceback" not in platform.network.output("client").read_text()
    say(f"MLflow holds {len(runs)} finished runs")
