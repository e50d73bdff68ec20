"""Position choice by key interactions. Items are distinct, so a view shows what was done."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tta4sr import InputError
from tta4sr.core.plugins import load
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference.engine import Engine
from tta4sr.policy.text import Policy
from tta4sr.search.space import Space

ENGINE = Engine(toy.model())
NAMES = ["mask:ratio", "substitute:ratio", "tmask_r:sigma", "tmask_b:sigma"]


def keyed(*flags):
    plain = Sequences.from_lists([range(len(row)) for row in flags])
    return Sequences(plain.values, plain.offsets, {"is_key": np.concatenate(flags).astype(bool)})


def operated(text, flags, beside=(True, False) * 8):
    """[views, n], true where a view differs from the history. `beside` brings padding."""
    policy = Policy.parse(text)
    ((rows, requests),) = ENGINE.batches(keyed(flags, beside), policy, seed=0)
    (part,), batch = policy.parts, requests.for_operators()
    changed = load(part.path)(batch, **dict(part.settings)).items != batch.items
    changed = changed[rows.tolist().index(0)].numpy()
    assert not changed[:, : -len(flags)].any()
    return changed[:, -len(flags) :]


@given(st.sampled_from(NAMES), st.lists(st.booleans(), min_size=1, max_size=12), st.integers(0, 9))
def test_a_set_is_used_up_before_the_other_and_the_count_is_that_of_random(name, flags, tenths):
    text, is_key = f"{name}=0.{tenths}", np.array(flags)
    count = operated(text, flags).sum(1)
    for positions, first in ("key_first", is_key), ("non_key_first", ~is_key):
        changed = operated(f"{text},positions={positions}", flags)
        assert (changed.sum(1) == count).all()
        assert (changed[:, first].sum(1) == np.minimum(count, first.sum())).all()
    assert (operated(f"{text},positions=fixed,proportion=0.35", flags).sum(1) == count).all()


@pytest.mark.parametrize("proportion", [0, 0.05, 0.3, 0.5, 0.85, 1])
@pytest.mark.parametrize(("ratio", "count"), [(0.2, 1), (0.5, 3)])
def test_the_proportion_holds_on_average_even_for_one_position(proportion, ratio, count):
    flags = np.array([True, False] * 3)
    changed = operated(f"mask:ratio={ratio},m=256,positions=fixed,proportion={proportion}", flags)
    from_keys = changed[:, flags].sum(1)
    assert (abs(from_keys - count * proportion) < 1).all()
    assert from_keys.mean() == pytest.approx(count * proportion, abs=0.07)
    assert changed[:, flags].any(0).all() == (proportion > 0)


def test_views_do_not_depend_on_the_batch():
    text, flags = "tmask_r:positions=fixed,proportion=0.4", [True, False, False, True, False]
    assert (operated(text, flags) == operated(text, flags, beside=[True])).all()


def test_flags_follow_their_events():
    histories = keyed([True, False, True], [False, True], [True, True, False, False])
    moved = histories.translate(np.array([7, PAD, 8, 9])).take(np.array([2, 0, 1]))
    assert moved.to_lists() == [[7, 8, 9], [7, 8], [7]]
    assert (moved.column("is_key").padded() == 1).tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("mask:positions=random", "mask:ratio=0.3,m=10"),
        ("tmask_r:positions=key_first,m=3", "tmask_r:sigma=0.5,m=3,positions=key_first"),
        ("tmask_b:positions=fixed", "tmask_b:sigma=0.3,m=10,positions=fixed,proportion=0.5"),
        (
            "substitute:weight=2,proportion=0,positions=fixed",
            "substitute:ratio=0.3,m=10,positions=fixed,proportion=0,weight=2",
        ),
    ],
)
def test_text_shows_positions_only_where_they_matter(text, canonical):
    assert str(Policy.parse(text)) == canonical
    assert Policy.parse(canonical) == Policy.parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mask:proportion=0.2", "needs positions=fixed"),
        ("mask:positions=fixed,proportion=1.5", "from 0 to 1"),
        ("mask:positions=keys", "must be random or key_first"),
        ("crop:positions=key_first", "unknown crop parameter"),
    ],
)
def test_a_mistake_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        Policy.parse(text)


@pytest.mark.parametrize(
    "space",
    [
        {"operators": {"mask": {"positions": ["random", "key_first"]}}},
        {"operators": {"mask": {"proportion": {"from": 0, "to": 1}}}, "method": "optuna"},
        {"blend": ["popularity", "tmask_r:positions=fixed"]},
    ],
)
def test_a_search_space_cannot_need_keys(space):
    with pytest.raises(InputError, match="with --keys"):
        Space.of(space, "space.yaml")


def test_the_engine_refuses_histories_without_keys():
    with pytest.raises(InputError, match="with --keys"):
        ENGINE.top(Sequences.from_lists([[1, 2]]), 3, Policy.parse("mask:positions=key_first"))
