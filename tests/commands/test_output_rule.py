"""Every command replaces only the files that its format names, and never one of its inputs."""

import os
import shutil
from pathlib import Path

import pytest

import tta4sr
from tests.data.helpers import write
from tta4sr import InputError, storage
from tta4sr.backbones.card import ModelCard
from tta4sr.cli import COMMANDS
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import NONE
from tta4sr.storage import local

# Two write to MLflow alone, and `serve` nowhere. The others call these commands, and add their own
# log or tables.
NO_OUTPUT_OF_THEIR_OWN = {"log", "log-model", "serve", "demo", "reproduce"}


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def inputs(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    model = shutil.copytree(shop.model, folder / "model")
    card = ModelCard.open(str(model))
    StoredPolicy(NONE, 0, CandidateRules(), HistoryOptions(), card.fingerprint).write(
        f"{folder}/policy"
    )
    write(folder, Path(shop.log).read_bytes(), "log/part.csv")
    write(folder, "\n".join(card.catalogue.ids.to_pylist()), "ids.csv")
    write(folder, "synthetic-item-1", "deny.csv")
    write(folder, "operators:\n  tmask_r: {sigma: [0.5], m: [2]}\n", "space.yaml")
    for run in "a", "b":
        tta4sr.evaluate(dataset=shop.dataset, model=model, tta="none", out=folder / run, actors=0)
    return folder


@pytest.fixture
def flags(shop, inputs):
    """Command -> its flags, without --out."""
    model, config = inputs / "model", ModelCard.open(shop.model).manifest["config"]
    judging = {"dataset": shop.dataset, "model": model, "actors": 0}
    serving = {"model": model, "policy": inputs / "policy", "input": inputs / "log"}
    return {
        "prepare": {"log": inputs / "log", "split": "last"},
        "import": {
            "checkpoint": model / "weights.safetensors",
            "dataset": shop.dataset,
            "backbone": "tta4sr.backbones.sasrec:SASRec",
            "argument": [f"{key}={value}".lower() for key, value in config.items()],
            "item_ids": inputs / "ids.csv",
            "targets_unseen": True,
        },
        "train": {"dataset": shop.dataset, "epochs": 1, "width": 8, "depth": 1, "workers": 0},
        "eval": judging | {"tta": "none", "deny": inputs / "deny.csv"},
        "sweep": judging | {"space": inputs / "space.yaml", "seeds": 1},
        "keys": judging | {"max_users": 5},
        "refresh": serving,
        "recommend": serving | {"deny": inputs / "deny.csv", "actors": 0},
        "compare": {"runs": [inputs / "a", inputs / "b"]},
    }


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - NO_OUTPUT_OF_THEIR_OWN))
def test_a_rerun_touches_nothing_of_the_users(command, flags, inputs, tmp_path):
    out = tmp_path / ("out.csv" if command in ("recommend", "compare") else "out")
    before = snapshot(inputs)
    COMMANDS[command](**flags[command], out=out)
    ours = snapshot(tmp_path).keys()
    folders = {
        tmp_path,
        *(path.parent for path in ours),
        *[out / "logs", out / "finalists"] * out.is_dir(),
    }
    names = "mine.txt", "mine.parquet", "part-2024.parquet", ".mine", "own/policy.json"
    mine = {write(folder, "mine", name): b"mine" for folder in folders for name in names}
    COMMANDS[command](**flags[command], out=out)
    assert snapshot(tmp_path).keys() == ours | mine.keys()
    assert mine.items() <= snapshot(tmp_path).items() and snapshot(inputs) == before


@pytest.mark.parametrize(
    ("command", "out", "changes"),
    [
        ("prepare", "log", {}),
        ("prepare", "log/dataset", {}),
        ("prepare", "log/dataset", {"log": "log/*"}),
        ("import", "model", {}),
        ("eval", "a", {"deny": "a/results.csv"}),
        ("refresh", "log/policy", {}),
        ("recommend", "deny.csv", {}),
        ("recommend", "model/items.parquet", {}),
        ("recommend", "policy/evidence.parquet", {"policy": "policy/policy.json"}),
        ("recommend", "log/top.csv", {}),
        ("recommend", "log/top.csv", {"input": "log/*.csv"}),
        ("compare", "a/ranks/part-00000.parquet", {}),
    ],
)
def test_an_input_is_never_the_output(command, out, changes, flags, inputs):
    before, changes = snapshot(inputs), {flag: inputs / path for flag, path in changes.items()}
    with pytest.raises(InputError, match=r"--out .* (input|log)"):
        COMMANDS[command](**flags[command] | changes, out=inputs / out)
    assert snapshot(inputs) == before


def test_lists_may_go_beside_the_policy_but_not_over_its_runs_files(flags, inputs, tmp_path):
    run = shutil.copytree(inputs / "a", tmp_path / "run")
    shutil.copy(inputs / "policy/policy.json", run)
    given = flags["recommend"] | {"policy": run}
    assert tta4sr.recommend(**given, out=run / "top.csv")["users"]
    with pytest.raises(InputError, match="is the input"):
        tta4sr.recommend(**given, out=run / "results.csv")


def test_a_link_to_an_input_is_that_input(flags, inputs, tmp_path):
    (tmp_path / "top.csv").symlink_to(inputs / "deny.csv")
    with pytest.raises(InputError, match="is the input"):
        tta4sr.recommend(**flags["recommend"], out=tmp_path / "top.csv")


def test_a_read_only_output_is_refused_before_the_work(shop, tmp_path, monkeypatch):
    out = shutil.copytree(shop.dataset, tmp_path / "out")
    monkeypatch.setattr(storage, "publishing", None)
    for locked in out, out / "sequences":  # by a patch, since permissions do not stop root
        monkeypatch.setattr(os, "access", lambda path, _, locked=locked: Path(path) != locked)
        with pytest.raises(InputError, match=f"{locked} is read-only"):
            tta4sr.prepare(shop.log, out=out)


def test_the_demo_keeps_a_file_that_has_its_logs_name(tmp_path):
    mine = write(tmp_path, "mine", "synthetic.txt")
    with pytest.raises(InputError, match="not the demo's own log"):
        COMMANDS["demo"](out=tmp_path)
    assert mine.read_text() == "mine"


def test_a_failed_swap_restores_a_linked_subfolder(shop, tmp_path, monkeypatch):
    out = shutil.copytree(shop.dataset, tmp_path / "out")
    (out / "sequences").symlink_to((out / "sequences").rename(tmp_path / "elsewhere"))
    before, copy_files = snapshot(tmp_path), local.copy_files

    def failing(paths, source, target):
        if paths == ["dataset.json"] and source.endswith("/new"):
            raise OSError("the disk is full")
        copy_files(paths, source, target)

    monkeypatch.setattr(local, "copy_files", failing)
    with pytest.raises(OSError, match="full"):
        tta4sr.prepare(shop.log, out=out, min_count=7, split="last")
    assert snapshot(tmp_path) == before
