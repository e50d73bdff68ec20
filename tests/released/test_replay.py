"""The replay files that each release wrote open whole, and give what they gave then.

make_replay.py recorded them. Never edit or remake one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.released import make_replay as make
from tests.released.test_promises import HERE, assert_same_lists, assert_same_ranks, recorded
from tests.replay import market
from tta4sr import compare
from tta4sr.inference.loaded_tables import LoadedTables

RELEASES = sorted(file.parent for file in HERE.glob("*/replay.json"))
pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """The working folder is a copy of the release's files."""
    monkeypatch.chdir(shutil.copytree(request.param / "replay", tmp_path / "replay"))
    return request.param


@pytest.mark.parametrize("name", make.EVALUATIONS)
def test_the_dataset_and_models_give_the_same_ranks(release, name):
    run = Path("runs", name)
    before, expected = json.loads((run / "metrics.json").read_text()), market.ranks(run)
    now = make.evaluate(name, out=run)  # a rerun has to recognise the folder too
    assert_same_ranks(market.ranks(run).select(expected.columns), expected)
    assert (now["model"], now["dataset"]) == (before["model"], before["dataset"])


def test_every_policy_and_finalist_gives_the_same_lists(release):
    expected = recorded(release, "replay")["lists"]
    assert any("finalists" in name for name in expected)
    for name, lists in expected.items():
        assert_same_lists(make.lists(name), lists)


def test_stored_answers_are_read_and_not_computed(release, monkeypatch):
    monkeypatch.delattr(LoadedTables, "build")
    assert Path("answers/answers.safetensors").exists()
    assert_same_lists(make.lists("answers"), recorded(release, "replay")["lists"]["answers"])


def test_the_sweeps_ranks_give_their_figures(release):
    [row] = compare(["sweep", "answers"], tta="chosen")
    figures = {"sweep": row["baseline"], "answers": row["baseline"] + row["difference"]}
    for name, figure in figures.items():
        policies = json.loads(Path(name, "metrics.json").read_text())["policies"]
        [chosen] = [policy for policy in policies if "chosen" in policy["roles"]]
        assert figure == pytest.approx(chosen["ndcg_at_10"])


def test_recommend_writes_the_same_file(release):
    make.recommend("again.parquet")
    found, expected = pl.read_parquet("again.parquet"), pl.read_parquet("top.parquet")
    assert found.drop("score").equals(expected.drop("score"))
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4, atol=1e-5)


def test_the_logged_model_gives_the_same_predictions(release):
    assert_same_lists(make.predictions(), recorded(release, "replay")["predictions"])
