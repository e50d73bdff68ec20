import json
import shutil

import polars as pl
import pytest

import tta4sr
from tests.commands.helpers import ROOT, read_ranks
from tta4sr import InputError, storage
from tta4sr.cli import main
from tta4sr.report.run_folder import SWEEP


def evaluated(moving, out, **options):
    given = {"dataset": moving.dataset, "model": moving.model, "tta": ["none", "crop"]}
    given["keep_seen"] = False
    return tta4sr.evaluate(**given | options, out=out, actors=0)[0]


@pytest.fixture(scope="module")
def runs(moving, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    evaluated(moving, folder / "old", seeds=2, k=[3, 50])
    evaluated(moving, folder / "new", model=moving.retrained)
    return folder / "old", folder / "new"


def rows(run):
    return json.loads((run / "metrics.json").read_text())["policies"]


def test_eval_reports_each_k_in_every_file(runs):
    ranks = (
        read_ranks(runs[0]).filter(pl.col("policy") != "none").group_by("seed", "user_id", "time")
    )
    requests = ranks.agg(recall=(pl.col("rank") <= 50).mean(), best=pl.min("rank"))
    row, table = rows(runs[0])[1], pl.read_csv(runs[0] / "results.csv")
    assert row["recall_at_50"] == pytest.approx(requests["recall"].mean())
    assert row["mrr_at_3"] == pytest.approx(((requests["best"] <= 3) / requests["best"]).mean())
    assert table["recall_at_50"][1] == row["recall_at_50"] and "ndcg_at_20" in row
    assert "H@3 & N@3 & R@3 & H@50" in (runs[0] / "results.tex").read_text()


def test_two_models_are_compared_under_each_policy_that_they_share(runs, tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["compare", *map(str, runs), "--out", str(tmp_path / "out.csv")])
    assert not stop.value.code and "95% interval" in capsys.readouterr().out
    found = pl.read_csv(tmp_path / "out.csv").to_dicts()
    for record, old, new in zip(found, *map(rows, runs), strict=True):
        assert record["difference"] == pytest.approx(new["ndcg_at_10"] - old["ndcg_at_10"])
        assert (record["p_value"] < 0.05) == (record["low"] * record["high"] > 0)


def test_two_rows_of_one_run_give_that_runs_own_interval(runs):
    (found,) = tta4sr.compare([runs[0]] * 2, tta=["none", "crop"], metric="hit_at_3")
    gain = rows(runs[0])[1]["gain"]["hit_at_3"]
    assert [found["low"], found["high"]] == pytest.approx([gain["low"], gain["high"]])


def test_a_sweep_stands_for_its_choice_and_other_rules_are_named(runs, swept, capsys):
    first, *_ = tta4sr.compare([runs[0], swept.run])
    assert (first["baseline_policy"], first["policy"]) == ("none", swept.metrics["chosen"])
    assert "differ in their seen-item rules" in capsys.readouterr().err


def test_mistakes(moving, runs, tmp_path):
    evaluated(moving, tmp_path / "earlier", on="validation", tta="none")
    shutil.copytree(runs[0], tmp_path / "torn")
    next((tmp_path / "torn/ranks").iterdir()).unlink()
    for given, options, cause in [
        ([runs[0]], {}, "at least two runs"),
        ([runs[0], tmp_path / "earlier"], {}, "one ranks test targets"),
        ([runs[0], tmp_path / "torn"], {}, "lacks some of its ranks"),
        (runs, {"tta": "mask"}, "has no row 'mask'"),
        (runs, {"metric": "hit_at_0"}, "is not mrr or"),
        (runs, {"out": runs[0] / "results.csv"}, "is inside the input"),
    ]:
        with pytest.raises(InputError, match=cause):
            tta4sr.compare(given, **options)


def test_the_rows_that_differ_are_compared_too(moving, runs, tmp_path):
    evaluated(moving, tmp_path / "other", tta=["none", "singles"])
    _, found = tta4sr.compare([runs[0], tmp_path / "other"])
    assert found["baseline_policy"].startswith("crop") and found["policy"].startswith("singles")


def test_a_sweep_of_the_first_release_is_read_with_todays_fields(swept):
    folder = ROOT / "tests/released/306d0fe/files/sweep"
    run = storage.read_manifest(str(folder), SWEEP)
    (chosen,) = [row for row in run["policies"] if "chosen" in row["roles"]]
    assert run["summary"]["choice"] in chosen["roles"] and chosen["keep_seen"] == run["keep_seen"]
    (found,) = tta4sr.compare([folder] * 2, tta=["none", "chosen"])
    assert found["difference"] == pytest.approx(chosen["gain"]["ndcg_at_10"]["value"])
    assert swept.metrics == json.loads((swept.run / "metrics.json").read_text())
