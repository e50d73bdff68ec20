"""Rows with a wrong clock, incomplete rows, and logs that hold no sequence."""

import numpy as np
import pytest

from tests.data.helpers import NOON, SECOND, as_csv, histories, prepared, write
from tta4sr import InputError, prepare
from tta4sr.ingest.events import read_events
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.stray_times import real_period

DAY = 86_400
YEAR_2099 = 4_070_908_800


def shop(days=40, a_day=60, users=300, end=NOON):
    random, rows = np.random.default_rng(0), days * a_day
    times = end - random.integers(0, days * DAY, rows)
    return list(
        zip(random.integers(0, users, rows), random.integers(0, 50, rows), times, strict=True)
    )


def after(*days, user=None):
    """A row on each of these days past the shop's end, each by its own user unless one is given."""
    return [(n if user is None else user, n % 50, NOON + int(d * DAY)) for n, d in enumerate(days)]


def dated(rows, step):
    return [
        (user, item, NOON - (NOON - time) // DAY // step * step * DAY) for user, item, time in rows
    ]


def dropped(folder, rows, **options):
    return read_events(str(write(folder, as_csv(rows))), LogOptions(**options)).dropped


BUSY, QUIET = shop(), shop(a_day=8, users=40)
STRAYS = {
    "2099": (BUSY, [(1, 1, YEAR_2099)]),
    "a year": (BUSY, after(365)),
    "a month": (BUSY, after(30)),
    "three days": (BUSY, after(3)),
    "three days and only dates": (dated(BUSY, 1), after(3)),
    "a month on a quiet log": (QUIET, after(30)),
    "a month on weekly dates": (dated(BUSY, 7), after(28)),
    "a new user": (BUSY, after(30, user="new")),
    "one clock's basket": (BUSY, after(*[30] * 40, user=7)),
    "one clock every day": (BUSY, after(*range(1, 31), user=7)),
    "several clocks": (BUSY, after(4, 9, 30, 31, 200, 365, 366, 9000)),
    "several clocks a year ahead": (BUSY, after(*[365] * 6)),
    "a date that stands for never": (BUSY, [(user, 1, YEAR_2099) for user in range(100)]),
    "after a real pause": (BUSY + after(*[30] * 5), after(45)),
    "a clock that was reset": (BUSY, [(user, 1, 946_684_800) for user in range(5)]),
    "a year back and a year ahead": (BUSY, after(-365, 365)),
}
HEALTHY = {
    "a normal day after a month": BUSY + shop(days=1, end=NOON + 31 * DAY),
    "a small day after a month": BUSY + after(30.1, 30.3, 30.4),
    "a season after a year": BUSY + shop(days=2, end=NOON + 365 * DAY),
    "a quiet weekend": BUSY + after(2.4),
    "a sparse tail": BUSY + after(1, 2, 4, 6, 9, 13, 19, 28),
    "a trickle": BUSY + after(*range(3, 60, 3)),
    "one regular in a quiet log": QUIET + after(*range(1, 20), user=7),
    "weekly dates": dated(shop(days=70), 7) + after(7),
    "monthly dates": dated(shop(days=300, a_day=5), 30) + after(31),
    "a slow log": shop(days=300, a_day=1) + after(12),
    "a slow start": BUSY + after(-150, -90),
    "a tiny log": after(0, 1, 2, 3, 900),
    "counters": [(user, item, item * 1000) for user, item, _ in BUSY] + [(1, 1, 10**7)],
}


@pytest.mark.parametrize(("rows", "strays"), STRAYS.values(), ids=STRAYS)
def test_stray_times_are_left_out(tmp_path, caplog, rows, strays):
    assert dropped(tmp_path, rows + strays) == {"stray_time": len(strays)}
    assert "the rest of the log" in caplog.text
    found = histories(tmp_path / "log.csv")
    assert found == histories(write(tmp_path, as_csv(rows), "clean.csv"))


@pytest.mark.parametrize("rows", HEALTHY.values(), ids=HEALTHY)
def test_a_log_that_goes_on_is_used_to_its_end(tmp_path, rows):
    assert dropped(tmp_path, rows) == {}


def test_dates_in_flags_replace_the_rule(tmp_path):
    rows = BUSY + after(-365, 30, 365)
    assert dropped(tmp_path, rows, since=0, until=(NOON + 31 * DAY) * SECOND) == {
        "outside_dates": 1
    }
    assert dropped(tmp_path, rows, until=YEAR_2099 * SECOND) == {"stray_time": 1}


def test_a_stray_time_moves_no_period_or_cutoff(tmp_path, capsys):
    clean = prepare(write(tmp_path, as_csv(BUSY)), out=tmp_path / "clean")
    made = prepare(write(tmp_path, as_csv(BUSY + after(-365, 365))), out=tmp_path / "data")
    assert all(made[key] == clean[key] for key in ("fingerprint", "period", "cutoffs"))
    assert made["dropped"]["stray_time"] == 2 and "stray time" in capsys.readouterr().out


def test_a_very_busy_log_may_have_wrong_clocks_on_every_day():
    random = np.random.default_rng(0)
    real, wrong = random.integers(-3 * DAY, 0, 300_000), random.integers(DAY, 100 * DAY, 150)
    times = (NOON + np.concatenate([real, wrong])) * SECOND
    _, end = real_period(np.arange(len(times)), times)
    assert (NOON + real.max()) * SECOND <= end < (NOON + 3 * DAY) * SECOND


@pytest.mark.parametrize("name", ["movietweetings", "online-retail"])
def test_no_night_of_a_real_log_loses_a_row(mirror, name):
    events = read_events(str(mirror / "logs" / f"{name}.csv.gz"), LogOptions())
    assert not events.dropped
    users, times = (events.table.sort("time")[role].to_numpy() for role in ("user", "time"))
    for rows in np.flatnonzero(np.diff(times // (DAY * SECOND))) + 1:
        start, end = real_period(users[:rows], times[:rows])
        assert start <= times[0] and times[rows - 1] <= end


@pytest.mark.parametrize("role", ["user", "item", "time"])
def test_many_incomplete_rows_are_refused_unless_they_are_meant(tmp_path, role):
    blank = tuple({"user": 1, "item": 1, "time": NOON, role: ""}.values())
    assert dropped(tmp_path, BUSY + [blank] * 100) == {f"no_{role}": 100}
    assert dropped(tmp_path, after(0, 1) + [blank] * 3) == {f"no_{role}": 3}
    with pytest.raises(InputError, match=f"20.0% .*600 no {role}.* --max-incomplete 0.3 if"):
        dropped(tmp_path, BUSY + [blank] * 600)
    assert dropped(tmp_path, BUSY + [blank] * 600, max_incomplete=0.3) == {f"no_{role}": 600}


@pytest.mark.parametrize("min_count", [1, 5])
@pytest.mark.parametrize("split", ["last", "time", "replay"])
def test_one_event_per_user_is_named(tmp_path, split, min_count):
    log = write(tmp_path, as_csv((n, *row[1:]) for n, row in enumerate(BUSY)))
    with pytest.raises(InputError, match=r"every user has only one event.*--user"):
        prepared(log, tmp_path, split=split, min_count=min_count)


@pytest.mark.parametrize("split", ["time", "replay"])
@pytest.mark.parametrize(("step", "whose"), [(0, "the log's"), (60, "each user's")])
def test_events_all_at_one_time_are_named(tmp_path, split, step, whose):
    log = write(tmp_path, as_csv((user, item, NOON + step * user) for user, item, _ in BUSY))
    with pytest.raises(InputError, match=f"all of {whose} events have the same time"):
        prepared(log, tmp_path, split=split)
    assert prepared(log, tmp_path, split="last", ties="file").manifest["cases"]["test"]
