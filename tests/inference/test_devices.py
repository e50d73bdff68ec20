"""The GPU path: on CUDA where there is one, and everywhere on a stand-in."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from tests import generated
from tests.inference import device_checks
from tests.inference.device_checks import SMALL_GPU, TMASK, model_of, moved, users
from tests.toy import index_dataset
from tta4sr import InputError, evaluate, kernels
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.model import Model
from tta4sr.core.environment import without_cudnn
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.text import Policy


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("check", device_checks.ALL)
def test_on_cuda(check):
    device_checks.ALL[check]("cuda")


@pytest.mark.parametrize("check", device_checks.FOR_THE_STAND_IN)
def test_on_the_stand_in(check):
    device_checks.ALL[check]("stand-in")


@pytest.mark.parametrize("check", device_checks.FOR_REAL_DEVICES)
def test_on_the_cpu(check):
    device_checks.ALL[check]("cpu")


def test_built_evidence_gives_the_cpus_results_and_has_the_generated_tables(shop, tmp_path):
    def kinds_of_table(index):
        tables = (index.tables[str(source)] for source in generated.EVIDENCE.sources)
        return [{name: (one.dtype, one.ndim) for name, one in own.items()} for own in tables]

    index_dataset(shop.dataset, shop.model, file := str(tmp_path / "index"))
    model, index = Model.load(shop.model), Index.read(file)
    device_checks.assert_same_as_cpu(model, "stand-in", [f"none+{generated.EVIDENCE}"], index)
    assert kinds_of_table(index) == kinds_of_table(generated.index(users()[0], 40))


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
def test_running_out_of_memory_halves_the_budget(room, monkeypatch):
    monkeypatch.setattr(kernels, "INSTALLED", False)  # as on a GPU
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


def test_bfloat16_moves_ranks_but_hardly_the_metrics(shop, tmp_path):
    given = {"dataset": shop.dataset, "model": shop.model, "tta": "none", "actors": 0}
    exact, rounded = (
        evaluate(**given, out=tmp_path / precision, precision=precision)[0]["policies"][0]["mrr"]
        for precision in ("fp32", "bf16")
    )
    assert exact != rounded == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("hosts_choice", [True, False])
def test_cudnn_is_off_only_while_the_engine_works(hosts_choice, monkeypatch):
    cudnn, during = torch.backends.cudnn, []
    monkeypatch.setattr(cudnn, "enabled", hosts_choice)
    model, mode = moved(model_of("narm"), "stand-in")
    model.backbone.gru.register_forward_pre_hook(lambda *_: during.append(cudnn.enabled))
    with mode:
        Engine(model, SMALL_GPU).ranks(*users(), Policy.parse("none+forward"))
    assert set(during) == {False} and cudnn.enabled == hosts_choice


def test_overlapping_requests_leave_cudnn_off_until_the_last_ends():
    first, second = without_cudnn(), without_cudnn()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cudnn.enabled
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.enabled


def test_the_hosts_precision_still_reaches_every_operator_afterwards(monkeypatch):
    cudnn = torch.backends.cudnn
    with without_cudnn():
        assert cudnn.rnn.fp32_precision == "tf32"
    monkeypatch.setattr(cudnn, "fp32_precision", "ieee")
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
