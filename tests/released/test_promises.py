"""The files that a release wrote keep opening, and no field of its output is lost.

Each folder beside this file is a release, as make.py or make_replay.py recorded it. Never edit
or remake one.
"""

import json
import pkgutil
import shutil
import uuid
from contextlib import chdir
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import tta4sr
from tests.commands.helpers import read_ranks
from tests.released import make
from tta4sr.cli import main
from tta4sr.parts.evidence.index import OLD_COLUMNS

HERE = Path(__file__).parent
RELEASES = sorted(file.parent for file in HERE.glob("*/results.json"))
pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, monkeypatch):
    monkeypatch.syspath_prepend(HERE)  # for own_code.py
    return request.param


@pytest.fixture
def files(release, tmp_path, monkeypatch):
    """The working folder is a copy of the release's files."""
    monkeypatch.chdir(shutil.copytree(release / "files", tmp_path / "files"))
    return Path.cwd()


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def assert_same_ranks(found, expected):
    """Another processor may round a near-tie the other way."""
    assert found.drop("rank").equals(expected.drop("rank"))
    moved = (found["rank"] - expected["rank"]).abs()
    assert moved.max() <= 1 and moved.sum() <= max(1, len(moved) // 1000)


def assert_same_lists(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours | {"scores": None} == theirs | {"scores": None}
        np.testing.assert_allclose(ours["scores"], theirs["scores"], rtol=1e-4, atol=1e-5)


def output_fields(folder):
    """File name -> its JSON keys at any depth, or its columns with their types."""
    found = {}
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        if file.suffix == ".json":
            fields = _keys(json.loads(file.read_text()))
        elif file.suffix == ".parquet":
            names = OLD_COLUMNS if file.name == "evidence.parquet" else {}
            fields = {names.get(c.name, c.name): str(c.type) for c in pq.read_schema(file)}
        else:
            fields = dict.fromkeys(
                pyarrow.csv.read_csv(file).column_names if file.suffix == ".csv" else []
            )
        found[str(file.relative_to(folder))] = fields
    return found


def _keys(value):
    if isinstance(value, list):
        return {key: inner for item in value for key, inner in _keys(item).items()}
    if not isinstance(value, dict):
        return {}
    # A key that is a tuned policy's text is data, not a field.
    return {key: _keys(inner) for key, inner in value.items() if "weight=" not in key}


def lost(released, current, path=""):
    """What a program that reads `released` would miss in `current`. Additions are free."""
    if not (isinstance(released, dict) and isinstance(current, dict)):
        return [] if released == current else [f"{path}: {released} -> {current}"]
    found = [f"{path}/{key} is gone" for key in released if key not in current]
    for key in released.keys() & current.keys():
        found += lost(released[key], current[key], f"{path}/{key}")
    return found


def test_a_lost_or_retyped_field_would_be_noticed():
    released = {"a.json": {"counts": {"users": {}}}, "b.parquet": {"rank": "int32"}}
    current = {"a.json": {"counts": {"new": {}}}, "b.parquet": {"rank": "double"}}
    assert sorted(lost(released, current)) == [
        "/a.json/counts/users is gone",
        "/b.parquet/rank: int32 -> double",
    ]


def test_no_output_field_is_lost(release, tmp_path, tracking_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", uuid.uuid4().hex)
    (tmp_path / "now").mkdir()
    with chdir(tmp_path / "now"):
        make.write_files(tmp_path)
        names = make.tracked_names()
    before, now = map(output_fields, (release / "files", tmp_path / "now"))
    assert lost(before, now) == []
    assert lost(recorded(release, "results")["mlflow"], names) == []


@pytest.mark.parametrize("name", make.EVALUATIONS)
def test_datasets_models_and_keys_give_the_same_ranks(files, name):
    before = json.loads((files / "runs" / name / "metrics.json").read_text())
    expected = read_ranks(files / "runs" / name)
    now = make.evaluate(name, out=f"runs/{name}")  # a rerun has to recognise the folder too
    assert_same_ranks(read_ranks(files / "runs" / name), expected)
    assert (now["model"], now["dataset"]) == (before["model"], before["dataset"])
    assert now["counts"].items() >= before["counts"].items()


@pytest.mark.parametrize("name", make.RECOMMENDERS)
def test_policies_and_their_evidence_give_the_same_lists(release, files, name):
    assert_same_lists(make.lists(name), recorded(release, "results")["lists"][name])


def test_recommend_writes_the_same_file(files):
    make.recommend("again.parquet")
    found, expected = pl.read_parquet("again.parquet"), pl.read_parquet("top.parquet")
    assert found.drop("score").equals(expected.drop("score"))
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4, atol=1e-5)


def test_refreshing_a_policy_from_the_same_log_changes_no_list(release, files):
    tta4sr.refresh(model="models/sasrec", policy="refreshed", input="log.csv", out="refreshed")
    assert_same_lists(make.lists("refreshed"), recorded(release, "results")["lists"]["refreshed"])


def test_the_same_log_gives_the_same_dataset(files):
    for name, options in {"last": {}, "time": {"ties": "file"}}.items():
        before = json.loads((files / "data" / name / "dataset.json").read_text())
        now = tta4sr.prepare("log.csv", out=name, split=name, **options)
        assert now["fingerprint"] == before["fingerprint"]


def test_cached_answers_are_not_asked_for_again(release, files, monkeypatch):
    monkeypatch.setenv("TTA4SR_ENDPOINT_KEY", "\n\a")  # refused before any connection is made
    before = json.loads((files / "keys/llm/keys.json").read_text())
    again = make.label_by_llm(recorded(release, "results")["endpoint"])
    assert again["fingerprint"] == before["fingerprint"]


@pytest.mark.parametrize("folder", ["sweep", "runs/by-llm", "models/narm"])
def test_runs_can_still_be_recorded_in_mlflow(files, folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", experiment := uuid.uuid4().hex)
    with pytest.raises(SystemExit) as stop:
        main(["log", folder])
    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert not stop.value.code and runs and all(run.data.metrics for run in runs)


def test_a_logged_model_still_loads(release, files):
    results = recorded(release, "results")
    for name in results["mlflow"]["bundle"]:
        source = f"models/sasrec/{name[6:]}" if name.startswith("model/") else f"refreshed/{name}"
        (files / "bundle" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, files / "bundle" / name)
    served = pkgutil.resolve_name(results["mlflow"]["loader_module"])._load_pyfunc("bundle")
    found = served.predict(pd.DataFrame({"history": make.HISTORIES}), {"top": 5})
    assert_same_lists(found, results["lists"]["refreshed"])
