"""A made-up shop's log, in which users view items, buy some of those, and remove others."""

import numpy as np
import polars as pl

import tta4sr
from tests.replay.market import DATES, DAY, START
from tta4sr.data.dataset import Dataset

KIND, ITEMS = pl.col("event_type"), 40
COLUMNS = ["user_id", "item_id", "timestamp", "event_type"]


def events(users=200):
    """Only items with an even number are ever bought, and every tenth user buys nothing."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        for day in random.choice(62, random.integers(3, 9), replace=False):
            time = START + int(day) * DAY + user
            for item in random.choice(ITEMS, 3, replace=False):
                rows.append((f"u{user}", f"i{item}", time := time + 60, "view"))
                if item % 2 == 0 and user % 10 and random.random() < 0.6:
                    time += random.choice([0, 30])
                    rows.append((f"u{user}", f"i{item}", int(time), "purchase"))
                elif random.random() < 0.1:
                    rows.append((f"u{user}", f"i{item}", time + 1, "remove_from_cart"))
    return pl.DataFrame(rows, COLUMNS, orient="row")


def prepared(log, out, split="replay", **options):
    dates = {} if split == "last" else DATES
    tta4sr.prepare(log, out=out, split=split, **{"target_kind": "purchase"} | dates | options)
    return Dataset.open(str(out))


def items(numbers, text="Item"):
    return pl.DataFrame(
        {
            "item_id": [f"i{n}" for n in numbers],
            "title": [f"{text} {n}" for n in numbers],
            "description": [f"All about {n}" for n in numbers],
            "categories": ["all|odd" if n % 2 else "all" for n in numbers],
        }
    )
