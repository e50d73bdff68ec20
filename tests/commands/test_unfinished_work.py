"""A changed flag does not cost an interrupted run its finished work."""

from unittest.mock import Mock

import pytest

import tta4sr
from tests.released.test_promises import HERE
from tta4sr.storage import swap

FILES = HERE / "c7b5daf/replay"
JUDGED = {"model": FILES / "model", "actors": 0, "seeds": 1}


@pytest.mark.parametrize(
    ("command", "given"),
    [
        ("train", {"width": 8, "depth": 1, "epochs": 1, "workers": 0}),
        ("evaluate", JUDGED | {"tta": "none"}),
        ("sweep", JUDGED | {"space": FILES / "answers.yaml"}),
    ],
)
def test_another_flag_is_refused_until_forced(command, given, tmp_path, monkeypatch):
    def run(**changes):
        getattr(tta4sr, command)(dataset=FILES / "data", out=tmp_path / "out", **given, **changes)

    monkeypatch.setattr(swap, "swap", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run(seed=1)
    kept = sorted(tmp_path.rglob("*"))
    with pytest.raises(tta4sr.InputError, match=r"a run with --seed 1; .* add --force"):
        run(seed=2)
    assert sorted(tmp_path.rglob("*")) == kept
    monkeypatch.undo()
    run(seed=2, force=True)
    assert (tmp_path / "out").exists() and not (tmp_path / ".out.partial").exists()
