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
from tta4sr.backbones.card import Catalogue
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


def swept(
    folder, seed=0, users=1500, public=0.0, secret=0.0, older=0.0, sign=1, split="last", space=SPACE
):
    """`public` and `secret` are the chances that an event is that successor of the latest item, and
    `older` that it is the secret one of any earlier item. The model scores the secret successor
    with `sign`."""
    random = np.random.default_rng(seed)
    publics, secrets = random.permutation(ITEMS), random.permutation(ITEMS)
    items = random.integers(ITEMS, size=(users, LENGTH))
    for step in range(1, LENGTH):
        last, earlier = items[:, step - 1], items[range(users), random.integers(step, size=users)]
        chances = np.cumsum([public, secret, older] if step >= LENGTH - 2 else [public, 0, 0])
        options = [publics[last], secrets[last], secrets[earlier], items[:, step]]
        items[:, step] = np.choose(chances.searchsorted(random.random(users)), options)
    times = (19_000 + 10 * np.arange(LENGTH)) * DAY + random.integers(10 * DAY, size=items.shape)
    log = {"user": np.arange(users).repeat(LENGTH), "item": items.ravel(), "time": times.ravel()}
    folder.mkdir(exist_ok=True)
    pl.DataFrame(log).write_csv(folder / "log.csv")
    dates = {"validation_from": 19_050 * DAY, "test_from": 19_060 * DAY} if split != "last" else {}
    tta4sr.prepare(folder / "log.csv", out=folder / "data", split=split, keep_repeats=True, **dates)

    backbone, ids = LastItem().requires_grad_(False), pa.array(map(str, range(ITEMS)))
    backbone.answers += torch.from_numpy(random.normal(0, 0.3, (ITEMS, ITEMS)))
    backbone.answers[range(ITEMS), secrets] += 5 * sign
    model = Model(f"{__name__}:LastItem", {}, backbone, Catalogue(ids, np.ones(ITEMS, np.int64)))
    model.save(str(folder / "model"), {"until": 19_000 * DAY * 10**9})
    (folder / "space.yaml").write_text(json.dumps(space))
    given = {"dataset": folder / "data", "model": folder / "model", "space": folder / "space.yaml"}
    return tta4sr.sweep(**given, out=folder / "run", keep_seen=True, seeds=1, seed=seed, actors=0)
