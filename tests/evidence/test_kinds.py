"""Each kind of evidence against its definition, and the tuning of their weights."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings

from tests import plain, toy
from tests.inference.test_against_plain import TINY, all_scores, assert_same, budgets
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.evidence.pair_votes import Cooccurrence
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy
from tta4sr.search.blending import fit_weights

RANDOM = np.random.default_rng(0)
LOG = [RANDOM.integers(30, size=RANDOM.integers(1, 15)).tolist() for _ in range(60)]
MODEL = toy.model()


def index_of(log, ids=MODEL.catalogue.ids):
    events = Sequences.from_lists(log)
    times = np.zeros(len(events.values), np.int64)
    return Index.build(Events(events.owners, events.values, times, ids.to_pylist()), toy.EVERY_KIND)


INDEX = index_of(LOG)
FACTORS = INDEX.tables["spectral"]["factors"]


def pairs(reach, decay):
    matrix = np.zeros((toy.ITEMS, toy.ITEMS))
    for events in LOG:
        for at, item in enumerate(events):
            for gap, later in enumerate(events[at + 1 : at + 1 + reach], 1):
                matrix[item, later] += gap**-decay
    return matrix


AROUND = pairs(10, 0.5) + pairs(10, 0.5).T
DEGREES = AROUND.sum(1).clip(min=1e-9)


def expected(name, history):
    def recent(rows, decay):
        return sum(rows[item] * place**-decay for place, item in enumerate(history[::-1][:50], 1))

    def damped(matrix):
        return matrix / DEGREES[:, None] ** 0.5 / DEGREES**0.25

    late = [0.5**age for events in LOG for age in range(len(events))[::-1]]
    taste = recent(FACTORS, 0.5)
    counts = [np.bincount(np.concatenate(LOG), weights, toy.ITEMS) for weights in (late, None)]
    kept, whole = (AROUND / DEGREES @ count for count in counts)
    return {
        "neighbour_trend": np.log(np.where(whole, kept / whole.clip(min=1e-9), np.mean(late))),
        "popularity": np.log1p(np.bincount(np.concatenate(LOG), minlength=toy.ITEMS)),
        "trend": np.log1p(np.bincount(np.concatenate(LOG), late, toy.ITEMS)),
        "cooccurrence": recent(damped(AROUND), 0.5) ** 0.5,
        "transitions": recent(damped(pairs(2, 1)), 2.0) ** 0.5,
        "spectral": FACTORS @ taste / max(np.linalg.norm(taste), 1e-12),
    }[name]


@pytest.mark.parametrize(
    "name", ["popularity", "trend", "neighbour_trend", "cooccurrence", "transitions", "spectral"]
)
@settings(max_examples=8)
@given(lists=toy.histories(most=4), budget=budgets)
def test_a_blend_is_the_weighted_sum_of_its_parts(name, lists, budget):
    evidence = torch.tensor(np.array([expected(name, history) for history in lists])).float()
    views = plain.scores(MODEL.backbone, toy.views("tmask_r:m=2", lists))
    text = f"tmask_r:m=2,weight=0.5+{name}:weight=-3"
    assert_same(Engine(MODEL, budget, INDEX), lists, text, views / 2 - 3 * evidence)
    assert_same(Engine(MODEL, budget, INDEX), lists, name, evidence)


def test_singles_average_one_item_views_by_recency():
    history, weights = [3, 1, 4, 5], torch.tensor([1 / 3, 1 / 2, 1])
    mean = weights @ plain.hidden(MODEL.backbone, [[1], [4], [5]]) / weights.sum()
    assert_same(Engine(MODEL), [history], "singles:length=3", (MODEL.backbone.table @ mean)[None])


def test_factors_bring_together_items_that_only_share_neighbours():
    random = np.random.default_rng(0)
    log = [[aisle * 8 + n for n in random.permutation(8)[:3]] for aisle in list(range(5)) * 60]
    log = [events for events in log if not {0, 1} <= set(events)]
    tables = index_of(log).tables
    closeness = tables["spectral"]["factors"] @ tables["spectral"]["factors"][0]
    assert 1 not in tables["cooccurrence"]["neighbours"][0]
    assert closeness[1] > 0.9 and abs(closeness[8:]).max() < 0.1


def test_only_the_strongest_neighbours_are_kept(monkeypatch):
    monkeypatch.setattr(Cooccurrence, "most_neighbours", 3)
    strengths = index_of(LOG).tables["cooccurrence"]["strengths"]
    strongest = -np.sort(-AROUND / DEGREES[:, None] ** 0.5 / DEGREES**0.25)[:, :3]
    np.testing.assert_allclose(strengths, strongest, rtol=1e-5)


@pytest.mark.parametrize("budget", [None, TINY])
def test_a_stored_index_follows_the_ids_into_another_numbering(tmp_path, budget):
    INDEX.write(str(tmp_path / "index"))
    other = toy.model(items=toy.ITEMS + 1)
    ids = pa.array(["new", *MODEL.catalogue.ids.to_pylist()[::-1]])
    other = replace(other, catalogue=replace(other.catalogue, ids=ids))
    moved = Engine(other, budget, Index.read(str(tmp_path / "index")))
    lists = [[1, 2, 3], [35]]
    renumbered = [[0, *(toy.ITEMS - item for item in history)] for history in lists]
    for text in "popularity", "cooccurrence+transitions+spectral+trend":
        before = all_scores(Engine(MODEL, None, INDEX), lists, text)
        after = all_scores(moved, renumbered, text)
        assert not after[:, 0].any()
        torch.testing.assert_close(before, after[:, 1:].flip(1))


def tuned_on_drawn_targets(engine, truth, offered, seed):
    random = np.random.default_rng(seed)
    lists = random.integers(30, size=(4000, 3)).tolist()
    logits = all_scores(engine, lists, truth).numpy()
    targets = (logits + random.gumbel(size=logits.shape)).argmax(1)
    cases = Requests(
        pa.array(map(str, range(4000))),
        Sequences.from_lists(lists),
        Sequences.of_one(targets),
        np.zeros(len(targets), np.int64),
    )
    rules = CandidateMask(keep_seen=True)
    tuned = fit_weights(engine, cases, Policy.parse(offered), 0, lambda some: [(some, rules)])
    return {part.name: part.weight for part in tuned.parts}


@pytest.mark.parametrize("items", [toy.ITEMS, 900], ids=["whole catalogue", "sampled"])
def test_tuning_recovers_the_weights_that_drew_the_targets(items):
    model = toy.model(items=items)
    engine = Engine(model, None, index_of(LOG, model.catalogue.ids))
    policies = "none:weight=0.5+transitions:weight=3", "none+transitions+spectral"
    fits = [tuned_on_drawn_targets(engine, *policies, seed) for seed in range(5)]
    for name, truth in {"none": 0.5, "transitions": 3}.items():
        assert np.mean([weights[name] for weights in fits]) == pytest.approx(truth, rel=0.12)
    assert sum("spectral" not in weights for weights in fits) >= 3  # one in six stays by chance


@pytest.mark.parametrize(
    "truth", ["none:weight=-0.5+singles:weight=1", "none:weight=0.1+singles:weight=-1"]
)
def test_tuning_drops_a_view_rather_than_rank_against_the_model(truth):
    engine = Engine(MODEL, None, INDEX)
    weights = tuned_on_drawn_targets(engine, f"{truth}+transitions", "none+singles+transitions", 0)
    assert len(weights.keys() & {"none", "singles"}) == 1
