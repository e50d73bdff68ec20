"""The real search, without Ray, on datasets whose held-out targets were replaced."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.search.test_plan import drive
from tests.toy import index_dataset
from tta4sr import prepare, storage
from tta4sr.data.dataset import Dataset
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.rules import CandidateRules
from tta4sr.search.plan import Search, SearchSetup
from tta4sr.search.space import Space
from tta4sr.search.trials import SweepJob
from tta4sr.search.worker import TrialRunner

SPACE = {"operators": {"tmask_r": {"sigma": ["0.3", "0.6"]}}, "blend": ["tmask_r", "transitions"]}


def replaced(dataset, folder, start):
    """A copy with other items from each user's `start` on, and the users in reverse order."""
    shutil.copytree(dataset, folder)
    table = pq.read_table(folder / "sequences")
    rows = table.to_pylist()[::-1]
    for row in rows:
        row["items"][row[start] :] = [item // 2 + 1 for item in row["items"][row[start] :]]
    shutil.rmtree(folder / "sequences")
    changed = pa.Table.from_pylist(rows, table.schema)
    storage.write_table(f"{folder}/sequences/part-00000.parquet", changed)
    return str(folder)


def searched(dataset, model, work):
    index_dataset(dataset, model, f"{work}/index")
    job = SweepJob(Inputs(dataset, model, CandidateRules(), f"{work}/index"), 0, str(work))
    runner = TrialRunner(job, torch.device("cpu"))

    def run(trial):
        assert runner(trial) is None
        return storage.read_json(job.file(trial))

    return drive(Search(Space.of(SPACE, "space"), 1000, 0, False, SearchSetup()), run)


def test_test_targets_change_no_validation_figure_and_no_choice(shop, tmp_path):
    other = replaced(shop.dataset, tmp_path / "other", "test_start")
    first = searched(shop.dataset, shop.model, tmp_path / "a")
    second = searched(other, shop.model, tmp_path / "b")
    ours, theirs = first.choice.winner, second.choice.winner
    assert ours.policy == theirs.policy and ours.policy.evidence
    assert list(first.board) == list(second.board)
    for policy, found in first.board.items():
        assert np.array_equal(found.ranks, second.board[policy].ranks)
    assert np.array_equal(ours.held_back, theirs.held_back)
    users = Dataset.open(shop.dataset).manifest["cases"]["validation"]
    assert len(ours.held_back) + len(ours.searched) == users


@pytest.mark.parametrize("split", ["last", "time"])
def test_no_held_out_event_reaches_the_index(shop, tmp_path, split):
    manifest = prepare(shop.log, out=tmp_path / "data", split=split)
    other = replaced(tmp_path / "data", tmp_path / "other", "validation_start")
    for name, dataset in ("a", tmp_path / "data"), ("b", other):
        index_dataset(str(dataset), shop.model, str(tmp_path / name))
    assert pq.read_table(tmp_path / "a").equals(pq.read_table(tmp_path / "b"))

    times = pq.read_table(Path(tmp_path, "data", "sequences"))["times"].to_pylist()
    if split == "time":
        earlier = sum(time < manifest["cutoffs"]["validation"] for user in times for time in user)
    else:
        earlier = sum(len(user) - 2 for user in times)
    assert Index.read(str(tmp_path / "a")).tables["popularity"]["count"].sum() == earlier
