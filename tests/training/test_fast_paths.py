"""The layers that train on sequences without padding, against one call per sequence."""

import copy

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tta4sr.backbones.layers import PackedGRU
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.sasrec import BucketedAttention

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
def test_the_packed_gru_equals_one_call_per_sequence(layout, depth, with_initial):
    hidden = 5
    torch.manual_seed(0)
    gru = PackedGRU(3, hidden, depth)
    tokens = torch.randn(layout.ends[-1], 3, requires_grad=True)
    initial = (torch.randn(depth, len(layout), hidden) * with_initial).requires_grad_()
    leaves = [tokens, initial] if with_initial else [tokens]
    states = gru.states(tokens, layout, initial if with_initial else None)
    ours = with_gradients(states, [*leaves, *gru.parameters()])

    exact, parts = copy.deepcopy(gru).double(), tokens.double().split(list(layout.lengths))
    plain = torch.cat([exact(part, initial[:, n].double())[0] for n, part in enumerate(parts)])
    theirs = with_gradients(plain, [*leaves, *exact.parameters()])
    for found, expected in zip(ours, theirs, strict=True):
        tolerance = 1e-5 * max(1, expected.abs().max().item())
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance, check_dtype=False)
