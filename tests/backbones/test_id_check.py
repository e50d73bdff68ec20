"""The fit check's error rates, on a model whose right and wrong forms are known."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from tta4sr import Backbone
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model
from tta4sr.core.sequences import Sequences
from tta4sr.importing.fit_checks import check_ids
from tta4sr.inference.engine import Engine


class LastItem(Backbone):
    """Scores the next item by the last one's row of a matrix."""

    def __init__(self, matrix):
        super().__init__()
        self.matrix = torch.from_numpy(matrix).float()

    def embed(self, items):
        return self.matrix[items]

    def encode(self, embedded):
        return embedded[:, -1]

    def item_table(self):
        return torch.eye(len(self.matrix))


def fit(matrix, rows):
    items = len(matrix)
    catalogue = Catalogue(pa.array(map(str, range(items))), np.ones(items))
    engine = Engine(Model("last", {}, LastItem(matrix), catalogue))
    return check_ids(engine, Sequences.from_lists(rows), np.ones(items, dtype=bool))


@pytest.mark.parametrize(("items", "users"), [(8, 3), (8, 300), (60, 5), (60, 300)])
def test_wrong_ids_do_not_pass_by_luck_nor_right_ones_fail(items, users):
    """Skewed popularity is the hard case: one lucky row decides many transitions."""
    random = np.random.default_rng(0)
    popularity = 1 / np.arange(1, items + 1) ** 2
    matrix = np.tile(popularity, (items, 1))
    chances = popularity / popularity.sum()
    rows = [random.choice(items, 4, replace=False, p=chances) for _ in range(users)]
    assert fit(matrix, rows).verdict != "near chance"
    wrong = [fit(matrix[:, random.permutation(items)], rows).verdict for _ in range(100)]
    assert "fits" not in wrong


def test_enough_data_always_decides():
    random = np.random.default_rng(0)
    matrix = np.roll(np.eye(200), 1, 1) + random.random((200, 200))
    rows = (np.arange(200)[:, None] + np.arange(5)) % 200
    assert (fit(matrix, rows).verdict, fit(matrix, rows).auc) == ("fits", 1)
    for _ in range(20):
        assert fit(matrix, random.permutation(200)[rows]).verdict == "near chance"


def test_echoing_the_history_is_no_evidence():
    random = np.random.default_rng(0)
    rows = [np.repeat(random.permutation(200)[:3], 3) for _ in range(300)]
    assert fit(np.eye(200) + random.random((200, 200)), rows).verdict == "near chance"


def test_constant_scores_do_not_fit():
    rows = (np.arange(200)[:, None] + np.arange(5)) % 200
    assert fit(np.zeros((200, 200)), rows).verdict == "near chance"


@pytest.mark.parametrize("rows", [[[]], [[0], [1]], [[0, 0]], [[0, 1]]])
def test_nothing_to_measure_is_unclear(rows):
    assert fit(np.eye(2), rows).verdict == "unclear"
