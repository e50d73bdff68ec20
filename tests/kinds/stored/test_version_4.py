import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import tta4sr
from tests.kinds.stored import make
from tests.released.test_promises import assert_same_ranks
from tests.replay import market
from tta4sr.data.dataset import Dataset


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version-4"), tmp_path / "files"))
    for manifest in "data/dataset.json", "policy/policy.json":
        assert json.loads(Path(manifest).read_text())["format_version"] == 4
    return Path.cwd()


def test_a_stored_dataset_gives_the_same_targets_and_ranks(files):
    expected = market.ranks(files / "run")
    make.evaluate("run")
    assert_same_ranks(market.ranks(files / "run"), expected)
    first = Dataset.open(str(files / "data")).item_table().to_pylist()[0]
    assert [*first.values()] == ["i0", "Item 0", "All about 0", ["all"]]


def test_a_stored_policy_reads_its_log_as_then_and_keeps_its_items(files):
    tta4sr.refresh(model="model", policy="policy", input="log.csv", out="today")
    make.recommend("today", "again.parquet")
    found, expected = (
        pl.read_parquet(name, columns=range(3)) for name in ("again.parquet", "top.parquet")
    )
    assert found.equals(expected)
    items = pl.read_parquet("today/item_table.parquet")
    assert len(items) == 31 and items.equals(pl.read_parquet("policy/item_table.parquet"))
