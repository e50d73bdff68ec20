"""The kinds of evidence that fade with age, and the user's repeats, against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toy
from tests.evidence.test_kinds import LOG, MODEL
from tests.inference.test_against_plain import assert_same, budgets
from tta4sr import InputError
from tta4sr.core.durations import DAY, format_duration, parse_duration
from tta4sr.core.sequences import Sequences
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.evidence.item_bias import Recent
from tta4sr.parts.evidence.pair_votes import RecentCooccurrence, RecentTransitions
from tta4sr.policy.text import Policy

NOW, RANDOM = 20_000 * DAY, np.random.default_rng(1)
AGES = [-np.sort(-RANDOM.integers(1, 9, len(items))) for items in LOG]  # in days
FLAT = Sequences.from_lists(LOG)
EVENTS = Events(
    FLAT.owners, FLAT.values, NOW - np.concatenate(AGES) * DAY, MODEL.catalogue.ids.to_pylist(), NOW
)


def pairs(reach, decay):
    matrix = np.zeros((toy.ITEMS, toy.ITEMS))
    for items, ages in zip(LOG, AGES, strict=True):
        for later in range(len(items)):
            for earlier in range(max(0, later - reach), later):
                gap = len(set(ages[earlier : later + 1]))
                sizes = sum(ages == ages[earlier]) * sum(ages == ages[later])
                faded = 0.5 ** (ages[later] / 2)
                matrix[items[earlier], items[later]] += gap**-decay / sizes**0.25 * faded
    return matrix


def votes(rows, history, decay):
    return (
        sum(rows[item] * place**-decay for place, item in enumerate(history[::-1][:50], 1)) ** 0.5
    )


def mean_votes(rows, history, decay):
    return votes(rows, history, decay) / votes(np.ones(toy.ITEMS), history, decay)


def damped(matrix):
    return matrix / (1 + matrix.sum(1))[:, None] ** 0.5 / (1 + matrix.sum(0)) ** 0.25


DEFINITIONS = {
    "recent:half_life=2d": lambda _: np.log(
        0.05 + np.bincount(FLAT.values, 0.5 ** (np.concatenate(AGES) / 2), toy.ITEMS)
    ),
    "recent_cooccurrence:half_life=2d": lambda history: mean_votes(
        damped(pairs(10, 0.5) + pairs(10, 0.5).T), history, 0.5
    ),
    "recent_transitions:half_life=2d": lambda history: mean_votes(damped(pairs(2, 1)), history, 2),
    "novelty:half_life=2d": lambda _: [
        0.5 ** (max(np.concatenate(AGES)[FLAT.values == item], default=np.inf) / 2)
        for item in range(toy.ITEMS)
    ],
    "repeat:decay=2": lambda history: votes(np.eye(toy.ITEMS), history, 2),
    "repeat:by=count": lambda history: np.log1p(np.bincount(history, minlength=toy.ITEMS)),
    "repeat:by=seen": lambda history: np.isin(np.arange(toy.ITEMS), history),
}


@pytest.mark.parametrize("text", DEFINITIONS)
@settings(max_examples=6)
@given(lists=toy.histories(most=4), budget=budgets)
def test_scores_follow_the_definition(text, lists, budget):
    expected = torch.tensor(np.array([DEFINITIONS[text](history) for history in lists])).float()
    index = Index.build(EVENTS, Policy.parse(text).sources)
    assert_same(Engine(MODEL, budget, index), lists, text, expected)


@pytest.mark.parametrize("kind", [Recent, RecentCooccurrence, RecentTransitions])
@given(st.lists(st.integers(0, 400), max_size=6), st.sampled_from(["1h", "1d", "900d"]))
def test_the_steps_taken_to_a_moment_change_no_bit(kind, days, half_life):
    random, moment = np.random.default_rng(0), NOW + 300 * DAY
    times = NOW + np.sort(random.integers(400 * DAY, size=(100, 30))).ravel()
    events = Events(np.arange(3000) // 30, random.integers(5, size=3000), times, list("abcde"))
    tables_at = kind.follow(events, half_life=half_life)
    for day in days:
        tables_at(NOW + day * DAY, np.arange(5))
    found = tables_at(moment, np.arange(5))
    np.testing.assert_equal(found, kind.build(events.before(moment), half_life=half_life))
    if kind is Recent:
        faded = np.exp2((times - moment).clip(max=0) / parse_duration(half_life)) * (times < moment)
        expected = np.log(0.05 + np.bincount(events.items, faded))
        np.testing.assert_allclose(found["score"], expected, rtol=1e-6)


def test_of_equal_neighbours_the_lower_numbers_stay(monkeypatch):
    monkeypatch.setattr(RecentTransitions, "most_neighbours", 7)
    items = np.stack([np.zeros(99, int), 1 + RANDOM.permutation(99)], 1).ravel()
    events = Events(np.arange(198) // 2, items, np.full(198, NOW), list(map(str, range(100))))
    neighbours = RecentTransitions.build(events, half_life="1d")["neighbours"]
    assert neighbours[0].tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_a_half_life_needs_times():
    events = Events(FLAT.owners, FLAT.values, None, EVENTS.item_ids)
    with pytest.raises(InputError, match="needs a log with times"):
        Index.build(events, Policy.parse("recent").sources)


@pytest.mark.parametrize(
    ("given", "shortest"), [("90s",) * 2, ("48h", "2d"), ("1.5h", "90m"), ("never",) * 2]
)
def test_a_duration_has_one_spelling(given, shortest):
    assert format_duration(parse_duration(given)) == shortest
    assert Policy.parse(f"recent:half_life={given}") == Policy.parse(f"recent:half_life={shortest}")
