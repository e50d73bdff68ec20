"""Seeded histories, models and evidence of any size, made with only torch, NumPy and PyArrow."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model, build
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.evidence.pair_votes import Cooccurrence, Transitions
from tta4sr.parts.evidence.spectral import FACTORS
from tta4sr.policy.text import Policy

EVIDENCE = Policy.parse("popularity+trend+cooccurrence+transitions+spectral")
_MEAN_LENGTH, _SHORTEST = 7.9, 4  # of Beauty's test histories


def cases(users: int, items: int) -> Requests:
    """Histories with long tails in both lengths and popularity, each with one target."""
    random = np.random.default_rng(0)
    activity, further = random.lognormal(0, 1.2, users), round((_MEAN_LENGTH - _SHORTEST) * users)
    lengths = _SHORTEST + random.multinomial(further, activity / activity.sum())
    histories = Sequences.from_lengths(_popular_items(random, items, lengths.sum()), lengths)
    return Requests(
        _ids("u", users),
        histories,
        Sequences.of_one(_popular_items(random, items, users)),
        np.zeros(users, np.int64),
    )


def catalogue(items: int) -> Catalogue:
    return Catalogue(_ids("i", items), np.arange(items))


def model(name: str, items: int, **sizes: Any) -> Model:
    """Untrained, which costs what trained weights do. GRU4Rec is padded as the authors' is."""
    torch.manual_seed(0)
    padding = {"left_padded": True} if name == "gru4rec" else {}
    backbone = build(name, {"items": items} | padding | sizes).eval().requires_grad_(False)
    return Model(name, backbone.config, backbone, catalogue(items))


def index(histories: Sequences, items: int) -> Index:
    """The tables of EVIDENCE. Those that take Numba to build are random, and of full width."""
    random = np.random.default_rng(0)
    events = Events(histories.owners, histories.values, None, _ids("i", items).to_pylist())
    counted = Index.build(events, Policy.parse("popularity+trend").sources)
    factors = random.standard_normal((items, FACTORS), np.float32)
    tables = {"spectral": {"factors": factors / np.linalg.norm(factors, axis=1, keepdims=True)}}
    for name, kind in ("cooccurrence", Cooccurrence), ("transitions", Transitions):
        width = kind.most_neighbours
        tables[name] = {
            "neighbours": _popular_items(random, items, (items, width)).astype(np.int32),
            "strengths": random.random((items, width), np.float32),
        }
    return Index(counted.item_ids, counted.tables | tables)


def _popular_items(random: np.random.Generator, items: int, size: Any) -> np.ndarray:
    appeal = 1 / (np.arange(items) + items / 100)
    return random.choice(items, size, p=appeal / appeal.sum())


def _ids(prefix: str, count: int) -> pa.Array:
    return pa.array([f"{prefix}{number}" for number in range(count)])
