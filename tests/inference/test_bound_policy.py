"""A bound policy gives the same results for one history as for many, however they are batched."""

import numpy as np
import pyarrow as pa
import pytest

from tests import generated, toy
from tta4sr import kernels
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.protocol import Protocol
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.inference.ranking import RequestLists
from tta4sr.parts.registry import MODEL_TABLES
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy

CANDIDATES = toy.ITEMS + 5
BLEND = f"none:weight=0.3+cosine:whiten=0.5,weight=-2+{'+'.join(MODEL_TABLES)}+{generated.EVIDENCE}"
random = np.random.default_rng(0)
LISTS = [random.integers(CANDIDATES, size=n).tolist() for n in (0, 1, 2, 3, 7, 21, 60) * 3]
LISTS += [[toy.ITEMS], [3, 3, toy.ITEMS + 1]]


def engine_of(name="sasrec", budget=None):
    """With five candidates that only the evidence knows."""
    model, histories = toy.model(name), Sequences.from_lists(LISTS)
    candidates = Candidates.under(
        Protocol(is_replay=True), model.catalogue, pa.array([f"i{n}" for n in range(CANDIDATES)])
    )
    engine = Engine(model, budget, None, candidates)
    for source, tables in generated.index(histories, CANDIDATES).tables.items():
        engine.tables.put(source, tables)
    return engine


def by_item(items, values):
    return dict(zip(items[items != PAD].tolist(), values.tolist(), strict=False))


@pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
@pytest.mark.parametrize(
    "text", ["none", "tmask_r", "popularity", BLEND, f"singles+mask:average=probabilities+{BLEND}"]
)
@pytest.mark.parametrize(
    "rules", [CandidateMask(), CandidateMask(keep_seen=True, allowed=np.arange(CANDIDATES) % 3 > 0)]
)
def test_one_request_gets_the_batchs_scores(name, text, rules):
    bound = engine_of(name).bind(Policy.parse(text), rules, seed=4)
    batch = bound.top(Sequences.from_lists(LISTS), CANDIDATES)
    for history, items, values in zip(LISTS, *batch, strict=True):
        alone = Sequences.from_lists([history])
        (found,), (scores,) = bound.top(alone, 100)
        assert by_item(found, scores) == pytest.approx(by_item(items, values), abs=1e-4)
        assert scores.tolist() == sorted(scores, reverse=True)
        assert bound.top(alone, 3)[1].tolist() == [scores[:3].tolist()]


def test_a_requests_own_lists_narrow_a_blend():
    lists = RequestLists(*map(Sequences.from_lists, ([[5]], [[1, 5, 6, 7]])), np.array([True]))
    bound = engine_of().bind(Policy.parse(BLEND))
    (items,), _ = bound.top(Sequences.from_lists([[1, 2]]), 10, lists)
    assert sorted(items[items != PAD]) == [6, 7]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("budget", [None, Budget(5, 900, 70, 2, 20), Budget(5, 900, 70, 2, 7)])
@pytest.mark.parametrize("text", ["tnoise", "tmask_r+popularity", f"crop+singles+{BLEND}"])
def test_each_seed_ranks_its_targets_where_its_lists_have_them(text, budget, compiled, monkeypatch):
    monkeypatch.setattr(kernels, "INSTALLED", compiled)
    engine, histories = engine_of(budget=budget), Sequences.from_lists(LISTS)
    targets = np.arange(len(LISTS)) * 2
    baskets = Sequences.from_lists([[item, (item + 7) % 40][: item % 3] for item in targets % 40])
    for wanted in Sequences.of_one(targets % CANDIDATES), baskets:
        by_seed = []
        for seed in 3, 4:
            bound = engine.bind(Policy.parse(text), seed=seed)
            by_seed.append(ranks := bound.ranks(histories, wanted))
            items, values = bound.top(histories, CANDIDATES)
            for user, target, rank in zip(wanted.owners, wanted.values, ranks, strict=True):
                if (own := by_item(items[user], values[user]).get(target)) is None:
                    assert rank == engine.candidates.miss
                else:
                    assert sum(values[user] > own + 1e-4) < rank <= sum(values[user] > own - 1e-4)
        assert not np.array_equal(*by_seed)
