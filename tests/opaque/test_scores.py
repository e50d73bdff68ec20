"""An ONNX copy of a model scores as the model itself does, under every part that it can run."""

import multiprocessing
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import toy
from tests.opaque import graphs
from tta4sr import InputError, Recommender, evaluate, import_model, keys, recommend, refresh, sweep
from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.model import Model
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Protocol
from tta4sr.importing.own_models import convert, load_graph
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.parts.model_tables import one_item
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy

LISTS = [np.random.default_rng(n).integers(toy.ITEMS, size=n % 30 + 1).tolist() for n in range(90)]
SMALL = Budget(tile_users=16, tile_items=25)


@pytest.fixture(scope="module")
def native():
    return toy.model(window=12)


def from_onnx(file, lines):
    return convert("onnx", {}, load_graph(str(file), len(lines), None), lines, "left", None)


@pytest.fixture(scope="module")
def opaque(native, tmp_path_factory):
    file, lines = graphs.export_sasrec(native, tmp_path_factory.mktemp("graph"))
    return from_onnx(file, lines)


def all_scores(engine, text, lists=LISTS):
    given = (
        Sequences.from_lists(lists),
        engine.items,
        Policy.parse(text),
        3,
        CandidateMask(keep_seen=True),
    )
    items, scores = engine.top(*given)
    return np.take_along_axis(scores, items.argsort(1), 1)


@pytest.mark.parametrize(
    "text",
    [
        *("none", "tmask_r", "mask", "crop", "reorder", "windows", "cmr", "singles", "prefix"),
        *("reversed", "tmask_r:average=probabilities", "forward", "backward"),
        *(f"prior:of={of}" for of in ("probability", "logit", "normaliser", "itself")),
        "none:weight=2+tmask_r:weight=-0.5+backward",
    ],
)
def test_a_part_scores_as_on_the_model_itself(native, opaque, text, monkeypatch):
    monkeypatch.setattr(one_item, "KEPT", 9)
    ours, expected = (all_scores(Engine(model, SMALL), text) for model in (opaque, native))
    assert np.allclose(ours, expected, atol=2e-4)


@pytest.mark.parametrize("text", ["tmask_r+popularity", "crop:average=probabilities+popularity"])
def test_items_that_the_model_lacks_score_as_on_the_model_itself(native, opaque, text):
    def scores(model):
        engine = Engine(
            model,
            candidates=Candidates.under(
                Protocol(is_replay=True), model.catalogue, pa.array(["new"])
            ),
        )
        # The evidence scores 0, and only keeps the new item among the candidates.
        engine.tables.put("popularity", {"count": np.zeros(toy.ITEMS + 1, np.float32)})
        return all_scores(engine, text, [[1, toy.ITEMS, 2], [toy.ITEMS], [5]])

    ours, expected = (found - found[:, :1] for found in map(scores, (opaque, native)))
    assert np.allclose(ours, expected, atol=2e-4)


def test_the_nearest_item_is_the_best_other_answer(native, opaque):
    alone = all_scores(Engine(native), "none", [[item] for item in range(toy.ITEMS)])
    np.fill_diagonal(alone, -np.inf)
    assert Engine(opaque).nearest(torch.arange(toy.ITEMS)).tolist() == alone.argmax(1).tolist()


def test_equal_views_are_scored_once_and_few_at_a_time(opaque):
    calls = []
    with opaque.backbone.network.register_forward_pre_hook(lambda _, args: calls.append(args[0])):
        all_scores(Engine(opaque), "tmask_r:m=50", [[1, 2, 3], [1, 2, 3], list(range(12))])
    asked_about = torch.cat(calls)
    assert 3 < len(asked_about) == len(asked_about.unique(dim=0)) and max(map(len, calls)) <= 32


@pytest.fixture(scope="module")
def folder(shop, tmp_path_factory):
    """The shop's model as a graph, without a mask token."""
    folder, model = tmp_path_factory.mktemp("onnx"), Model.load(shop.model)
    file, lines = graphs.export_sasrec(model, folder)
    opaque = from_onnx(file, [*lines[:-1], "[PAD]"])
    trained_on = ModelCard.open(shop.model).manifest["trained_on"]
    replace(opaque, catalogue=model.catalogue).save(str(folder / "model"), trained_on)
    return folder / "model"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tta": "tnoise"}, "tnoise needs embeddings"),
        ({"tta": "tmask_b"}, "tmask_b needs embeddings"),
        ({"tta": "none+cosine"}, "cosine needs embeddings"),
        ({"tta": "prior:of=norm"}, "prior:of=norm needs embeddings"),
        ({"tta": "cmr"}, r"cmr needs a mask token.* no \[MASK\] line"),
        ({"similarity": True}, "--similarity needs embeddings"),
        ({"precision": "bf16"}, "--precision bf16 needs embeddings"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(shop, folder, tmp_path, options, message):
    given = {"dataset": shop.dataset, "model": folder, "out": tmp_path / "run", "actors": 0}
    with pytest.raises(InputError, match=message):
        evaluate(**given, **{"tta": "none"} | options)
    with pytest.raises(InputError, match="keys --model` needs embeddings"):
        keys(**given)
    with pytest.raises(InputError, match="tnoise needs embeddings"):
        Recommender.load(folder, "tnoise")


def test_a_sweep_says_what_it_left_out_and_its_policy_is_served(shop, folder, tmp_path, capsys):
    (space := tmp_path / "space.yaml").write_text(
        "operators: {insert: {m: [2]}, tnoise: , mask: }\ncurves: [tnoise]\n"
        "model_blend: [mask, backward, cosine]\nblend: [transitions]\n"
    )
    given = {"model": folder, "actors": 0}
    sweep(**given, dataset=shop.dataset, space=space, seeds=1, max_users=400, out=tmp_path / "run")
    said = capsys.readouterr()
    assert "Left out of the sweep: tnoise, cosine. That takes embeddings" in said.out + said.err
    assert "Left out of the sweep: mask. That takes a mask token" in said.out + said.err
    policy = tmp_path / "today"
    refresh(model=folder, policy=tmp_path / "run", input=shop.log, out=policy)
    counts = recommend(**given, policy=policy, input=shop.log, out=tmp_path / "top.csv")
    assert counts["users"] == 2100


def test_a_replay_ranks_as_on_the_model_itself(moving, tmp_path):
    model = Model.load(str(moving.model))
    file, lines = graphs.export_sasrec(model, tmp_path)
    opaque = from_onnx(file, lines)
    replace(opaque, catalogue=model.catalogue).save(str(tmp_path / "onnx"), {})
    given = {"dataset": moving.dataset, "tta": "crop:m=2+recent", "seeds": 1, "actors": 0}
    runs = evaluate(**given, model=[moving.model, tmp_path / "onnx"], out=tmp_path / "run")
    expected, ours = (run["policies"][0]["ndcg_at_10"] for run in runs)
    assert ours == pytest.approx(expected, abs=1e-3) and ours > 0.01


def test_it_answers_after_a_fork(folder, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    recommender, forking = Recommender.load(folder), multiprocessing.get_context("fork")
    expected, answers = recommender.recommend([["synthetic-item-1"]]), forking.Queue()
    child = forking.Process(
        target=lambda: answers.put(recommender.recommend([["synthetic-item-1"]])), daemon=True
    )
    child.start()
    assert answers.get(timeout=60)[0].items == expected[0].items


def test_onnx_runtime_keeps_no_telemetry(folder, tmp_path):
    """With telemetry on, it writes a device id and its events under the home folder."""
    own = {name: os.environ[name] for name in ("PATH", "OMP_NUM_THREADS")} | {"HOME": str(tmp_path)}
    program = f"import tta4sr; tta4sr.Recommender.load({str(folder)!r}).recommend([['a']])"
    subprocess.run(
        [sys.executable, "-c", program], env=own, cwd=Path(__file__).parents[2], check=True
    )
    assert not list(tmp_path.rglob("*"))


@pytest.mark.parametrize("shift", [1, -1])
def test_shifted_ids_are_named(shop, folder, tmp_path, shift):
    lines = np.roll(["[PAD]", *Model.load(shop.model).catalogue.ids.to_pylist(), "[MASK]"], shift)
    with pytest.raises(InputError, match="--item-ids is shifted"):
        import_model(
            folder / "model.onnx",
            item_ids=lines,
            dataset=shop.dataset,
            out=tmp_path / "m",
            targets_unseen=True,
        )
