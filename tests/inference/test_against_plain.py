"""The fast path must give what tests/plain.py gives."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from tests import plain, toy
from tta4sr import InputError, kernels
from tta4sr.core.accuracy import per_request
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import miss_rank
from tta4sr.inference.engine import Engine
from tta4sr.parts.views.randomness import GOLDEN, uniform_vectors
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy

TINY = Budget(users=3, events=900, tokens=70, tile_users=2, tile_items=7)
budgets = st.sampled_from([Budget(), TINY])
both_backbones = pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
NEAR = 2e-4


def all_scores(engine, lists, text):
    histories, policy = Sequences.from_lists(lists), Policy.parse(text)
    items, values = engine.top(histories, engine.items, policy, rules=CandidateMask(keep_seen=True))
    return torch.from_numpy(np.take_along_axis(values, items.argsort(1), 1))


def assert_same(engine, lists, text, expected):
    """Equal scores, and equal ranks but for near-ties."""
    torch.testing.assert_close(all_scores(engine, lists, text), expected, atol=NEAR / 2, rtol=0)
    targets = np.random.default_rng(len(lists)).integers(engine.items, size=len(lists))
    ranks = engine.ranks(Sequences.from_lists(lists), targets, Policy.parse(text))
    nudge = torch.nn.functional.one_hot(torch.from_numpy(targets), engine.items) * NEAR
    best, worst = (plain.rank(expected + sign * nudge, lists, targets) for sign in (1, -1))
    for rank, low, high, history, target in zip(ranks, best, worst, lists, targets, strict=True):
        assert rank == miss_rank(engine.items) if target in history else low <= rank <= high


@both_backbones
@pytest.mark.parametrize("text", ["none", "tmask_r", "tmask_b:m=3", "cmr:m=4"])
@settings(max_examples=15)
@given(lists=toy.histories(), budget=budgets)
def test_mean_logits(name, text, lists, budget):
    model = toy.model(name)
    expected = plain.scores(model.backbone, toy.views(text, lists))
    assert_same(Engine(model, budget), lists, text, expected)


@both_backbones
@pytest.mark.parametrize("longest", [1, 12, 70])
@pytest.mark.parametrize("compiled", [True, False])
def test_many_histories(name, longest, compiled, monkeypatch):
    """Enough of them for several pieces of tokens."""
    monkeypatch.setattr(kernels, "INSTALLED", compiled)
    random = np.random.default_rng(0)
    lists = [random.integers(toy.ITEMS, size=n % longest + 1).tolist() for n in range(400)]
    model = toy.model(name)
    assert_same(
        Engine(model), lists, "none", plain.scores(model.backbone, toy.views("none", lists))
    )


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("sasrec", {"depth": 1}),
        ("sasrec", {"depth": 3, "heads": 1, "left_padded": False}),
        ("sasrec", {"heads": 8, "window": 4}),
        ("sasrec", {"width": 50, "inner": 50}),
        ("sasrec", {"width": 72, "heads": 3, "inner": 130}),
        ("gru4rec", {"depth": 2, "left_padded": False}),
        ("gru4rec", {"width": 50, "hidden": 100, "depth": 3, "window": 4}),
    ],
)
@pytest.mark.parametrize("text", ["tmask_r", "tnoise", "singles"])
def test_kernels_equal_torch_at_other_sizes(name, sizes, text, monkeypatch):
    lists = np.random.default_rng(0).integers(4, size=(70, 6)).tolist()
    model = toy.model(name, **sizes)
    compiled = all_scores(Engine(model), lists, text)
    monkeypatch.setattr(kernels, "INSTALLED", False)
    expected = all_scores(Engine(model), lists, text)
    torch.testing.assert_close(compiled, expected, atol=NEAR / 2, rtol=0)


@pytest.mark.parametrize("weight", ["positions", "blocks.0.project.weight", "blocks.1.merge.bias"])
def test_nan_comes_through_the_kernels(weight):
    model = toy.model()
    model.backbone.get_parameter(weight)[-1] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        all_scores(Engine(model), [[a, b] for a in range(9) for b in range(9)], "none")


@both_backbones
@pytest.mark.parametrize("text", ["tmask_r", "cmr:ratio=0.4", "tmask_b"])
def test_views_that_share_prefixes(name, text):
    random = np.random.default_rng(0)
    lists = [random.integers(6, size=n % 9 + 1).tolist() for n in range(90)]
    model = toy.model(name)
    assert_same(Engine(model), lists, text, plain.scores(model.backbone, toy.views(text, lists)))


@both_backbones
@settings(max_examples=15)
@given(lists=toy.histories(), budget=budgets)
def test_mean_probabilities(name, lists, budget):
    model, text = toy.model(name), "tmask_r:m=3,average=probabilities"
    expected = plain.scores(model.backbone, toy.views(text, lists), probabilities=True).log()
    assert_same(Engine(model, budget), lists, text, expected)


@settings(max_examples=10)
@given(lists=toy.histories(most=3), budget=budgets)
def test_users_with_different_numbers_of_views(lists, budget):
    model, text = toy.model(), "windows:length=3"
    rows = [plain.hidden(model.backbone, views).mean(0) for views in toy.views(text, lists)]
    assert_same(Engine(model, budget), lists, text, torch.stack(rows) @ model.backbone.table.T)


@both_backbones
@settings(max_examples=15)
@given(lists=toy.histories(), budget=budgets)
def test_noise_on_inputs_and_on_hidden_states(name, lists, budget):
    model, text = toy.model(name), "tnoise:m=2,m_hidden=3"
    inputs, hiddens = toy.raw_views(text, lists)
    steps = torch.arange(49, -1, -1) * (GOLDEN >> 7)
    states = [
        plain.hidden(model.backbone, lists, uniform_vectors(keys[:, None] + steps, 16, 0.5, 1))
        for keys in inputs.input_noise.keys.T
    ] + [
        plain.hidden(model.backbone, lists) + uniform_vectors(keys, 16, 0.5, 1)
        for keys in hiddens.hidden_noise.keys.T
    ]
    assert_same(Engine(model, budget), lists, text, sum(states) / 5 @ model.backbone.table.T)


@given(lists=toy.histories(), budget=budgets)
def test_all_negative_scores(lists, budget):
    model = toy.model("gru4rec")
    model.backbone.table.abs_()
    model.backbone.output.bias.fill_(-6)
    expected = plain.scores(model.backbone, toy.views("none", lists))
    assert expected.max() < 0
    assert_same(Engine(model, budget), lists, "none", expected)


@pytest.mark.parametrize("items", [3, 7, 12, 33, 1001])
def test_equal_items_tie_in_thin_products_too(items):
    model = toy.model(items=items)
    model.backbone.table.fill_(0.37)
    for users in range(1, 6):
        histories = Sequences.from_lists([[0]] * users)
        for target in 1, items - 1:
            ranks = Engine(model).ranks(histories, np.full(users, target))
            assert ranks.tolist() == [items - 1] * users
        _, scores = Engine(model).top(histories, items - 1)
        assert (scores == scores[:, :1]).all()


@given(lists=toy.histories(), budget=budgets, value=st.sampled_from([0.0, 0.37]))
def test_constant_scores_rank_last(lists, budget, value):
    model = toy.model()
    model.backbone.table.fill_(value)
    targets = np.full(len(lists), toy.ITEMS - 1)
    ranks = Engine(model, budget).ranks(Sequences.from_lists(lists), targets)
    assert ranks.tolist() == [toy.ITEMS - len(set(history)) for history in lists]


@pytest.mark.parametrize("weight", ["table", "positions"])
@pytest.mark.parametrize("text", ["none", "tmask_r:average=probabilities"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_nan_score_is_an_error(weight, text, value):
    model = toy.model()
    getattr(model.backbone, weight)[-1, 0] = value
    with pytest.raises(InputError, match="NaN"):
        Engine(model).ranks(Sequences.from_lists([[1, 2]]), np.array([3]), Policy.parse(text))


def test_a_catalogue_smaller_than_k():
    engine, histories = Engine(toy.model(items=3)), Sequences.from_lists([[0], [0]])
    ranks = engine.ranks(histories, np.array([1, 0]))
    assert per_request(ranks, "hit_at_20").tolist() == [1, 0]  # the seen target is no hit
    items, _ = engine.top(histories, 20)
    assert sorted(items[0, :2]) == [1, 2] and items[0, 2] == PAD
    assert items[0, ranks[0] - 1] == 1


@pytest.mark.parametrize("budget", [Budget(), TINY])
def test_nearest_items(budget):
    model = toy.model()
    products = (model.backbone.table @ model.backbone.table.T).fill_diagonal_(-torch.inf)
    engine = Engine(model, budget)
    for items in torch.tensor([[7, 3], [3, 39]]), torch.arange(toy.ITEMS):
        assert torch.equal(engine.nearest(items), products.argmax(1)[items])


def test_similarity_is_the_cosine_of_the_mean_view():
    model, lists = toy.model(), [[1, 2, 3, 4, 5, 6]]
    mean = plain.hidden(model.backbone, toy.views("tmask_r", lists)[0]).mean(0, keepdim=True)
    expected = torch.cosine_similarity(mean, plain.hidden(model.backbone, lists)).item()
    found = Engine(model).similarities(Sequences.from_lists(lists), Policy.parse("tmask_r"))
    assert found[0] == pytest.approx(expected, abs=1e-5) and expected < 0.999


class LargestTensor(TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("text", ["tnoise", "tmask_r:average=probabilities", "substitute"])
def test_no_tensor_grows_with_users_or_views_times_items(text):
    budget = Budget(users=64, events=8192, tokens=256, tile_users=32, tile_items=1024)
    engine = Engine(toy.model(items=3000), budget)
    random = np.random.default_rng(0)
    histories = Sequences.from_lists(random.integers(3000, size=(100, 6)).tolist())
    with LargestTensor() as largest:
        engine.ranks(histories, np.arange(100), Policy.parse(text))
    assert 0 < largest.size <= 16 * 3000  # the item table; a batch has 48 users or more
