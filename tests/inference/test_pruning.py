"""The short cuts for large catalogues give what whole tiles of dense terms give."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests import generated
from tta4sr import kernels
from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference import pruning
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.inference.pruning import Pruner
from tta4sr.inference.ranking import RequestLists, rank_targets, scores_at, top_items
from tta4sr.kernels import numba_ops, products
from tta4sr.kernels.torch_ops import CAPPED, LOG, ROOT
from tta4sr.parts.scores import Dense, Excluded, ProductTable, Scores, Votes
from tta4sr.policy.text import Policy

OPS = kernels.ops_for(torch.device("cpu"))
WIDE = Budget(tile_users=7, tile_items=150)
USERS = 20


def random_scores(seed):
    """Odd seeds draw from few numbers, so that most lists end in a tie."""
    random = np.random.default_rng(seed)
    items = int(random.integers(400, 3000))

    def numbers(*shape, scale=1.0):
        drawn = random.standard_normal(shape)
        return torch.tensor((drawn.round() if seed % 2 else drawn) * scale, dtype=torch.float32)

    bias = numbers(items, scale=random.choice([0, 1, 4]))
    bias[random.random(items) < random.choice([0, 0.5, 0.995])] = random.choice([-np.inf, -1e6])
    scores = Scores(USERS, items, OPS, bias=bias)
    for width in random.choice([1, 3, 19, 64], random.integers(4)):
        scale = random.choice([-1, 0.25, 1e-20]) / width
        scores.add_product(numbers(USERS, width, scale=scale), ProductTable(numbers(items, width)))
    histories = torch.from_numpy(random.integers(items, size=(USERS, 6)))
    histories[random.random(histories.shape) < 0.3], histories[0] = PAD, PAD
    for shape in random.choice([ROOT, LOG, CAPPED], random.integers(4)).tolist():
        neighbours = torch.from_numpy(random.integers(items // 3, size=(items, 25), dtype=np.int32))
        shares = numbers(*histories.shape).abs() * (histories != PAD)
        table = neighbours * 3, numbers(items, 25).abs()
        votes = Votes(OPS, histories.clamp(min=0), shares, *table, shape)
        scores.terms.append((votes, random.choice([-7, -0.3, 0.3, 2, 7])))
    if random.random() < 0.7:
        scores.add_term(Excluded(OPS, histories))
    return scores


def whole(scores):
    return scores.fill(torch.empty(scores.users, scores.items), slice(None), 0)


@pytest.mark.parametrize("seed", range(20))
def test_sparse_terms_give_the_ranks_and_lists_of_dense_ones(seed):
    scores, targets = random_scores(seed), Sequences.of_one(np.arange(USERS) * 3)
    for found, expected in zip(*(top_items(scores, 30, b) for b in (WIDE, Budget())), strict=True):
        assert torch.equal(found, expected)
    ranks = [rank_targets(scores, targets, budget, 9999) for budget in (WIDE, Budget())]
    np.testing.assert_equal(*ranks)


@pytest.mark.parametrize("seed", range(30))
def test_ranks_are_exact_to_their_depth_and_past_it_beyond(seed):
    scores, random = random_scores(seed), np.random.default_rng(seed)
    scores = replace(scores, bias=None) if seed % 3 == 0 else scores
    best = top_items(scores, 60, Budget())[0].clamp(min=0).tolist()
    choices = ([*own, *random.integers(scores.items, size=90)] for own in best)
    baskets = Sequences.from_lists(random.choice(own, random.integers(4)) for own in choices)
    exact = rank_targets(scores, baskets, Budget(), 9999)
    np.testing.assert_equal(rank_targets(scores, baskets, WIDE, 9999), exact)
    found = rank_targets(scores, baskets, WIDE, 9999, depth=30)
    np.testing.assert_equal(found.clip(max=31), exact.clip(max=31))
    assert (found <= exact).all() and ((found == 9999) == (exact == 9999)).all()


@pytest.mark.parametrize("seed", range(20))
def test_the_tiles_that_rank_give_the_lists_too(seed):
    scores, targets = random_scores(seed), Sequences.of_one(399 - np.arange(USERS) * 20)
    ranks = rank_targets(scores, targets, WIDE, 9999, lists := torch.full((USERS, 30), PAD))
    np.testing.assert_equal(ranks, rank_targets(scores, targets, Budget(), 9999))
    assert torch.equal(lists, top_items(scores, 30, Budget())[0])


@pytest.mark.parametrize("seed", range(20))
def test_scores_at_chosen_items_are_those_of_the_tiles(seed):
    scores, generator = random_scores(seed), torch.Generator().manual_seed(seed)
    rows = torch.rand(USERS, scores.items, generator=generator)
    items = torch.randint(scores.items, (USERS, 333), generator=generator)
    terms = replace(scores, products={}, bias=None)
    assert torch.equal(scores_at(terms, items, WIDE), whole(terms).gather(1, items))
    scores = replace(scores, terms=[*scores.terms, (Dense(rows.__getitem__), -2)])
    torch.testing.assert_close(scores_at(scores, items, WIDE), whole(scores).gather(1, items))


def random_lists(scores, seed):
    """Some allow lists are empty, and some deny lists hold the best items."""
    random, best = np.random.default_rng(seed), top_items(scores, 5, WIDE)[0].clamp(min=0).tolist()
    denied = [own[: random.integers(6)] * 2 for own in best]
    is_limited = random.random(USERS) < random.choice([0, 0.4])
    allowed = [
        [*random.integers(scores.items, size=random.choice([0, 3, 300])), *own] if limited else []
        for own, limited in zip(denied, is_limited, strict=True)
    ]
    return RequestLists(Sequences.from_lists(denied), Sequences.from_lists(allowed), is_limited)


@pytest.mark.parametrize("seed", range(120))
def test_pruned_lists_equal_exhaustive_ones(seed, monkeypatch):
    monkeypatch.setattr(pruning, "_MOST_USERS", 9)
    monkeypatch.setattr(pruning, "_ITEMS_PER_PLACE", 0)
    if seed % 4:
        monkeypatch.setattr(pruning, "_READING", 10**6)  # so that it never gives up
    if seed % 3 == 0:
        monkeypatch.setattr(numba_ops, "MOST_COPIED", 0)  # as if the tables were too large to copy
    scores = random_scores(seed)
    pruner = Pruner(scores, block=[16, 70, 200][seed // 3 % 3])
    for k, lists in product([1, 10, 500], [None, random_lists(scores, seed)]):
        items, values = pruner.top_items(scores, k, WIDE, lists)
        dense = whole(scores)
        if lists:
            dense[~lists.permitted(np.arange(USERS), scores.items)] = -torch.inf
        best, order = (x[:, :k] for x in dense.sort(descending=True, stable=True))
        assert torch.equal(values, best)
        assert torch.equal(items, order.masked_fill(best.isneginf(), PAD))
        assert torch.equal(items, top_items(scores, k, WIDE, lists)[0])


@pytest.mark.parametrize("more", ["", "+tmask_r:weight=0.1", "+trend:fade=1h+transitions:kind=a"])
def test_a_policy_scores_few_items_and_serves_what_was_ranked(more, monkeypatch):
    items, histories = 40_000, generated.cases(3000, 40_000).histories
    engine = Engine(generated.model("sasrec", items), index=generated.index(histories, items))
    text = "popularity:weight=2+cooccurrence:weight=-1+transitions:weight=3+spectral"
    policy, some = engine.bind(Policy.parse(text + more)), histories.take(np.arange(100))
    places = np.arange(len(some.values))
    seconds, kinds = (places[::-1] * 10).astype(np.float32), kind_codes("ab")[places % 2]
    some = some.with_columns(times=seconds, kinds=kinds)
    exhaustive = policy.top(some, 10)
    policy.prune_lists()
    packed, pack = [], products.pack_rows
    spy = SimpleNamespace(multiply=products.multiply)
    spy.pack_rows = lambda table, rows: packed.append(len(rows)) or pack(table, rows)
    monkeypatch.setattr(pruning, "products", spy)
    np.testing.assert_equal(policy.top(some, 10), exhaustive)
    assert 0 < sum(packed) < items
    assert (policy.ranks(some, exhaustive[0][:, 4]) == 5).all()
