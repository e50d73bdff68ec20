"""What every backbone must do, in each way that it can be padded."""

import inspect
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import Variant
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.model import Model, build
from tta4sr.core import plugins
from tta4sr.core.sequences import Sequences
from tta4sr.inference.engine import Engine
from tta4sr.parts.registry import OPERATORS
from tta4sr.policy.text import Policy

ITEMS, WIDTH, WINDOW = 30, 8, 11
CPU = torch.device("cpu")
LENGTHS = [1, 1, 2, 3, 3, 3, 7, WINDOW, WINDOW]


def variants():
    for name, path in BACKBONES.items():
        yield pytest.param((name, {}), id=name)
        for option, parameter in inspect.signature(plugins.load(path)).parameters.items():
            if option.endswith("_padded"):
                flipped = not parameter.default
                yield pytest.param((name, {option: flipped}), id=f"{name}-{option}={flipped}")
    for variant in get_args(Variant):
        yield pytest.param(("sasrec_pmixer", {"variant": variant, "heads": 2}), id=variant)


@pytest.fixture(params=list(variants()))
def model(request):
    name, options = request.param
    torch.manual_seed(0)
    backbone = build(name, {"items": ITEMS, "width": WIDTH, "window": WINDOW, "depth": 2} | options)
    with torch.no_grad():  # fresh weights are so small that a wrong term would go unnoticed
        for weight in backbone.parameters():
            weight += torch.randn_like(weight) * weight.shape[-1] ** -0.5
    catalogue = Catalogue(pa.array([f"sku-{item}" for item in range(ITEMS)]), np.arange(ITEMS))
    return Model(name, backbone.config, backbone.eval(), catalogue)


def packed(backbone, lengths=LENGTHS):
    items = torch.randint(ITEMS, (sum(lengths),), generator=torch.Generator().manual_seed(1))
    return backbone.embed(items), Layout(np.array(lengths), CPU)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_history_is_encoded_alike_alone_and_among_others(model, mode):
    backbone = model.backbone
    tokens, layout = packed(backbone)
    alone = torch.cat([backbone.encode(row[None]) for row in tokens.split(LENGTHS)])
    with mode():
        together = backbone.encode_packed(tokens.clone(), layout)
    assert together.shape == (len(LENGTHS), backbone.item_table().shape[1])
    assert_close(together, alone)


def test_a_batch_larger_than_a_chunk_keeps_its_order(model):
    lengths = [1] * 300 + [2] * 300 + [5] * 50
    tokens, layout = packed(model.backbone, lengths)
    with torch.inference_mode():
        together = model.backbone.encode_packed(tokens, layout)
        for row in 0, 299, 300, 599, 649:
            assert_close(together[row], model.backbone.encode(tokens.split(lengths)[row][None])[0])


def test_gradients_reach_every_item_of_a_history_and_no_other(model):
    tokens, layout = packed(model.backbone)
    encoded = model.backbone.encode_packed(tokens, layout)
    (gradient,) = torch.autograd.grad(encoded[5] @ torch.randn(WIDTH), tokens)
    assert torch.equal(gradient.abs().sum(1) > 0, layout.owners == 5)


def test_training_reaches_every_weight(model):
    backbone = model.backbone.train()
    tokens, layout = packed(backbone)
    encoded = (backbone.states if backbone.causal else backbone.encode_packed)(tokens, layout)
    (encoded @ backbone.item_table().T).logsumexp(1).sum().backward()
    missed = [name for name, weight in backbone.named_parameters() if weight.grad is None]
    assert missed == ["mask"]
    assert all(w.grad.isfinite().all() for w in backbone.parameters() if w.grad is not None)


def test_causal_means_that_no_state_sees_a_later_item(model):
    backbone = model.backbone
    if not backbone.causal:
        assert model.name in ("lightsans", "fmlp", "sasrec_pmixer") or model.config["right_padded"]
        return
    tokens, layout = packed(backbone)
    states = backbone.states(tokens, layout)
    assert_close(states[layout.last], backbone.encode_packed(tokens, layout))
    changed = tokens.detach().clone()
    changed[-4:] += torch.randn(4, WIDTH)
    after = backbone.states(changed, layout)
    assert_close(after[:-4], states[:-4])
    assert not torch.allclose(after[-4], states[-4], atol=1e-3)
    if not model.config.get("left_padded"):  # which moves a prefix to other positions
        assert_close(states[-5], backbone.encode(tokens[None, -WINDOW:-4])[0])


def test_memory_follows_real_tokens_and_not_the_window(model):
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.is_floating_point():
                self.elements = max(self.elements, result.numel())
            return result

    backbone = build(model.name, model.config | {"width": 32, "window": 50, "depth": 2}).eval()
    with torch.no_grad(), Largest() as largest:
        backbone.encode_packed(*packed(backbone, [1] * 1024))
    assert 0 < largest.elements < 1024 * 50 * 32


def test_a_saved_model_loads_unchanged(model, tmp_path):
    model.save(str(tmp_path), {})
    loaded = Model.load(str(tmp_path))
    assert loaded.config == model.config
    expected = model.backbone.encode_packed(*packed(model.backbone))
    assert_close(loaded.backbone.encode_packed(*packed(loaded.backbone)), expected)


def test_every_operator_changes_the_scores_and_ignores_the_batch(model):
    engine = Engine(model)
    random = np.random.default_rng(0)
    histories = Sequences.from_lists([random.permutation(ITEMS)[:n] for n in (1, 2, 9, 20)])
    places = histories.offsets[1:][histories.owners] - np.arange(len(histories.values))
    histories = histories.with_columns(times=(places**2 * 300).astype(np.float32))
    _, plain = engine.top(histories, 5)
    for name in OPERATORS.keys() - {"adapt"}:  # replay/test_adapt.py runs that on every backbone
        policy = Policy.parse(name)
        _, scores = engine.top(histories, 5, policy)
        _, alone = engine.top(histories.take(np.array([2])), 5, policy)
        assert np.isfinite(scores).all(), name
        assert np.allclose(scores[2:], plain[2:], atol=1e-5) == (name == "none"), name
        np.testing.assert_allclose(scores[2], alone[0], atol=1e-4, rtol=1e-4, err_msg=name)
