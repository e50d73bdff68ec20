"""A host with another Numba, or a broken one, still serves."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
import torch

from tests.commands.helpers import ROOT
from tests.released.test_promises import HERE, assert_same_lists, recorded
from tta4sr import kernels

SCRIPT = """
import json, sys, tta4sr
from tests.released import make_replay
lists = {name: make_replay.lists(name) for name in ("refreshed", "answers", "sweep/finalists/none")}
alone = tta4sr.Recommender.load("model", "refreshed").recommend(make_replay.HISTORIES[:1], 5)
assert alone[0].items == lists["refreshed"][0]["items"]
print(json.dumps(lists))
try:
    tta4sr.refresh(model="model", policy="refreshed", input="log.csv", out=sys.argv[1])
except tta4sr.InputError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [("__version__ = '0.61.2'", "version 0.61.2"), ("raise OSError('no LLVM')", "no LLVM")],
)
def test_serving_takes_torch_and_the_rest_says_what_to_install(tmp_path, source, cause):
    (tmp_path / "numba.py").write_text(source)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "out"],
        cwd=HERE / "c7b5daf/replay",
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    lists, *_, refusal = done.stdout.splitlines()
    for name, found in json.loads(lists).items():
        assert_same_lists(found, recorded(HERE / "c7b5daf", "replay")["lists"][name])
    assert cause in refusal and f"pip install 'numba=={kernels.NUMBA}.*'" in refusal


def test_the_supported_numba_is_the_one_that_is_installed_with_us():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(line.startswith(f"numba>={kernels.NUMBA},") for line in required)
    assert kernels.ops_for(torch.device("cpu")).is_compiled
