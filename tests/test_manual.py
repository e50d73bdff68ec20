"""Runs the commands of the README and of the walk-through, as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.commands.helpers import ROOT
from tests.conftest import free_port, serving
from tests.replay import market

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(commands):
    done = subprocess.run(["bash", "-ec", commands], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, commands + done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


def what_make_runs(command):
    """Without the installing, and with the programs of this environment."""
    flags = f"--dry-run --silent -C {shlex.quote(str(ROOT))} INSTALLED="
    return shell(command.replace("make", f"make {flags}", 1)).replace(".venv/bin/", "")


@pytest.mark.slow
def test_the_readme(ray_head, folder):
    [commands] = blocks("README.md")
    demo, test = map(what_make_runs, commands.splitlines())
    assert "Ship the policy: TTA helps this model." in shell(demo)
    assert (folder / "runs/demo/sweep/report.html").exists()
    assert test.startswith("pytest ")  # which is running this


@pytest.mark.slow
def test_the_readmes_own_operator_on_a_local_head(shop, folder, monkeypatch):
    readme, policies = ((ROOT / page).read_text() for page in ("README.md", "docs/policies.md"))
    Path("my_operators.py").write_text(re.findall(r"(?s)# my_operators.py\n(.*?)```", policies)[0])
    shutil.copytree(ROOT / "pipelines", "pipelines")
    [job] = re.findall(r"ray job submit .*\\\n.*my_operators.*", readme)
    job = job.replace("sasrec-beauty", shop.model).replace("beauty", shop.dataset)
    monkeypatch.delenv("TTA4SR_HOME")
    printed = shell(f"{what_make_runs('make ray').strip()} {job}")
    assert re.search(r"tmask_r.* baseline\nnone.*\n.*thin_out.* to [+-]", printed)
    assert (folder / "runs/mine/results.tex").exists()


def write_ratings(history):
    """A small log in the form of the download, with the ids that the page's request has."""
    events = market.events()
    popular = events["item_id"].value_counts().sort("count", "item_id")["item_id"][-len(history) :]
    rows = events.with_columns(pl.col("item_id").replace(popular, history)).iter_rows()
    lines = [f"{user[1:]}::{item.replace('i', '9')}::7::{time}\n" for user, item, time in rows]
    Path("ratings.dat").write_text("".join(lines))


@pytest.mark.slow
def test_the_walk_through(ray_head, folder):
    install, download, *steps, serve, request = blocks("docs/walkthrough.md")
    assert install.startswith("make install") and download.strip().endswith("/ratings.dat")
    write_ratings(json.loads(shlex.split(request)[-1])["history"])
    for step in steps:
        shell(step)
    assert pl.read_csv("top.csv")["user_id"].n_unique() == market.events()["user_id"].n_unique()

    port = str(free_port())
    with serving(shlex.split(serve.replace("8080", port)), f"http://127.0.0.1:{port}/health"):
        answer = json.loads(shell(request.replace("8080", port)))
    assert len(answer["items"]) == 3 and not answer["fallback"] and answer["unknown"] == 0


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
