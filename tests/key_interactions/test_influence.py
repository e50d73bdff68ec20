"""The batched selector against one forward pass and one row of scores per removal."""

import numpy as np
import pytest
import torch

from tests import toy
from tests.key_interactions.conftest import read_labels
from tta4sr import keys
from tta4sr.core.sequences import Sequences
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.paper.key_interactions.influence import Influence


def plain_influence(backbone, history):
    def scores(items):
        embedded = backbone.embed(torch.tensor([items[-backbone.window :]]))
        return backbone.encode(embedded)[0] @ backbone.item_table().T

    whole = scores(history)
    changes = [scores(history[:n] + history[n + 1 :]) - whole for n in range(len(history))]
    return np.array([change.var(correction=0) for change in changes])


@pytest.mark.parametrize("name", toy.SIZES)
def test_influence_is_the_variance_of_the_change_in_scores(name):
    model, random = toy.model(name), np.random.default_rng(0)
    lists = [random.integers(toy.ITEMS, size=n).tolist() for n in (5, 2, 53, 5, 5, 9)]
    influence = Influence(Engine(model, Budget(events=200, tile_items=16)))
    plain = np.concatenate([plain_influence(model.backbone, history) for history in lists])
    assert influence.of(Sequences.from_lists(lists)) == pytest.approx(plain, rel=0.01, abs=1e-8)


def test_half_are_key_and_events_before_the_window_come_last():
    histories = Sequences.from_lists([[3], [], list(range(40)) * 3])
    is_key = Influence(Engine(toy.model())).is_key(histories)
    assert is_key.tolist() == [False] + [False] * 60 + [True] * 60


def test_the_command_skips_unknown_items_and_keeps_the_datasets_positions(titled, tmp_path):
    manifest = keys(dataset=titled.dataset, model=titled.model, out=tmp_path / "keys", actors=0)
    assert manifest["counts"] == {"asked": 40, "usable": 40, "unusable": {}}
    labels, backbone = read_labels(tmp_path / "keys"), toy.model(items=60).backbone
    for user, history in list(titled.histories.items())[1:15]:
        places = [place for place, item in enumerate(history) if item < 60]
        order = np.argsort(-plain_influence(backbone, [history[place] for place in places]))
        assert labels[user] == sorted(places[n] for n in order[: len(places) // 2])
