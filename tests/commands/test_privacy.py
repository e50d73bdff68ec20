"""Plants user ids and events in a log, and searches the whole of an MLflow store for them."""

import json
import shlex
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import polars as pl
import pytest

import tta4sr
from tests.commands.helpers import ROOT
from tests.replay import market
from tta4sr.tracking.runs import record_run
from tta4sr.tracking.tracker import Tracker

pytestmark = pytest.mark.xdist_group("privacy")
USER, TOKEN = "planted-person", "planted-token"
DROPPED = [f"{USER}-robot", f"{USER} <it's staff>"]


@contextmanager
def own_store(folder, tracking_uri):
    """The default store: its database and artifacts are in the working folder."""
    folder.mkdir()
    Tracker()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_EXPERIMENT_NAME", folder.name)
        patch.delenv("MLFLOW_TRACKING_URI")
        shutil.copy(tracking_uri.removeprefix("sqlite:///"), folder)  # a new store takes seconds
        yield folder


def contents(folder):
    """Each file's bytes as text. Parquet is decompressed too, with its times as numbers."""
    texts = {}
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        texts[file] = file.read_bytes().decode("latin-1")
        if file.suffix == ".parquet":
            table = pl.read_parquet(file).with_columns(pl.col(pl.Datetime).cast(pl.Int64))
            texts[file] += table.write_json()
    return texts


def holders(folder, *planted):
    return {file.name for file, text in contents(folder).items() if any(p in text for p in planted)}


def shown_histories(run):
    """The report's examples, as metrics.json and the page have them."""
    examples = json.loads((run / "metrics.json").read_text())["breakdown"]["examples"]
    assert examples and "Latest history" in (run / "report.html").read_text()
    return ['"is_target"', "Latest history"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory, tracking_uri):
    """Each event has a second of its own, so a time stands for the event."""
    folder = tmp_path_factory.mktemp("planted")
    events = market.events().with_columns(
        user_id=pl.col("user_id").replace({"u1": DROPPED[0], "u2": DROPPED[1]}),
        timestamp=pl.col("timestamp") + 1 + pl.int_range(pl.len()),
    )
    events = events.with_columns(pl.col("user_id").str.replace("^u", f"{USER}-"))
    with own_store(folder / "store", tracking_uri) as store:
        for file in (project := [store / "pyproject.toml", store / "uv.lock"]):
            file.write_text(f"# {TOKEN}\n")
        dataset = market.prepared(events, folder / "data", drop_user=DROPPED)
        given = {"dataset": dataset, "model": market.trained(dataset, folder / "model")}
        tta4sr.evaluate(**given, tta="tmask_r", seeds=1, out=folder / "eval", actors=0)
        tta4sr.sweep(**given, space="quick", seeds=1, out=folder / "sweep", actors=0)
        tta4sr.log_model(model=given["model"], policy=folder / "sweep")
    for file in project:
        file.unlink()
    times = events.filter(pl.col("timestamp") >= market.TEST)["timestamp"]
    return SimpleNamespace(folder=folder, store=store, times=[f"{t}000000000" for t in times])


def test_no_user_id_or_event_is_in_the_store(planted):
    folder, examples = planted.folder, shown_histories(planted.folder / "sweep")
    names = {file.name for file in contents(planted.store)}
    assert {"mlflow.db", "metrics.json", "report.html", "model.json", "evidence.parquet"} <= names
    assert holders(folder / "eval", USER) and holders(folder / "eval", *planted.times)
    assert not holders(planted.store, USER)
    # A few times stand alone, with no item, as the ends of the log's periods.
    everything = "".join(contents(planted.store).values())
    assert sum(time in everything for time in planted.times) < len(planted.times) / 50
    assert holders(planted.store, *planted.times) <= {"metrics.json", "policy.json"}
    assert holders(planted.store, *examples) <= {"breakdown.py", "page.html"}  # our own code


def test_nothing_of_the_working_folder_is_in_the_store(planted):
    assert not holders(planted.store, TOKEN)


def test_they_are_added_when_asked_for(planted, tmp_path, tracking_uri):
    run = planted.folder / "sweep"
    with own_store(tmp_path / "asked", tracking_uri) as store:
        assert not record_run(str(run)).error and not holders(store, USER)
        assert not record_run(str(run), with_users=True).error
    assert "ranks.parquet" in holders(store, USER) & holders(store, *planted.times)
    assert holders(store, *shown_histories(run)) == {"metrics.json", "report.html"}


def test_an_older_sweep_is_logged_without_its_users(tmp_path, tracking_uri):
    """Its commands repeat --drop-user, in the form that is planted here."""
    run = shutil.copytree(ROOT / "tests/released/c7b5daf/replay/answers", tmp_path / "run")
    flags = shlex.join(f"--drop-user={user}" for user in DROPPED)
    spans = " ".join(f"<span>{word}</span>" for word in flags.replace("<", "&lt;").split(" "))
    for name, old, new in (
        ("metrics.json", "--input LOG", json.dumps(flags)[1:-1]),
        ("report.html", "<span>LOG</span>", spans),
    ):
        (run / name).write_text((run / name).read_text().replace(old, f"{old} {new}"))
    assert holders(run, USER) == {"metrics.json", "report.html"}
    with own_store(tmp_path / "older", tracking_uri) as store:
        assert not record_run(str(run)).error
    assert not holders(store, USER, '"user_id"', *shown_histories(run))
    assert holders(store, "Who gains, and at what cost") == {"report.html"}
