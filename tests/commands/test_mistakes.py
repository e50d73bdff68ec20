"""A mistake gets one line and a non-zero exit, before anything heavy is imported."""

import subprocess
import sys

import pytest

from tta4sr.cli import main

HEAVY = "torch", "ray", "mlflow", "polars"
WATCHED = f"""
import sys
from tta4sr.cli import main
try:
    main(sys.argv[1:])
finally:
    print("imported:", [name for name in {HEAVY} if name in sys.modules])
"""


def arguments(shop, tmp_path, **changes):
    flags = {"dataset": shop.dataset, "model": shop.model, "tta": "none", "out": tmp_path / "run"}
    return ["eval", *(f"--{key}={value}" for key, value in (flags | changes).items() if value)]


def failure(capsys, words):
    with pytest.raises(SystemExit) as stop:
        main(words)
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    return line


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dataset": "nowhere"}, "nowhere does not exist; make one with `tta4sr prepare`"),
        ({"model": "."}, "has no model.json"),
        ({"tta": "tmask_r:sigma=1.5"}, "sigma must be a number from 0"),
        ({"tta": "blur"}, "unknown operator 'blur'"),
        ({"tta": None}, "give at least one policy"),
        ({"out": None}, "--out is required"),
        ({"out": "/dev/null/run"}, "is not a writable folder"),
        ({"seeds": "0"}, "--seeds '0': it should be greater than or equal to 1"),
        ({"on": "train"}, "--on 'train'"),
        ({"colour": "red"}, "No such option"),
        ({"config": "missing.yaml"}, "cannot read"),
    ],
)
def test_a_wrong_flag(shop, tmp_path, capsys, changes, cause):
    assert cause in failure(capsys, arguments(shop, tmp_path, **changes))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("sedes:", "unknown key 'sedes'; did you mean 'seeds'?"),
        ("\ufeffbatch-size: many\r\n", "--batch-size 'many'"),
        ("seeds: 1\nseeds: 2", "line 2: 'seeds' is repeated"),
        ("seeds: [1", "line 1"),
        ("- seeds", "must hold `key: value` lines"),
        ("#" * 1_000_001, "larger than the limit"),
    ],
    ids=range(6),
)
def test_a_wrong_config(shop, tmp_path, capsys, content, cause):
    (tmp_path / "job.yaml").write_text(content)
    assert cause in failure(capsys, arguments(shop, tmp_path, config=tmp_path / "job.yaml"))


def test_help_and_mistakes_import_nothing_heavy(shop, tmp_path):
    for words, code in (["--help"], 0), (arguments(shop, tmp_path, model="nowhere"), 2):
        done = subprocess.run(
            [sys.executable, "-c", WATCHED, *words], capture_output=True, text=True
        )
        assert done.returncode == code and done.stdout.endswith("imported: []\n")
