"""A user's operator may draw only from its batch."""

import pickle
import random

import numpy as np
import pytest
import torch

from tests import toy
from tta4sr import PAD, InputError, Recommender, Views, operator

HISTORY = [f"i{n}" for n in range(12)]
CHANCES = {
    "torch": lambda shape: torch.rand(shape),
    "numpy": lambda shape: torch.from_numpy(np.random.random(shape)),
    "python": lambda shape: torch.full(shape, random.random()),
    "unseeded": lambda shape: torch.from_numpy(np.random.default_rng().random(shape)),
    "by_row": lambda shape: torch.rand(shape, generator=torch.manual_seed(0)),
}


@operator
def thinned(batch, source="torch"):
    removed = CHANCES[source](batch.items.shape) < batch.ages / 12
    return Views(batch.items.masked_fill(removed, PAD))


@operator
def weighed(batch):
    return Views(batch.items.expand(-1, 3, -1), torch.rand(len(batch.items), 3))


@operator
def beside_a_thread(batch):
    torch.rand(1), random.random()  # as another thread of the host might, at any moment
    return Views(batch.items.masked_fill(batch.choose(batch.share(0.5), 4), PAD))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    toy.model().save(folder := str(tmp_path_factory.mktemp("random") / "model"), {})
    return folder


def states():
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])


@pytest.mark.parametrize("name", [*(f"thinned:source={source}" for source in CHANCES), "weighed"])
def test_other_random_numbers_are_refused_and_put_back(model, name):
    before = states()
    with pytest.raises(InputError, match=r"different views .* use batch\.choose"):
        Recommender.load(model, f"{__name__}.{name}").recommend([HISTORY])
    assert states() == before


def test_draws_that_do_not_reach_the_views_are_no_reason_to_refuse(model):
    served = Recommender.load(model, f"{__name__}.beside_a_thread")
    assert served.recommend([HISTORY])[0].items == served.recommend([["i1"], HISTORY])[1].items
