"""An engine whose candidates go beyond the model's items."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import toy
from tests.evidence.test_kinds import index_of
from tests.inference.test_against_plain import TINY, all_scores
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Protocol
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.policy.text import Policy

MODEL, NEW, NEWER = toy.model(), toy.ITEMS, toy.ITEMS + 1
CANDIDATES = Candidates.under(
    Protocol(is_replay=True), MODEL.catalogue, pa.array(["i7", "new", "i2", "newer"])
)
INDEX = index_of([[NEW, NEWER], [1, NEW], [1, 2, 3]], CANDIDATES.ids)


@pytest.fixture(params=[Budget(), TINY])
def engine(request):
    return Engine(MODEL, request.param, INDEX, CANDIDATES)


def test_the_models_items_keep_their_numbers():
    assert CANDIDATES.numbers(pa.array(["i7", "new", "newer"])).tolist() == [7, NEW, NEWER]


@pytest.mark.parametrize("views", ["none", "cmrsi", "tmask_r:average=probabilities"])
def test_the_model_skips_a_new_item_and_evidence_counts_it(engine, views):
    lists = [[1, NEW, 2, 3], [5, 6, 7, 8, 9, NEWER], [4]]
    known = [[item for item in history if item < NEW] for history in lists]
    by_model = all_scores(engine, lists, f"{views}+transitions") - all_scores(
        engine, lists, "transitions"
    )
    torch.testing.assert_close(by_model[:, :NEW], all_scores(Engine(MODEL), known, views))
    assert all_scores(engine, lists, "transitions")[0, NEWER] > 0


def test_a_new_item_gets_the_models_mean_score(engine):
    scores = all_scores(engine, [[1, 2]], "none+popularity:weight=0")[0]
    torch.testing.assert_close(scores[NEW:], scores[:NEW].mean().expand(2))


def test_a_history_of_new_items_is_served_by_the_evidence_alone(engine):
    torch.testing.assert_close(
        all_scores(engine, [[NEW], [1]], "tnoise+transitions")[0],
        all_scores(engine, [[NEW]], "transitions")[0],
    )


def test_views_alone_offer_only_the_models_items(engine):
    histories, targets = Sequences.from_lists([[1, NEW], [NEW], [1]]), np.array([NEWER, 6, 2])
    ranks = engine.ranks(histories, targets)
    plain = Engine(MODEL).ranks(Sequences.from_lists([[], [1]]), targets[1:])
    assert ranks.tolist() == [CANDIDATES.miss, *plain]
    assert engine.ranks(histories, targets, Policy.parse("transitions"))[0] == 1
