"""`eval --policy` gives the figures of the policy as it is served, or none."""

import pytest

import tta4sr
from tests.replay import market
from tta4sr import InputError


def test_a_dataset_with_other_histories_needs_force(moving, swept, tmp_path):
    dataset = market.prepared(moving.events, tmp_path / "data", ties="file")
    given = {"dataset": dataset, "model": moving.model, "policy": swept.run, "actors": 0}
    with pytest.raises(InputError, match=r"has ties file.* use --force"):
        tta4sr.evaluate(**given, out=tmp_path / "run")
    [run] = tta4sr.evaluate(**given, out=tmp_path / "run", force=True)
    assert any("the policy is served with" in note for note in run["notes"])
