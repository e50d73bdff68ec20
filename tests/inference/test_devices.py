"""The GPU path: on CUDA where there is one, and everywhere on a stand-in."""

import copy
from contextlib import nullcontext
from dataclasses import astuple, replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import toy
from tests.inference import stand_in_gpu
from tests.toy import index_dataset
from tta4sr import InputError, evaluate
from tta4sr.answers.registry import ANSWERS
from tta4sr.augment.registry import OPERATORS
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import Catalogue
from tta4sr.backbones.model import Model, build
from tta4sr.data.dataset import Dataset
from tta4sr.evidence.index import Index
from tta4sr.execution import executor_for
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.inference.tf32 import without_tf32
from tta4sr.policy.text import Policy
from tta4sr.sequences import Sequences
from tta4sr.training import worker
from tta4sr.training.recipe import Recipe

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
devices = pytest.mark.parametrize("device", ["stand-in", pytest.param("cuda", marks=needs_cuda)])
SMALL_GPU = replace(Budget.for_memory(2**30), tile_users=16, tile_items=25)
TMASK = Policy.parse("tmask_r")


def model_of(name):
    torch.manual_seed(0)
    backbone = build(name, {"items": toy.ITEMS, "width": 16, "window": 24, "depth": 2})
    for weight in backbone.eval().requires_grad_(False).parameters():
        weight += torch.randn_like(weight) * 0.2
    ids = pa.array([f"i{n}" for n in range(toy.ITEMS)])
    return Model(name, backbone.config, backbone, Catalogue(ids, np.arange(toy.ITEMS)))


def users(lengths=(1, 2, 3, 5, 8, 30), each=4):
    random = np.random.default_rng(0)
    lists = [random.integers(toy.ITEMS, size=n).tolist() for n in lengths * each]
    return Sequences.from_lists(lists), random.integers(toy.ITEMS, size=len(lists))


def moved(model, device):
    backbone = copy.deepcopy(model.backbone)
    if device == "cuda":
        return replace(model, backbone=backbone.cuda()), nullcontext()
    return replace(model, backbone=stand_in_gpu.move(backbone)), stand_in_gpu.StandInGpu()


def assert_same_as_cpu(model, device, texts, index=None):
    histories, targets = users()
    there, mode = moved(model, device)
    for policy in map(Policy.parse, texts):
        with mode:
            engine = Engine(there, SMALL_GPU, index)
            ranks, top = engine.ranks(histories, targets, policy), engine.top(histories, 3, policy)
        here = Engine(model, index=index)
        assert np.mean(ranks == here.ranks(histories, targets, policy)) > 0.9, policy
        np.testing.assert_allclose(top[1], here.top(histories, 3, policy)[1], atol=5e-3)


@devices
@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_gives_the_cpus_results(name, device):
    assert_same_as_cpu(model_of(name), device, ["tmask_r:m=3"])


@devices
def test_every_operator_gives_the_cpus_results(device):
    assert_same_as_cpu(
        model_of("sasrec"),
        device,
        [*OPERATORS, *ANSWERS, "cosine:whiten=1", "mask:m=2,average=probabilities"],
    )


@devices
def test_evidence_gives_the_cpus_results(device, shop, tmp_path):
    index_dataset(shop.dataset, shop.model, file := str(tmp_path / "index"))
    blend = "none+popularity+trend+cooccurrence+transitions+spectral"
    assert_same_as_cpu(Model.load(shop.model), device, [blend], Index.read(file))


@pytest.mark.parametrize("name", BACKBONES)
def test_the_host_waits_no_more_often_for_more_lengths(name):
    def waits(lengths, each):
        model, mode = moved(model_of(name), "stand-in")
        with mode:
            Engine(model, Budget.for_memory(2**30)).ranks(*users(lengths, each), TMASK)
        return mode.waits

    assert 0 < waits((6,), 12) == waits(tuple(range(1, 25, 2)), 1) < 20


def test_the_budget_follows_the_free_memory():
    small, large, huge = (Budget.for_memory(2**power) for power in (28, 32, 40))
    assert (large.events, large.tokens) == (16 * small.events, 16 * small.tokens)
    assert small.tile_users * small.tile_items * 4 < 2**28 / 4
    assert astuple(huge) == astuple(Budget.for_memory(2**50))


@pytest.mark.parametrize("room", [40, 0])
def test_running_out_of_memory_halves_the_budget(room):
    model, (histories, targets) = model_of("sasrec"), users()
    expected = Engine(model).ranks(histories, targets, TMASK)
    encode = model.backbone.encode_packed

    def cramped(tokens, layout):
        if len(tokens) > room:
            raise torch.OutOfMemoryError
        return encode(tokens, layout)

    model.backbone.encode_packed = cramped
    engine = Engine(model, Budget.for_memory(2**26))
    if room:
        assert np.array_equal(engine.ranks(histories, targets, TMASK), expected)
        assert engine.budget.tokens == 32
    else:
        with pytest.raises(InputError, match="no memory even for the smallest batch"):
            engine.ranks(histories, targets, TMASK)


@needs_cuda
def test_a_real_shortage_of_memory_is_survived():
    engine = Engine(moved(model_of("sasrec"), "cuda")[0])
    histories, targets = users((24,), 20_000)
    expected, before = engine.ranks(histories, targets, TMASK), engine.budget
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**27 / torch.cuda.mem_get_info()[1])
    try:
        assert np.mean(engine.ranks(histories, targets, TMASK) == expected) > 0.995
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.budget.tokens < before.tokens


@needs_cuda
@pytest.mark.parametrize("loss", ["ce", "sampled", "bce"])
@pytest.mark.parametrize("name", BACKBONES)
def test_training_on_cuda_lowers_the_loss(name, loss, shop):
    recipe = Recipe(name, {"width": 16, "depth": 1}, loss, augment="cmrsi")
    trainer = worker.trainer_for(Dataset.open(shop.dataset), recipe, "cuda")
    trainer.run_epoch()
    trainer.run_epoch()
    assert trainer.curve[1].loss < trainer.curve[0].loss


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", BACKBONES)
def test_bfloat16_moves_scores_only_a_little(name, device):
    model = model_of(name)
    engine = Engine(replace(model, backbone=model.backbone.to(device)))
    policy, (histories, _) = Policy.parse("tnoise:m=2+mask:m=2"), users()
    exact, rounded = (e.top(histories, 3, policy)[1] for e in (engine, engine.in_bfloat16()))
    assert 0 < np.abs(exact - rounded).max() < 0.05 * np.abs(exact).max()


def test_eval_reports_what_bfloat16_moved(shop, tmp_path):
    given = {"dataset": shop.dataset, "model": shop.model, "tta": "none", "actors": 0}
    (run,) = evaluate(**given, out=tmp_path / "run", precision="bf16")
    assert 0 < run["counts"]["bf16_moved"] < run["counts"]["bf16_checked"] < run["counts"]["users"]
    assert any("checked against fp32" in note for note in run["notes"])


@pytest.mark.parametrize("hosts_choice", [True, False])
def test_tf32_is_off_only_while_the_engine_encodes(hosts_choice, monkeypatch):
    cudnn, during = torch.backends.cudnn, []
    monkeypatch.setattr(cudnn, "allow_tf32", hosts_choice)
    model, mode = moved(model_of("narm"), "stand-in")
    model.backbone.gru.register_forward_pre_hook(lambda *_: during.append(cudnn.allow_tf32))
    with mode:
        Engine(model, SMALL_GPU).ranks(*users())
    assert set(during) == {False} and cudnn.allow_tf32 == hosts_choice


def test_overlapping_requests_leave_tf32_off_until_the_last_ends(monkeypatch):
    monkeypatch.setattr(cudnn := torch.backends.cudnn, "allow_tf32", True)
    first, second = without_tf32(), without_tf32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not cudnn.allow_tf32
    second.__exit__(None, None, None)
    assert cudnn.allow_tf32


def test_a_wrong_number_of_gpus_is_refused_without_ray_too(monkeypatch):
    monkeypatch.setenv("TTA4SR_GPUS", "none")
    with pytest.raises(InputError, match="TTA4SR_GPUS=none must be a whole number"):
        executor_for(0).uses_gpus()
