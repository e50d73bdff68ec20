"""Serving one request, and sharing work between seeds, must give what the plain engine gives."""

import numpy as np
import pyarrow as pa
import pytest

from tests import generated, toy
from tta4sr import kernels
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.inference.one_request import OneRequest
from tta4sr.inference.request_lists import RequestLists
from tta4sr.parts.model_tables.registry import ANSWERS
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Policy

CANDIDATES = toy.ITEMS + 5
BLEND = f"none:weight=0.3+cosine:whiten=0.5,weight=-2+{'+'.join(ANSWERS)}+{generated.EVIDENCE}"
random = np.random.default_rng(0)
LISTS = [random.integers(CANDIDATES, size=n).tolist() for n in (0, 1, 2, 3, 7, 21, 60) * 3]
LISTS += [[toy.ITEMS], [3, 3, toy.ITEMS + 1]]


def engine_of(name="sasrec", budget=None):
    """With five candidates that only the evidence knows."""
    model, histories = toy.model(name), Sequences.from_lists(LISTS)
    candidates = Candidates.of(model.catalogue, pa.array([f"i{n}" for n in range(CANDIDATES)]))
    engine = Engine(model, budget, None, candidates)
    for source, tables in generated.index(histories, CANDIDATES).tables.items():
        engine.index.put(source, tables)
    return engine


@pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
@pytest.mark.parametrize(
    "text", ["none", "tmask_r", "popularity", BLEND, f"singles+mask:average=probabilities+{BLEND}"]
)
@pytest.mark.parametrize(
    "rules", [Rules(), Rules(keep_seen=True, allowed=np.arange(CANDIDATES) % 3 > 0)]
)
def test_one_request_gets_the_batchs_scores(name, text, rules):
    engine, policy = engine_of(name), Policy.parse(text)
    server = OneRequest(engine, policy, 4, rules)
    batch = engine.top(Sequences.from_lists(LISTS), CANDIDATES, policy, 4, rules)
    for history, items, values in zip(LISTS, *batch, strict=True):
        found, scores = server.top(history, 100)
        expected = dict(zip(items[items != PAD].tolist(), values.tolist(), strict=False))
        assert dict(zip(found, scores, strict=True)) == pytest.approx(expected, abs=1e-4)
        assert scores == sorted(scores, reverse=True)
        assert server.top(history, 3)[1] == scores[:3]


def test_a_blend_of_built_in_parts_needs_no_batch(monkeypatch):
    engine = engine_of()
    server = OneRequest(engine, Policy.parse(BLEND), 0, Rules())
    monkeypatch.setattr(engine, "requests", None)
    lists = RequestLists(*map(Sequences.from_lists, ([[5]], [[1, 5, 6, 7]])), np.array([True]))
    assert sorted(server.top([1, 2], 10, lists)[0]) == [6, 7]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("budget", [None, Budget(5, 900, 70, 2, 20), Budget(5, 900, 70, 2, 7)])
@pytest.mark.parametrize("text", ["tnoise", "tmask_r+popularity", f"crop+singles+{BLEND}"])
def test_seeds_that_share_work_get_their_own_ranks(text, budget, compiled, monkeypatch):
    monkeypatch.setattr(kernels, "INSTALLED", compiled)
    engine, policy, histories = (
        engine_of(budget=budget),
        Policy.parse(text),
        Sequences.from_lists(LISTS),
    )
    targets = np.arange(len(LISTS)) * 2
    baskets = Sequences.from_lists([[item, (item + 7) % 40] for item in targets % 40])
    for wanted in targets % CANDIDATES, baskets:
        together = engine.ranks_by_seed(histories, wanted, policy, [3, 4, 5], Rules())
        alone = [engine.ranks(histories, wanted, policy, seed) for seed in (3, 4, 5)]
        assert np.array_equal(together, alone)
        assert not np.array_equal(together[0], together[1])
