"""Small seeded models and histories."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from hypothesis import strategies as st

from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model, build
from tta4sr.core.ids import hash_ids
from tta4sr.core.plugins import load
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.evaluation.indexing import IndexTask
from tta4sr.parts.registry import EVIDENCE
from tta4sr.parts.views.batch import Batch, Views
from tta4sr.policy.text import Policy

ITEMS = 40
EVERY_KIND = tuple(Policy.parse("+".join(EVIDENCE)).sources)
SIZES = {"sasrec": {"inner": 32}, "gru4rec": {"hidden": 24}}


def model(name="sasrec", items=ITEMS, ids=None, **sizes):
    """Weights large enough that every stage moves the scores."""
    torch.manual_seed(0)
    config = {"items": items, "width": 16, "left_padded": True} | SIZES[name] | sizes
    backbone = build(name, config).eval().requires_grad_(False)
    for parameter in backbone.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.2)
    catalogue = Catalogue(pa.array(ids or [f"i{n}" for n in range(items)]), np.arange(items) % 7)
    return Model(name, backbone.config, backbone, catalogue)


def histories(items=ITEMS, most=8):
    """ReferenceLists of histories of length 1 to 200, with repeated items."""
    lengths = st.one_of(st.sampled_from([1, 2, 49, 50, 51, 200]), st.integers(1, 12))

    def draw(sizes, seed):
        random = np.random.default_rng(seed)
        return [random.integers(items * 3 // 4 + 1, size=size).tolist() for size in sizes]

    return st.builds(draw, st.lists(lengths, min_size=1, max_size=most), st.integers(0, 999))


def raw_views(text, lists, seed=0, items=ITEMS):
    """The operator's own output. Each item's nearest is the one 1000 above it."""
    (part,) = Policy.parse(text).parts
    keys = torch.from_numpy(hash_ids(f"i{n}" for n in range(items)))
    padded = torch.from_numpy(Sequences.from_lists(lists).padded())
    batch = Batch.of(padded, keys, seed, lambda given: given + 1000)
    batch = replace(batch, seconds=(batch.ages**2 * 600.0).expand_as(batch.items))
    made = load(part.path)(batch, **dict(part.settings))
    return [made] if isinstance(made, Views) else made


def views(text, lists, seed=0, items=ITEMS):
    """For each history, its views as lists."""
    rows = torch.cat([group.items for group in raw_views(text, lists, seed, items)], 1).tolist()
    stripped = [[[item for item in view if item != PAD] for view in user] for user in rows]
    return [[view for view in user if view] for user in stripped]


def index_dataset(dataset, model, out):
    """Every built-in kind of evidence, from a dataset's training rows."""
    IndexTask(str(model), EVERY_KIND, str(out), str(dataset))()
