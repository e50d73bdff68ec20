"""A verdict must not pass easy targets off as discovery, nor hide what a faster refresh gains."""

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tests.replay.market import DAY, START, TEST
from tta4sr.data.dataset import Dataset

OWN_EVENTS = [  # seconds into the test period, item, kind, and whether it is a reload
    (0, "i1", "view", False),
    (20, "i1", "view", True),
    (320, "i1", "view", True),
    (330, "i1", "like", False),
    (631, "i1", "like", False),
    (640, "i2", "like", False),
    (650, "i1", "like", False),
    (700, "i1", "like", False),  # in a basket
    (700, "i4", "like", False),
    (710, "i1", "like", False),
    (720, "i1", "like", True),
]


def with_own_user(events):
    rows = [("own", "i3", START, "view")]
    rows += [("own", item, TEST + seconds, kind) for seconds, item, kind, _ in OWN_EVENTS]
    events = events.with_columns(event=pl.lit("view"))
    return pl.concat([events, pl.DataFrame(rows, events.schema, orient="row")])


def own_requests(folder):
    """For each, its seconds into the test period and the length of its history."""
    found = Dataset.open(str(folder)).requests("test")
    own = found.take(np.flatnonzero(np.array(found.user_ids) == "own"))
    return dict(zip(own.times // 10**9 - TEST, own.histories.lengths, strict=True))


def test_a_reload_is_no_target_and_stays_in_the_history(moving, tmp_path, capsys):
    log = with_own_user(moving.events)
    every = {seconds: length for length, (seconds, *_) in [*enumerate(OWN_EVENTS, 1)][::-1]}
    expected = {seconds: every[seconds] for seconds, *_, is_reload in OWN_EVENTS if not is_reload}
    assert own_requests(market.prepared(log, tmp_path / "data")) == expected
    assert "Reloads, which are no targets" in capsys.readouterr().out
    assert own_requests(market.prepared(log, tmp_path / "all", keep_reloads=True)) == every
    ours, theirs = (Dataset.open(str(tmp_path / name)) for name in ("data", "all"))
    assert ours.manifest["reloads"] == 3 and ours.fingerprint != theirs.fingerprint


def test_a_return_after_a_rare_item_is_no_reload(moving, tmp_path):
    rows = [
        ("own", item, TEST + n) for n, item in enumerate(["i1", "rare", "i1", "i2", "i3", "i4"])
    ]
    log = pl.concat([moving.events, pl.DataFrame(rows, moving.events.schema, orient="row")])
    manifest = tta4sr.prepare(log, split="last", keep_repeats=True, out=tmp_path / "data")
    assert manifest["dropped"]["rare_item"] and not manifest["reloads"]


def test_a_counter_has_no_reloads(moving, tmp_path):
    log = moving.events.sort("timestamp").with_columns(timestamp=pl.int_range(1, pl.len() + 1))
    assert tta4sr.prepare(log, out=tmp_path / "data")["reloads"] == 0


def test_repeats_and_first_times_are_reported_apart(moving, swept):
    repeats, chosen = swept.metrics["breakdown"]["repeats"], swept.metrics["chosen"]
    firsts = moving.events.group_by("user_id", "item_id").agg(first=pl.min("timestamp") * 10**9)
    ranks = market.ranks(swept.run).filter(policy=chosen).join(firsts, ["user_id", "item_id"])
    own = repeats["policies"][chosen]
    for name, is_repeat in ("repeats", True), ("first_times", False):
        some = ranks.filter((pl.col("first") < pl.col("time")) == is_repeat)
        assert repeats[name] == len(some)
        assert own[f"{name}_found"] == pytest.approx((some["rank"] <= 10).mean())
    assert 0.1 < own["seen_slots"] < 1
    assert "discover items, sweep with `--no-keep-seen`" in " ".join(swept.metrics["verdict"])


def sweep(log, folder):
    dataset = market.prepared(log, folder / "data")
    (folder / "space.yaml").write_text("blend: ['recent:half_life=6h']")
    given = {"model": market.trained(dataset, folder / "model"), "space": folder / "space.yaml"}
    return tta4sr.sweep(dataset=dataset, **given, seeds=1, out=folder / "run", actors=0)


def news(step):
    """Half of the events read the story of the moment, and a new one comes every third morning."""
    random = np.random.default_rng(0)
    times = START + random.integers(62 * DAY, size=4000)
    items = [
        f"story{(time - DAY // 4) // (3 * DAY)}"
        if random.random() < 0.5
        else f"i{int(random.exponential(9))}"
        for time in times
    ]
    users = [f"u{user}" for user in random.integers(500, size=len(times))]
    return pl.DataFrame({"user_id": users, "item_id": items, "timestamp": times // step * step})


def test_the_verdict_says_what_a_faster_refresh_gains(tmp_path):
    metrics = sweep(news(1), tmp_path)
    hourly, daily, *_ = metrics["by_refresh"]
    assert (hourly["refresh_every"], daily["refresh_every"]) == ("1h", "1d")
    (said,) = (text for text in metrics["verdict"] if text.startswith("Refreshing every 1h"))
    assert f"raises N@10 to {hourly['ndcg_at_10']:.4f}" in said and "--refresh-every 1h" in said
    assert hourly["ndcg_at_10"] > 1.1 * daily["ndcg_at_10"]


def test_a_log_of_dates_is_not_refreshed_faster_than_daily(tmp_path):
    metrics = sweep(news(DAY), tmp_path)
    assert metrics["by_refresh"][0]["refresh_every"] == "1d"
    assert not any("Refreshing" in text for text in metrics["verdict"])
