"""Logs and models in which it is known what helps.

Each item has a public successor, which the log may show, and a secret one, which only the held-out
events follow. So evidence can learn the first and never the second, and a model can know either.
"""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torch import nn

import tta4sr
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model

ITEMS, LENGTH, DAY = 200, 7, 86_400
SPACE = {"operators": {"singles": {"decay": [0, 4]}}, "blend": ["singles", "transitions"]}


class LastItem(tta4sr.Backbone):
    """Reads only the latest item, whose row of `answers` is its scores."""

    def __init__(self):
        super().__init__()
        self.answers = nn.Parameter(torch.zeros(ITEMS, ITEMS))
        self.register_buffer("table", torch.eye(ITEMS))

    def embed(self, items):
        return self.answers[items]

    def encode(self, embedded):
        return embedded[:, -1]

    def item_table(self):
        return self.table


def swept(folder, seed=0, space=SPACE, keep_seen=True, **plant):
    given = prepared(folder, seed, **plant)
    (folder / "space.yaml").write_text(json.dumps(space))
    given |= {"space": folder / "space.yaml", "out": folder / "run", "keep_seen": keep_seen}
    return tta4sr.sweep(**given, seeds=1, seed=seed, actors=0)


def prepared(folder, seed, users=1500, sign=1, split="last", in_test=None, **chances):
    """The chances are those of `_next_items`, and `in_test` replaces them for each last event. The
    model scores the secret successor with `sign`."""
    random = np.random.default_rng(seed)
    publics, secrets = random.permutation(ITEMS), random.permutation(ITEMS)
    items = random.integers(ITEMS, size=(users, LENGTH))
    for step in range(1, LENGTH):
        own = chances if step >= LENGTH - 2 else {"public": chances.get("public", 0)}
        own = in_test if in_test and step == LENGTH - 1 else own
        items[:, step] = _next_items(random, items[:, : step + 1], publics, secrets, **own)
    times = (19_000 + 10 * np.arange(LENGTH)) * DAY + random.integers(10 * DAY, size=items.shape)
    log = {"user": np.arange(users).repeat(LENGTH), "item": items.ravel(), "time": times.ravel()}
    folder.mkdir(exist_ok=True)
    pl.DataFrame(log).write_csv(folder / "log.csv")
    dates = {"validation_from": 19_050 * DAY, "test_from": 19_060 * DAY} if split != "last" else {}
    options = {"split": split, "keep_repeats": True, "min_count": 1 if dates else 5}
    tta4sr.prepare(folder / "log.csv", out=folder / "data", **options, **dates)

    backbone, ids = LastItem().requires_grad_(False), pa.array(map(str, range(ITEMS)))
    backbone.answers += torch.from_numpy(random.normal(0, 0.3, (ITEMS, ITEMS)))
    backbone.answers[range(ITEMS), secrets] += 5 * sign
    model = Model(f"{__name__}:LastItem", {}, backbone, Catalogue(ids, np.ones(ITEMS, np.int64)))
    model.save(str(folder / "model"), {"until": 19_000 * DAY * 10**9})
    return {"dataset": folder / "data", "model": folder / "model"}


def _next_items(random, items, publics, secrets, public=0, secret=0, older=0, again=0):
    """`public` and `secret` are the chances that an event is that successor of the latest item,
    `older` that it is the secret one of any earlier item, and `again` that it is that item."""
    users, step = len(items), items.shape[1] - 1
    last, earlier = items[:, step - 1], items[range(users), random.integers(step, size=users)]
    options = [publics[last], secrets[last], secrets[earlier], earlier, items[:, step]]
    chances = np.cumsum([public, secret, older, again])
    return np.choose(chances.searchsorted(random.random(users)), options)
