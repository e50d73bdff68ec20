import json
import shutil
from pathlib import Path

import pytest

from tests.released.test_promises import assert_same_lists, assert_same_ranks
from tests.replay import market
from tests.replay.stored import make


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version-2"), tmp_path / "files"))
    return Path.cwd()


def test_a_stored_replay_gives_the_same_ranks(files):
    expected = market.ranks(files / "run")
    make.evaluate("run")
    assert_same_ranks(market.ranks(files / "run"), expected)


def test_a_stored_policy_gives_the_same_lists(files):
    assert_same_lists(make.lists(), json.loads((files / "lists.json").read_text()))
    for manifest in "data/dataset.json", "run/metrics.json", "policy/policy.json":
        assert json.loads((files / manifest).read_text())["format_version"] == 2
