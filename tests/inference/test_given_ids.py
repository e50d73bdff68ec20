"""Lists and histories as people hold them. None is silently read as something else."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.torch
import torch

from tests import toy
from tests.data.helpers import as_csv, write
from tta4sr import InputError, Recommender, recommend
from tta4sr.backbones.card import ModelCard
from tta4sr.evaluation import recommendation
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import NONE

IDS = [*map(str, range(100, 138)), "a,b", '12" pan']
LOG = as_csv([("u", 100, 1), ("u", 101, 2), ("v", 102, 1), ("w", 103, 1)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    toy.model(ids=IDS).save(folder := str(tmp_path_factory.mktemp("ids") / "model"), {})
    return folder


@pytest.fixture
def offered(model, tmp_path):
    """Every item that `recommend` may give the user u."""

    def run(log=LOG, **options):
        given = {"model": model, "input": write(tmp_path, log), "top": len(IDS)} | options
        recommend(**given, out=tmp_path / "top.parquet", actors=0)
        return pl.read_parquet(tmp_path / "top.parquet").filter(user_id="u")["item_id"].to_list()

    return run


@pytest.mark.parametrize(
    "content",
    [
        "110\n111",
        "\ufeff 110 \r\n\r\n111\r\n",
        '"110"\n"111"\n',
        "item_id\n110\n111\n",
        '"SKU",,\n110,,\n111,,\n',
        "110.0\n111.0\n",
    ],
)
def test_a_list_as_it_was_saved_applies(offered, tmp_path, capsys, caplog, content):
    file = write(tmp_path, content, "list.txt")
    assert set(IDS) - set(offered(deny=file)) == {"100", "101", "110", "111"}
    assert set(offered(allow=file)) == {"110", "111"}
    assert "warning" not in capsys.readouterr().err + caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "item,reason\n110,recalled\n",
        "0\t110\n1\t111\n",
        '12" pan,sold out\n',
        '"a,b";sold out\n',
        "110,111",
        "110 111",
        '["110", "111"]',
        "'110'\n",
        "110 # recalled",
        "- 110\n",
        "1.10E+11",
        "110\n111\n".encode("utf-16"),
        "110\n111\n".encode("utf-16-le"),
    ],
)
def test_a_list_that_would_not_apply_is_refused(offered, tmp_path, content):
    with pytest.raises(InputError, match=r"list\.txt, row \d"):
        offered(deny=write(tmp_path, content, "list.txt"))


def test_odd_ids_are_ids_and_strangers_only_warn(offered, tmp_path, caplog):
    file = write(tmp_path, 'a,b\n"12"" pan"\nsold-out\nApollo 113\n', "list.txt")
    assert set(IDS) - set(offered(deny=file)) == {"100", "101", "a,b", '12" pan'}
    assert "2 ids in" in caplog.text and "'sold-out'" in caplog.text


def test_a_command_takes_ids_in_memory(offered):
    assert set(offered(allow=np.array([110.0, 111, 112]), deny={112})) == {"110", "111"}


def test_the_lines_of_an_open_file_are_ids(model):
    recommender = Recommender.load(model, allow=["110\n", "111\n", "112\n"], deny=["110\n"])
    assert recommender.recommend([["100"]], exclude=[["111\n"]])[0].items == ["112"]


def test_a_rule_in_the_wrong_place_of_a_policy_is_not_lost(model, tmp_path):
    fingerprint, file = ModelCard.open(model).fingerprint, tmp_path / "policy.json"
    StoredPolicy(NONE, 0, CandidateRules(), HistoryOptions(), fingerprint).write(str(tmp_path))
    text = file.read_text()
    for edited, cause in [
        (json.dumps(json.loads(text) | {"deny": ["110"]}), "'deny' both at the top and in"),
        (text.replace('"deny"', '"deny": ["110"], "deny"'), "the key 'deny' is repeated"),
        (text.replace('"deny"', '"exclude": ["110"], "deny"'), "unknown key 'exclude'"),
    ]:
        file.write_text(edited)
        with pytest.raises(InputError, match=cause):
            Recommender.load(model, file)


def test_an_item_that_was_rated_low_is_still_seen(offered):
    rated = as_csv([("u", 100, 1, 5), ("u", 110, 2, 1), ("v", 111, 1, 1)], "user,item,time,rating")
    liked = offered(as_csv([("u", 100, 1)]))
    assert offered(rated, min_rating=4) == [item for item in liked if item != "110"]
    assert "110" in offered(rated, min_rating=4, keep_seen=True)


def test_long_lists_are_written_in_slices(offered, tmp_path, monkeypatch):
    offered()
    whole = pl.read_parquet(tmp_path / "top.parquet").drop("score")
    monkeypatch.setattr(recommendation, "ROWS_AT_ONCE", len(IDS))
    offered()
    assert pl.read_parquet(tmp_path / "top.parquet").drop("score").equals(whole)


@pytest.mark.parametrize(
    "histories",
    [
        [[100, 101]],
        [[100.0, "101.0"]],
        np.array([[100, 101]], np.float32),
        torch.tensor([[100, 101]]),
        [[torch.tensor(100), np.int32(101)]],
        pd.Series([[100, 101]], index=[7]),
        [pd.Series([100, 101], dtype="Int64")],
        pl.Series([[100, 101]]),
        pa.array([[100, 101]]),
    ],
    ids=range(9),
)
def test_a_history_in_any_container_is_the_same(model, histories):
    recommender = Recommender.load(model)
    (expected,) = recommender.recommend([["100", "101"]])
    assert recommender.recommend(histories) == [expected] and not expected.fallback


@pytest.mark.parametrize(
    "ids",
    [
        "100",
        [100.5],
        [float("nan")],
        [None],
        [True],
        [b"100"],
        [["100"]],
        [2.0**60],
        np.array([2**25], np.float32),
        {"100": 1},
        pd.DataFrame({"100": [101]}),
        pl.DataFrame({"100": [101]}),
    ],
    ids=range(12),
)
def test_what_is_no_list_of_ids_is_refused_everywhere(model, ids):
    recommender = Recommender.load(model)
    for call in (
        lambda: recommender.recommend([ids]),
        lambda: recommender.recommend([["100"]], exclude=[ids]),
        lambda: Recommender.load(model, deny=ids),
    ):
        with pytest.raises(InputError):
            call()


def test_a_set_is_no_history(model):
    with pytest.raises(InputError, match="needs an order"):
        Recommender.load(model).recommend([{"100", "101"}])


def test_a_model_with_float_ids_matches_either_spelling_and_keeps_its_own(offered, tmp_path):
    toy.model(ids=[f"{n}.0" for n in range(100, 140)]).save(old := str(tmp_path / "old"), {})
    spelled = offered(as_csv([("u", "100.0", 1), ("u", "101.0", 2)]), model=old, deny=[110])
    assert spelled == offered(model=old, deny=["110.0"])
    assert set(spelled) == {f"{n}.0" for n in range(102, 140) if n != 110}
    assert Recommender.load(old, deny=[110]).recommend([[100, 101]], 40)[0].items == spelled


@pytest.mark.parametrize("edited", ["weights.safetensors", "items.parquet"])
def test_a_model_that_was_edited_does_not_load(model, tmp_path, edited):
    file = Path(shutil.copytree(model, tmp_path / "model"), edited)
    if edited == "items.parquet":
        pl.read_parquet(file.read_bytes()).reverse().write_parquet(file)
    else:
        weights = safetensors.torch.load(file.read_bytes())
        safetensors.torch.save_file(weights | {"table": weights["table"].flip(0)}, file)
    with pytest.raises(InputError, match=f"{edited}.* do not match the fingerprint"):
        Recommender.load(tmp_path / "model")
