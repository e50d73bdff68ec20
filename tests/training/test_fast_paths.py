"""What the backbones do only while they train, against torch's own layers."""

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


@given(layouts, st.integers(1, 2), st.booleans())
def test_the_training_gru_equals_torchs(layout, depth, with_initial):
    torch.manual_seed(0)
    gru = PackedGRU(3, 5, depth).double()
    tokens = torch.randn(layout.ends[-1], 3, dtype=torch.float64, requires_grad=True)
    initial = torch.randn(depth, len(layout), 5, dtype=torch.float64) * with_initial
    plain = [
        gru(part, initial[:, n])[0] for n, part in enumerate(tokens.split(list(layout.lengths)))
    ]
    ours = gru.train().states(tokens, layout, initial if with_initial else None)
    inputs = [tokens, *gru.parameters()]
    torch.testing.assert_close(
        with_gradients(ours, inputs), with_gradients(torch.cat(plain), inputs)
    )


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean_at_every_place(rate):
    torch.manual_seed(0)
    dropped = drop(torch.ones(100_001, 8), rate, True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 8, abs=0.008)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
