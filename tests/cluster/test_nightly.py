"""What stops the nightly job: the sweep's verdict, and a Ray job that did not succeed."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.manifests import nightly_pod, render
from tests.commands.helpers import ROOT
from tests.conftest import wait_until

SWEEP = ROOT / "tests/released/c7b5daf/replay/answers"


def submitter():
    return nightly_pod(render("cpu"))["containers"][0]


def read_verdict(folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["verdict.py", str(folder)])
    runpy.run_path(ROOT / "pipelines/verdict.py", run_name="__main__")


def test_the_verdict_is_read_first_and_a_sound_one_passes(swept, monkeypatch, capsys):
    assert submitter()["args"][-1].startswith("python pipelines/verdict.py runs/sweep && ")
    read_verdict(swept.run, monkeypatch)
    assert swept.metrics["summary"]["headline"] in capsys.readouterr().out


def lose(run):
    for row in run["policies"]:
        row["gain"]["ndcg_at_10"]["high"] = -0.1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lose, "lost to the model"),
        (lambda run: run.update(chosen="none", decision="keep"), "chose none, but holds"),
        (lambda run: run["summary"].update(needs_replay=True), "to a replay"),
        (lambda run: run.pop("chosen"), "no verdict"),
    ],
)
def test_a_policy_that_no_verdict_backs_stops_the_night(change, cause, tmp_path, monkeypatch):
    file = shutil.copytree(SWEEP, tmp_path / "run") / "metrics.json"
    read_verdict(file.parent, monkeypatch)
    change(run := json.loads(file.read_text()))
    file.write_text(json.dumps(run))
    with pytest.raises(SystemExit, match=cause):
        read_verdict(file.parent, monkeypatch)


def test_keeping_the_model_does_not(tmp_path, monkeypatch, capsys):
    file = shutil.copytree(SWEEP, tmp_path / "run") / "metrics.json"
    kept = {"chosen": "none", "decision": "keep", "verdict": ["Keep the model"]}
    file.write_text(json.dumps(json.loads(file.read_text()) | kept))
    shutil.copy(SWEEP / "finalists/none/policy.json", file.parent)
    read_verdict(file.parent, monkeypatch)
    assert capsys.readouterr().out == "Keep the model\n"


@pytest.mark.slow
def test_only_a_job_that_succeeded_lets_the_night_go_on(ray_head, tmp_path):
    from ray.job_submission import JobSubmissionClient

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"RAY_ADDRESS": ray_head, "PATH": path}

    def night(script):
        return subprocess.Popen([*submitter()["command"], "sh", "-c", script], env=variables)

    assert night("true && true").wait(300) == 0
    assert night("true && false").wait(300) == 1
    assert night("true && exit 3").wait(300) == 3  # sweep again, which is not retried
    stopped = night(f"touch {tmp_path}/started && sleep 300")
    wait_until((tmp_path / "started").exists)
    client = JobSubmissionClient(ray_head)
    (job,) = [job for job in client.list_jobs() if str(tmp_path) in job.entrypoint]
    client.stop_job(job.submission_id)
    assert stopped.wait(300) != 0 and client.get_job_status(job.submission_id) == "STOPPED"
