"""How often the checks refuse made-up labellers, over many samples of users."""

import numpy as np
import pytest

from tta4sr import InputError
from tta4sr.core.sequences import Sequences
from tta4sr.paper.key_interactions.checks import check_agreement, check_position_bias


def labelled(rows, scores):
    """The better half of each row's latest 50 items, by `scores(items)`."""
    flags = []
    for row in rows:
        shown = row[-50:]
        ranks = (-scores(shown)).argsort(kind="stable").argsort()
        flags += [False] * (len(row) - len(shown)) + (ranks < len(shown) // 2).tolist()
    return Sequences.from_lists(rows).with_columns(is_key=np.array(flags))


def by_position(rows, scores):
    check_position_bias(labelled(rows, scores))


def by_agreement(rows, scores):
    first = labelled(rows, scores).columns["is_key"]
    check_agreement(labelled(rows, scores).with_columns(was_key=first))


def refused(users, scores, shortest=4, check=by_position):
    """The share of 50 samples. Short histories are the commonest, and items are below 1000."""
    random, count = np.random.default_rng(0), 0
    for _ in range(50):
        rows = [random.integers(1000, size=shortest - 1 + n) for n in random.geometric(0.25, users)]
        try:
            check(rows, scores)
        except InputError:
            count += 1
    return count / 50


def position(items):
    return np.linspace(0, 1000, len(items))


@pytest.mark.parametrize("shortest", [2, 4, 60])
def test_a_fixed_answer_is_always_refused_from_30_users_on(shortest):
    assert refused(30, position, shortest) == 1 and refused(29, position, shortest) == 0


def test_an_answer_that_is_fixed_for_70_percent_is_refused():
    def mostly_fixed(items):
        return position(items) if items.sum() % 10 < 7 else items

    assert refused(150, mostly_fixed) > 0.95 and refused(300, mostly_fixed) == 1


@pytest.mark.parametrize("users", [30, 300])
@pytest.mark.parametrize("recency", [0, 0.5])
def test_a_taste_for_recent_items_passes(users, recency):
    assert refused(users, lambda items: items + recency * position(items)) == 0


@pytest.mark.parametrize("shortest", [4, 60])
def test_noise_is_refused_for_disagreeing_with_itself(shortest):
    random = np.random.default_rng(1)

    def noisy(signal):
        return lambda items: signal * items + 1000 * random.random(len(items))

    assert refused(30, noisy(0), shortest) == 0
    assert refused(30, noisy(0), shortest, by_agreement) > 0.9
    assert refused(100, noisy(0), shortest, by_agreement) == 1
    assert refused(30, noisy(1.5), shortest, by_agreement) == 0


def test_users_with_the_same_history_count_once():
    rows = [np.arange(6)] * 100 + list(np.random.default_rng(0).integers(1000, size=(20, 6)))
    assert "length alone predicts" in check_position_bias(labelled(rows, lambda items: items))
