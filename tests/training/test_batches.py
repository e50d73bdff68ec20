from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.training.batches import Epoch, Step
from tta4sr.training.losses import UnseenItems

lengths = st.lists(st.integers(0, 30), min_size=1, max_size=12).filter(lambda n: max(n) > 1)


def numbered(sizes):
    """Every event is its own item, so an item says where it came from."""
    return Sequences.from_lengths(np.arange(sum(sizes)), sizes)


def draw(histories, window=50, causal=True, latest=False, batch_size=None, seed=0):
    return Epoch.draw(histories, window, causal, latest, batch_size, np.random.default_rng(seed))


@given(lengths, st.integers(1, 9), st.booleans(), st.booleans(), st.integers(1, 7))
def test_an_epoch_holds_each_target_once_after_its_own_past(sizes, window, causal, latest, batch):
    histories, found = numbered(sizes), []
    for samples in draw(histories, window, causal, latest, batch):
        step = Step.of(samples, window, causal)
        assert 1 <= len(step.inputs) <= batch
        assert (np.diff(step.inputs.lengths) >= 0).all()
        assert 1 <= step.inputs.lengths[0] <= step.inputs.lengths[-1] <= window
        assert (step.users == histories.owners[step.targets]).all()
        seen = step.seen(np.arange(len(step.targets)))
        for target, user, before in zip(step.targets, step.users, seen, strict=True):
            assert set(before) == set(range(before.min(), target))
            assert before.min() >= histories.offsets[user]
            assert causal or before.min() == max(histories.offsets[user], target - window)
        found += step.targets.tolist()
    wanted = [row[1:][-window if latest else 0 :] for row in histories.to_lists()]
    assert sorted(found) == [item for row in wanted for item in row]


def test_long_histories_are_cut_in_new_places():
    cuts = {tuple(sorted(draw(numbered([200]), seed=seed).starts)) for seed in range(5)}
    assert len(cuts) > 1


def test_the_default_step_suits_small_logs_and_long_histories():
    assert 32 <= len(draw(numbered([12] * 500))) <= 36
    assert draw(numbered([7] * 20_000)).batch_size == 256
    assert 30 <= draw(numbered([500] * 600)).batch_size <= 36
    assert draw(numbered([2])).batch_size >= 1


@given(st.lists(st.lists(st.integers(0, 5), max_size=12), min_size=1, max_size=5))
def test_negatives_are_uniform_over_the_unseen_items(rows):
    unseen = UnseenItems(Sequences.from_lists(rows), 6)
    for user, row in enumerate(rows):
        counts = Counter(unseen.draw(np.full(3000, user), np.random.default_rng(0)).tolist())
        assert set(counts) == (set(range(6)) - set(row) or {PAD})
        assert min(counts.values()) > 0.8 * 3000 / len(counts)


def test_a_user_who_has_seen_every_item_gets_no_negative():
    unseen = UnseenItems(Sequences.from_lists([[2, 0, 1, 0], [0, 2]]), 3)
    assert unseen.draw(np.array([0, 1]), np.random.default_rng(0)).tolist() == [PAD, 1]
