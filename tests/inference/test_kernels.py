"""Each kernel against NumPy or torch, at sizes that are no whole number of vectors."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tta4sr import InputError, Views, kernels
from tta4sr.core import plugins
from tta4sr.core.sequences import Sequences
from tta4sr.inference.engine import Engine
from tta4sr.inference.model_scores import Encoder
from tta4sr.kernels import vectors
from tta4sr.kernels.compiling import LANES, spread
from tta4sr.kernels.products import multiply, pack
from tta4sr.kernels.vectors import load, store
from tta4sr.policy.text import Policy

CPU = torch.device("cpu")


@given(st.integers(1, 14), st.integers(1, 20), st.integers(0, 70), st.integers(1, 140))
def test_a_product_writes_only_its_tile_and_rounds_alike_everywhere(rows, depth, start, width):
    random = np.random.default_rng(0)
    left = random.standard_normal((rows, depth), np.float32)
    weight = random.standard_normal((start + width, depth), np.float32)
    fenced, zeros = np.ones((rows + 2, width), np.float32), np.zeros((1, len(weight)), np.float32)
    multiply(left, pack(weight), fenced[1:-1], fenced[1:-1], start)
    assert (fenced[[0, -1]] == 1).all()
    np.testing.assert_allclose(fenced[1:-1], 1 + left @ weight[start:].T, atol=1e-5)
    alone = np.empty_like(zeros)
    multiply(left[-1:], pack(weight), zeros, alone, 0)
    assert np.array_equal(alone[0, start:] + 1, fenced[-2])


def test_activations_are_exact_to_float_precision():
    gelu, sigmoid = vectors.gelu, vectors.sigmoid
    exp, log = vectors.exp, vectors.log

    @numba.njit(fastmath={"reassoc", "contract", "arcp", "nsz"})
    def apply(rows):
        for at in range(0, rows.shape[1], LANES):
            store(rows, 0, at, gelu(load(rows, 0, at)))
            store(rows, 1, at, sigmoid(load(rows, 1, at)))
            store(rows, 2, at, exp(load(rows, 2, at)))
            store(rows, 3, at, log(load(rows, 3, at)))

    given = torch.cat([torch.linspace(-20, 20, 99_997), torch.tensor([torch.nan, -1e3, 60])])
    found, exact = given.repeat(4, 1), given.double()
    found[3] = positive = given.exp() + 1
    apply(found.numpy())
    expected = torch.nn.functional.gelu(exact), exact.sigmoid(), exact.exp()
    expected += (positive.double().log(),)
    for row, wanted, slack in zip(found, expected, (5e-6, 1e-9, 1e-20, 1e-9), strict=True):
        kept = given != -1e3 if slack > 1e-6 else slice(None)  # GELU's error grows with -x
        torch.testing.assert_close(
            row[kept].double(), wanted[kept], atol=slack, rtol=5e-7, equal_nan=True
        )


@given(st.lists(st.sampled_from([-np.inf, 0, 1, 2, 3.5]), min_size=1, max_size=300), st.data())
def test_the_largest_values_with_the_first_of_equal_ones(row, data):
    k, tile = data.draw(st.integers(1, len(row))), np.array([row], np.float32)
    values, columns = (x.numpy() for x in kernels.ops_for(CPU).largest(torch.from_numpy(tile), k))
    assert np.array_equal(columns[0], np.argsort(-tile[0], kind="stable")[:k])
    assert np.array_equal(values[0], tile[0, columns[0]])


@pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
def test_a_request_scores_the_same_alone_in_a_batch_and_on_more_threads(name):
    random = np.random.default_rng(0)
    lists = [random.integers(toy.ITEMS, size=n % 30 + 1).tolist() for n in range(300)]
    engine, policy, before = Engine(toy.model(name)), Policy.parse("none"), torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        _, together = engine.top(Sequences.from_lists(lists), 5, policy)
    finally:
        torch.set_num_threads(before)
    for row in range(0, 300, 37):
        _, alone = engine.top(Sequences.from_lists([lists[row]]), 5, policy)
        assert np.array_equal(alone[0], together[row])


def test_an_error_on_any_thread_is_raised(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    done = []
    spread(done.append, range(100))
    assert sorted(done) == list(range(100))
    with pytest.raises(ZeroDivisionError):
        spread(lambda piece: 1 / (piece - 70), range(100))


@pytest.mark.parametrize("number", [toy.ITEMS, -4])
def test_a_view_with_no_item_of_the_model_is_refused(number):
    with torch.inference_mode(), pytest.raises(InputError, match="no item of the model"):
        Encoder(toy.model().backbone)(Views(torch.tensor([[[1, number]]])), 100)


def test_a_subclass_of_a_built_in_backbone_runs_its_own_code():
    backbone, views = toy.model().backbone, Views(torch.tensor([[[1, 2]]]))
    with torch.inference_mode():
        usual, _ = Encoder(backbone)(views, 100)
        own = {"embed": lambda self, items: self.table[items + 1]}
        backbone.__class__ = type("Shifted", (type(backbone),), own)
        shifted, _ = Encoder(backbone)(Views(views.items - 1), 100)
    torch.testing.assert_close(shifted, usual, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("views", "cause"),
    [
        (Views(torch.tensor([[[1], [2]]]), torch.tensor([[1, -1]])), "sum to 0"),
        (Views(torch.tensor([[[1.5]]])), "integers"),
        (Views(torch.zeros(1, 0, 1, dtype=torch.long)), "must survive"),
    ],
)
def test_views_that_the_kernels_would_misread_are_refused(views, cause, monkeypatch):
    engine = Engine(toy.model())
    monkeypatch.setattr(plugins, "load", lambda path: lambda batch, **settings: views)
    with pytest.raises(InputError, match=cause):
        engine.top(Sequences.from_lists([[1]]), 3, Policy.parse("crop"))
