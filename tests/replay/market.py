"""A made-up log that moves: items launch and fade, and users buy baskets and buy again."""

import numpy as np
import polars as pl

import tta4sr

START, DAY = 1_700_006_400, 86_400  # in seconds; a midnight
VALIDATION, TEST, END = (START + days * DAY for days in (40, 52, 62))
DATES = {"validation_from": "2023-12-25", "test_from": "2024-01-06"}
ITEMS = 90


def events(seed=0, users=260):
    random = np.random.default_rng(seed)
    launches, rows = random.uniform(-30, 60, ITEMS), []
    for user in range(users):
        bought = []
        for day in np.sort(random.uniform(0, 62, random.integers(1, 12))):
            age = day - launches
            appeal = (
                (age > 0) * (0.1 + 0.5 ** (age / 5)) * (1 + 9 * (np.arange(ITEMS) % 3 == user % 3))
            )
            basket = random.choice(ITEMS, random.choice([1, 1, 2, 4]), p=appeal / appeal.sum())
            if bought and random.random() < 0.4:
                basket[0] = random.choice(bought)
            bought += basket.tolist()
            time = START + int(day * 4) * DAY // 4  # so some events fall right on a refresh
            rows += [(f"u{user}", f"i{item}", time) for item in basket]
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")


def item_table(log):
    """An item's aisle is the taste of the users who buy it."""
    number = pl.col("item_id").cast(str).str.extract(r"(\d*)$").cast(int, strict=False).fill_null(0)
    return log.select(pl.col("item_id").unique()).with_columns(
        title=pl.format("brand{} size{}", number % 7, number % 5),
        categories=pl.format("aisle {}", number % 3),
    )


def prepared(log, folder, **options):
    """The dataset's path. The log is saved beside it."""
    log.write_csv(f"{folder}.csv")
    options = DATES | {"titles": item_table(log)} | options
    tta4sr.prepare(f"{folder}.csv", split="replay", out=folder, **options)
    return folder


def trained(dataset, out, **options):
    tta4sr.train(dataset=dataset, out=out, width=16, depth=1, epochs=2, workers=0, **options)
    return out


def ranks(run):
    order = "policy", "seed", "time", "user_id", "item_id"
    return pl.read_parquet(run / "ranks" / "*.parquet").sort(order)
