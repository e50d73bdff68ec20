"""A made-up shop whose items follow each other round a ring, so that a model learns it at once."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tta4sr

ITEMS = 40


def walks(users, length, seed=0):
    """[users, length] item numbers from 0."""
    random = np.random.default_rng(seed)
    starts = np.arange(users)[:, None]
    return (starts + random.integers(1, 3, (users, length)).cumsum(1)) % ITEMS


def dataset_of(histories, out):
    log = out.parent / f"{out.name}.txt"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("".join(f"u{n} {' '.join(map(str, row))}\n" for n, row in enumerate(histories)))
    tta4sr.prepare(log, out=out, min_count=1, format="sequences")
    return out


def learn(module):
    """Train a module that takes [batch, length] items from 1 and scores items from 0."""
    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for step in range(40):
        rows = torch.from_numpy(walks(2 * ITEMS, 2 + step % 6, step)) + 1
        optimizer.zero_grad()
        F.cross_entropy(module(rows[:, :-1]), rows[:, -1]).backward()
        optimizer.step()
    return module.eval().requires_grad_(False)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
