"""Each operator against its definition. Items are distinct, so a view shows what was done."""

from collections import Counter

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests import toy
from tta4sr.core.sequences import BLANK, MASK
from tta4sr.parts.registry import OPERATORS
from tta4sr.parts.views.randomness import uniform_vectors

SIZE = 200
PINNED = [[3, 4, 6, 7, 9], [0, 2, 4, 5, 6]]  # stored policies rely on these draws


def cases(test):
    """Call `test(history, tenths)` for lengths 1 to 200, always with 1 and 2."""
    history = st.integers(1, SIZE).map(lambda n: list(range(n)))
    for short in [0], [0, 1]:
        test = example(short, 9)(example(short, 1)(test))
    return given(history, st.integers(0, 9))(example(list(range(90)), 7)(test))


def views(text, history):
    """Beside a longer history, so that padding is in play."""
    return toy.views(text, [history, list(range(SIZE))], items=SIZE)[0]


def is_run(view):
    return view == list(range(view[0], view[0] + len(view)))


@cases
def test_tmask_r_removes_its_share_and_keeps_the_order(history, tenths):
    made = views(f"tmask_r:sigma=0.{tenths}", history)
    assert len(made) == 10
    for view in made:
        assert len(view) == len(history) - len(history) * tenths // 10
        assert view == sorted(set(view) & set(history))


@cases
def test_tmask_b_and_mask_overwrite_their_share_in_place(history, tenths):
    for text, token in ("tmask_b:sigma", BLANK), ("mask:ratio", MASK):
        for view in views(f"{text}=0.{tenths}", history):
            assert view.count(token) == len(history) * tenths // 10
            assert all(new in (old, token) for old, new in zip(history, view, strict=True))


@cases
def test_crop_keeps_one_run(history, tenths):
    for view in views(f"crop:ratio=0.{tenths}", history):
        assert len(view) == max(1, len(history) * tenths // 10)
        assert is_run(view) and view[-1] in history


@cases
def test_reorder_shuffles_within_one_run(history, tenths):
    for view in views(f"reorder:ratio=0.{tenths}", history):
        moved = [place for place, item in enumerate(view) if item != place]
        assert sorted(view) == history
        assert not moved or moved[-1] - moved[0] < len(history) * tenths // 10


@cases
def test_substitute_puts_neighbours_in_place(history, tenths):
    for view in views(f"substitute:ratio=0.{tenths}", history):
        assert [item % 1000 for item in view] == history
        assert sum(item >= 1000 for item in view) == max(1, len(history) * tenths // 10)


@cases
def test_insert_puts_neighbours_before(history, tenths):
    for view in views(f"insert:ratio=0.{tenths}", history):
        assert [item for item in view if item < 1000] == history
        assert len(view) == len(history) + max(1, len(history) * tenths // 10)
        assert all(view[at + 1] == item - 1000 for at, item in enumerate(view) if item >= 1000)


@cases
def test_windows_are_every_run(history, tenths):
    length = tenths + 1
    runs = [history[at : at + length] for at in range(max(1, len(history) - length + 1))]
    assert views(f"windows:length={length}", history) == runs


@cases
def test_a_mixture_takes_each_view_from_one_of_its_operators(history, tenths):
    names = ["crop", "mask", "reorder", "substitute", "insert"]
    options = [views(f"{name}:ratio=0.{tenths}", history) for name in names]
    for mixture, count in ("cmr", 3), ("cmrsi", 5):
        for number, view in enumerate(views(f"{mixture}:ratio=0.{tenths}", history)):
            assert view in [option[number] for option in options[:count]]


def test_a_mixture_draws_its_operators_evenly():
    def kind(view):
        return len(view), MASK in view, max(view) >= 1000

    counts = Counter(map(kind, views("cmrsi:ratio=0.5,m=250", list(range(20)))))
    assert len(counts) == 5 and min(counts.values()) > 30


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [("tmask_r:sigma=0.5", 6), ("crop:ratio=0.5", 3), ("substitute:ratio=0.1", 4)],
)
def test_every_outcome_is_equally_likely(text, outcomes):
    drawn = [toy.views(f"{text},m=200", [[0, 1, 2, 3]], seed)[0] for seed in range(30)]
    counts = Counter(tuple(view) for user in drawn for view in user)
    assert len(counts) == outcomes
    assert all(count == pytest.approx(6000 / outcomes, rel=0.1) for count in counts.values())


def test_reorder_reaches_every_order_of_its_run():
    made = toy.views("reorder:ratio=0.75,m=250", [[0, 1, 2, 3]])[0]
    assert len(set(map(tuple, made))) == 10  # 6 orders in each of 2 places; 2 are shared


def test_noise_is_uniform_and_independent():
    noise = uniform_vectors(torch.arange(20_000), 6, 0.5, 1.0)
    assert 0.5 <= noise.min() < 0.501 and 0.999 < noise.max() <= 1
    assert torch.histc(noise, 10, 0.5, 1).sub(12_000).abs().max() < 400
    assert (torch.corrcoef(noise.T) - torch.eye(6)).abs().max() < 0.03


@pytest.mark.parametrize("name", OPERATORS)
@given(lists=toy.histories(most=4))
def test_a_user_gets_the_same_views_in_any_company(name, lists):
    together = toy.views(name, lists, seed=3)
    assert toy.views(name, lists[::-1], seed=3) == together[::-1]
    assert toy.views(name, lists[:1], seed=3) == together[:1]


def test_the_seed_changes_the_views_and_releases_do_not():
    history = [list(range(10))]
    assert toy.views("tmask_r:m=2", history, seed=0) == [PINNED]
    assert toy.views("tmask_r:m=2", history, seed=1) != [PINNED]
