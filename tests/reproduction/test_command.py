"""Every table on tiny data."""

import csv
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from mlflow import MlflowClient

from tests.key_interactions.conftest import chat_server
from tta4sr import InputError, evaluate, prepare, reproduce, storage
from tta4sr.paper.configs import TABLES

together = pytest.mark.xdist_group("reproduce")  # so that `whole` is made once


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    random = np.random.default_rng(0)
    walks = (np.arange(60)[:, None] + random.integers(1, 4, (60, 7)).cumsum(1)) % 40
    lines = [f"u{n} {' '.join(map(str, row))}\n" for n, row in enumerate(walks)]
    (folder / "log.txt").write_text("".join(lines))
    (folder / "titles.tsv").write_text(
        "item_id\ttitle\n" + "".join(f"{n}\tThing {n}\n" for n in range(40))
    )
    dataset = folder / "tiny"
    prepare(folder / "log.txt", out=dataset, min_count=1, titles=folder / "titles.tsv")
    space = {"operators": {"tmask_r": {"sigma": [0.5]}}, "blend": ["transitions"]}
    (folder / "space.yaml").write_text(json.dumps(space))
    small = {"epochs": 1, "learning_rate": 0.05, "sizes": {"width": 8, "depth": 1, "window": 6}}
    recipes = {"train": {"all": small}, "space": str(folder / "space.yaml")}
    (folder / "recipes.yaml").write_text(json.dumps(recipes))
    return {"dataset": dataset, "recipes": folder / "recipes.yaml", "seeds": 2, "actors": 0}


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    with chat_server() as server:
        given = tiny | {"out": out, "llm": "tiny-llm", "endpoint": server.url}
        rows = reproduce("all", **given)
    return SimpleNamespace(rows=rows, given=given, folder=out / "tiny")


def row_of(rows, table, model, method):
    (row,) = (r for r in rows if (r["table"], r["model"], r["method"]) == (table, model, method))
    return row


@together
def test_every_cell_of_every_table_is_measured_and_written(whole):
    assert {row["table"] for row in whole.rows} == set(TABLES)
    assert {row["status"] for row in whole.rows} == {"measured"}
    for name in TABLES:
        with (whole.folder / f"{name}.csv").open() as file:
            assert len(list(csv.DictReader(file))) == sum(r["table"] == name for r in whole.rows)
        assert "not run" not in (whole.folder / f"{name}.md").read_text()
        assert (whole.folder / f"{name}.tex").read_text().isascii()
    assert (whole.folder / "figure-6.png").read_bytes().startswith(b"\x89PNG")
    assert "model-labelled by tiny-llm" in (whole.folder / "table-4.md").read_text()
    row = row_of(whole.rows, "table-4", "sasrec, llm", "Mask")
    assert "model-labelled by tiny-llm" in row["keys"] and "epoch 1 of 1" in row["origin"]


@together
def test_a_row_is_what_eval_gives_for_the_best_setting_on_validation(whole, tmp_path):
    (model,) = whole.folder.glob("models/sasrec-" + "[0-9a-f]" * 16)
    given = {"dataset": whole.given["dataset"], "model": model, "actors": 0}
    grid = [f"tmask_r:sigma=0.{tenths}" for tenths in range(1, 10)]
    (tuning,) = evaluate(**given, tta=grid, on="validation", out=tmp_path / "validation")
    best = max(tuning["policies"], key=lambda row: row["ndcg_at_10"])["policy"]
    (test,) = evaluate(**given, tta=best, seeds=2, out=tmp_path / "test")
    row = row_of(whole.rows, "table-5", "sasrec", "TMask-R")
    assert (row["policy"], row["ndcg_at_10"]) == (best, test["policies"][0]["ndcg_at_10"])


@together
def test_mlflow_has_each_table_with_its_rows_and_files(whole, tracking_uri):
    client = MlflowClient(tracking_uri)
    experiment = client.get_experiment_by_name("tta4sr").experiment_id
    runs = client.search_runs([experiment], "params.table = 'table-8' and params.dataset = 'log'")
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    assert sum("ndcg_at_10" in run.data.metrics for run in runs) == 16
    assert len(client.list_artifacts(parent.info.run_id)) == 3


@together
def test_a_dry_run_lists_the_labelling_of_another_sample(whole, tmp_path, capsys):
    recipes = json.loads(whole.given["recipes"].read_text()) | {"llm": {"max_users": 9}}
    storage.write_json(file := str(tmp_path / "recipes.yaml"), recipes)
    reproduce(4, **whole.given | {"recipes": file}, dry_run=True)
    assert "label the key interactions of 9 users by tiny-llm" in capsys.readouterr().out


@together
def test_running_one_backbone_keeps_the_rows_of_the_others(whole):
    rows = reproduce(3, **whole.given, backbone="gru4rec")
    assert rows == [row for row in whole.rows if row["table"] == "table-3"]


@together
def test_only_what_is_missing_is_run_again(whole, tmp_path, capsys):
    given = whole.given | {"out": tmp_path}
    shutil.copytree(whole.folder, tmp_path / "tiny")
    for file in tmp_path.glob("tiny/figures/*/*"):
        if json.loads(file.read_text())["policy"] == "tmask_r:sigma=0.6,m=13":
            file.unlink()
    assert reproduce(10, **given, dry_run=True) == []
    assert "1 row(s) to run\n  sasrec, tmask_r:sigma=0.6,m=13: test" in capsys.readouterr().out
    (left,) = (r for r in reproduce(10, **given, report_only=True) if r["status"] == "not run")
    assert left["ndcg_at_10"] is None

    capsys.readouterr()
    assert reproduce(10, **given) == [row for row in whole.rows if row["table"] == "table-10"]
    [step] = re.findall(r"Next: (.*), on ", printed := capsys.readouterr().out)
    assert step == f"rank test users under {left['method']}" and printed.count("Next:") == 1


@together
def test_a_cl4srec_with_an_earlier_objective_is_trained_again(whole, monkeypatch, capsys):
    monkeypatch.setattr("tta4sr.paper.result_store.CONTRAST_VERSION", 99)
    reproduce(7, **whole.given, backbone="gru4rec", dry_run=True)
    listed = capsys.readouterr().out
    assert "2 row(s) to run\n  gru4rec, CL4SRec: train gru4rec with cl4srec" in listed


@together
def test_figures_of_other_recipes_are_not_reported(whole, tmp_path):
    shutil.copytree(whole.folder, tmp_path / "tiny")
    recipes = json.loads(whole.given["recipes"].read_text())
    recipes["train"]["all"]["epochs"] = 2
    storage.write_json(file := str(tmp_path / "recipes.yaml"), recipes)
    given = whole.given | {"out": tmp_path, "recipes": file, "report_only": True}
    assert {row["status"] for row in reproduce(7, **given)} == {"not run"}


def test_figures_are_measured_again_after_a_change_of_the_code(tiny, tmp_path, monkeypatch, capsys):
    given = tiny | {"out": tmp_path, "backbone": "sasrec"}
    before = reproduce(10, **given)
    monkeypatch.setattr("tta4sr.workflows.reproduce.code_digest", lambda names: "fixed")
    assert reproduce(10, **given, report_only=True) == before
    assert "measured by other code" in capsys.readouterr().err
    assert reproduce(10, **given) == before
    printed = capsys.readouterr().out
    assert "Next: rank test users" in printed and "Next: train" not in printed


def test_ray_gives_the_same_figures(tiny, ray_head, tmp_path):
    here = reproduce(10, **tiny, out=tmp_path)
    shutil.rmtree(tmp_path / "tiny/figures")
    assert reproduce(10, **tiny | {"actors": 1}, out=tmp_path) == here


def test_a_dry_run_lists_the_training_and_writes_nothing(tiny, tmp_path, capsys):
    reproduce(7, **tiny, backbone="sasrec", out=tmp_path / "new", dry_run=True)
    listed = capsys.readouterr().out
    assert "TMask-R: train sasrec with cl4srec, up to 1 epochs; tune 9 settings; test" in listed
    assert "gru4rec" not in listed and not (tmp_path / "new").exists()


def test_the_papers_figures_stand_beside_ours(mirror, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for table in 6, 1:  # the first makes a folder with the dataset's name
        reproduce(table, out=".", report_only=True)
    assert "| 22,363 (22,363) |" in (tmp_path / "beauty/table-6.md").read_text()
    assert "| Base | not run | (0.0376) |" in (tmp_path / "beauty/table-1.md").read_text()


@pytest.mark.parametrize(
    ("options", "recipes", "message"),
    [
        ({"table": "11"}, {}, "unknown table table-11"),
        ({"backbone": "sasrek"}, {}, "unknown backbone"),
        ({"endpoint": "http://127.0.0.1:1/v1"}, {}, "--endpoint needs --llm"),
        ({"llm": "a", "dataset": "beauty", "dry_run": True}, {}, "--llm needs --titles"),
        ({}, {"llm": {"max_user": 3}}, "llm.max_user"),
        ({}, {"space": "nowhere.yaml"}, "nowhere.yaml"),
        ({}, {"train": {"all": {"epochs": 0}}}, "must be over 0"),
        ({}, {"train": {"all": {"batch_size": 0}}}, "--batch-size 0"),
        ({}, {"train": {"narm": {"sizes": {"width": 33}}}}, "multiple of 2"),
        ({}, {"llm": {"concurrency": 5000}}, "--concurrency 5000"),
        ({}, {"train": {"sasrek": {}}}, "unknown model"),
        ({}, {"train": {"narm": {"epoch": 3}}}, "epoch"),
        ({}, {"train": {"narm": {"epochs": "many"}}}, "epochs"),
    ],
)
def test_mistakes_are_refused_before_any_work(tiny, tmp_path, options, recipes, message):
    storage.write_json(file := str(tmp_path / "recipes.yaml"), recipes)
    with pytest.raises(InputError, match=message):
        reproduce(**{"table": 1} | tiny | {"recipes": file, "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()
