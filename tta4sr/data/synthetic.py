"""A seeded, made-up shop log for the demo and the tests. It says nothing about real data."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tta4sr import storage

_ITEMS_PER_AISLE = 25


def write_log(location: str, users: int = 3000, aisles: int = 24, seed: int = 0) -> None:
    """Users buy in a favourite aisle, follow one item with its companion, or buy anywhere."""
    random = np.random.default_rng(seed)
    items = aisles * _ITEMS_PER_AISLE
    appeal = 1 / np.arange(3, _ITEMS_PER_AISLE + 3)
    companions = random.permutation(items)
    favourites = random.integers(aisles, size=users)
    lengths = 5 + random.geometric(0.2, users)
    steps = [np.zeros(users, dtype=np.int64)]
    for step in range(lengths.max()):
        mood = random.random(users)
        aisle = np.where(mood < 0.8, favourites, random.integers(aisles, size=users))
        shelf = random.choice(_ITEMS_PER_AISLE, users, p=appeal / appeal.sum())
        follows = (mood < 0.15) & (step > 0)
        steps.append(np.where(follows, companions[steps[-1]], aisle * _ITEMS_PER_AISLE + shelf))
    user, place = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    days = random.integers(300, size=users)[user] - 3 * (lengths[user] - place)
    table = pa.table(
        {
            "user_id": np.char.add("synthetic-user-", user.astype(str)),
            "item_id": np.char.add("synthetic-item-", np.array(steps[1:])[place, user].astype(str)),
            "timestamp": 1_700_000_000 + days * 86_400,
        }
    )
    with storage.writing(location) as path:
        pyarrow.csv.write_csv(table, path)
