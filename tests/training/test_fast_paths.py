"""What the backbones do only while they train, against torch's own layers."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tta4sr.backbones.bucketed_attention import BucketedAttention
from tta4sr.backbones.layers import drop
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.packed_gru import PackedGRU

layouts = st.lists(st.integers(1, 40), min_size=1, max_size=8).map(
    lambda lengths: Layout(np.sort(lengths), torch.device("cpu"))
)


def with_gradients(output, inputs):
    return output, *torch.autograd.grad(output.sin().sum(), inputs)


@given(layouts, st.integers(1, 3))
def test_bucketed_attention_equals_one_call_per_sequence(layout, heads):
    torch.manual_seed(0)
    projected = torch.randn(layout.ends[-1], 3 * heads * 4, dtype=torch.float64, requires_grad=True)
    plain = [
        F.scaled_dot_product_attention(*part.permute(1, 2, 0, 3), is_causal=True).transpose(0, 1)
        for part in projected.view(-1, 3, heads, 4).split(layout.lengths.tolist())
    ]
    torch.testing.assert_close(
        with_gradients(BucketedAttention(layout, heads)(projected, 0.0), projected),
        with_gradients(torch.cat(plain).flatten(1), projected),
    )


@pytest.mark.parametrize("hidden", [5, 16, 80])
@given(layouts, st.integers(1, 2), st.booleans())
def test_the_training_gru_equals_torchs(hidden, layout, depth, with_initial):
    torch.manual_seed(0)
    gru = PackedGRU(3, hidden, depth)
    tokens = torch.randn(layout.ends[-1], 3, requires_grad=True)
    initial = (torch.randn(depth, len(layout), hidden) * with_initial).requires_grad_()
    leaves = [tokens, initial] if with_initial else [tokens]
    states = gru.states(tokens, layout, initial if with_initial else None)
    steps = {step.name() for step, _ in states.grad_fn.next_functions if step}
    assert ("GRULayerBackward" in steps) == (hidden != 5)  # the kernels take whole vectors
    ours = with_gradients(states, [*leaves, *gru.parameters()])

    exact, parts = copy.deepcopy(gru).double(), tokens.double().split(list(layout.lengths))
    plain = torch.cat([exact(part, initial[:, n].double())[0] for n, part in enumerate(parts)])
    theirs = with_gradients(plain, [*leaves, *exact.parameters()])
    for found, expected in zip(ours, theirs, strict=True):
        tolerance = 1e-5 * max(1, expected.abs().max().item())
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance, check_dtype=False)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean_at_every_place(rate):
    torch.manual_seed(0)
    dropped = drop(torch.ones(100_001, 8), rate, True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 8, abs=0.008)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
