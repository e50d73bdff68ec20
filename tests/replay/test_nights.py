"""With default flags, each night serves what the replay judged, however the log tells time."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tta4sr import Recommender
from tta4sr.core.durations import DAY, HOUR, SECOND, duration_of
from tta4sr.data.dataset import Dataset

ITEMS = 40
SPACE = {"replay_blend": ["recent:half_life=1*pace"]}
# Its short half-lives make the ranks depend on the exact moment of the evidence.
SENSITIVE = "none+recent:half_life={0},weight=3+novelty:half_life={0},weight=9+recent_cooccurrence"


def to_the_second(zone):
    return lambda time: time.astimezone(ZoneInfo(zone)).isoformat(timespec="seconds")


def local_date(zone):
    def spell(time):
        local = time.astimezone(ZoneInfo(zone))
        return local.replace(hour=0, minute=0, second=0, microsecond=0).isoformat()

    return spell


def monday(time):
    year, week, _ = time.isocalendar()
    return datetime.fromisocalendar(year, week, 1).date().isoformat()


# Name -> the log's days, how it spells a time, its largest basket, and the pace that it must get.
LOGS = {
    "dates": (90, lambda time: time.date().isoformat(), 1, "1d"),
    "dates of a short log": (40, lambda time: time.date().isoformat(), 1, "1d"),
    "weeks": (400, monday, 1, "7d"),
    "seconds": (90, to_the_second("UTC"), 1, "1d"),
    "baskets in another zone": (90, to_the_second("Asia/Kolkata"), 4, "1d"),
    "local dates over summer time": (90, local_date("Europe/Berlin"), 2, "1d"),
    "seconds of a short log": (4, to_the_second("America/New_York"), 1, "1h"),
    "hours": (4, lambda time: f"{time:%Y-%m-%d %H}:00", 2, "1h"),
}
END = datetime(2024, 4, 4, tzinfo=UTC).timestamp()  # four days after Berlin's clocks changed


def generated(seed, days, spell, basket):
    """Items come and go. `time` is in nanoseconds, as tta4sr should read `timestamp`."""
    random = np.random.default_rng(seed)
    peaks, rows = random.uniform(0, 1.1, ITEMS), []
    for share in random.random(1500):
        appeal = 0.02 + np.exp(-(((share - peaks) / 0.1) ** 2))
        items = random.choice(ITEMS, random.integers(1, basket + 1), False, appeal / appeal.sum())
        text = spell(datetime.fromtimestamp(int(END - (1 - share) * days * 86_400), UTC))
        read = datetime.fromisoformat(text)
        time = int(read.replace(tzinfo=read.tzinfo or UTC).timestamp()) * SECOND
        user = f"u{random.integers(150)}"
        rows += [(user, f"i{item}", text, time) for item in items]
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "time"], orient="row")


def histories_by_user(dataset):
    data = Dataset.open(str(dataset))
    return {
        row["user_id"]: [
            (data.item_ids[n], t) for n, t in zip(row["items"], row["times"], strict=True)
        ]
        for row in data.read(["user_id", "items", "times"]).to_pylist()
    }


def export(log, before, file):
    log.filter(pl.col("time") < before).drop("time").write_csv(file)
    return file


def judged(log, folder, space):
    """Prepare, train and sweep. Gives the model, the sweep's folder and its metrics."""
    (folder / "space.yaml").write_text(json.dumps(space))
    tta4sr.prepare(export(log, 2**62, folder / "log.csv"), out=folder / "data")
    model, run = market.trained(folder / "data", folder / "model"), folder / "sweep"
    given = {"dataset": folder / "data", "model": model, "space": folder / "space.yaml"}
    return model, run, tta4sr.sweep(**given, seeds=1, out=run, actors=0)


def nights(run, targets):
    """Each refresh moment, with the targets that follow it."""
    replay = json.loads((run / "policy.json").read_text())["replay"]
    since = (pl.col("time") - replay["first_refresh"]) % duration_of(replay["refresh_every"])
    return sorted(
        targets.with_columns(night=pl.col("time") - since).group_by("night"), key=lambda g: g[0]
    )


@pytest.mark.parametrize(("seed", "name"), list(enumerate(LOGS)), ids=LOGS)
def test_the_next_periods_targets_get_their_replayed_ranks(seed, name, tmp_path):
    *shape, pace = LOGS[name]
    log = generated(seed, *shape)
    model, run, metrics = judged(log, tmp_path, SPACE)
    assert metrics["replay"]["refresh_every"] == pace
    policy = json.loads((run / "policy.json").read_text()) | {"policy": SENSITIVE.format(pace)}
    (run / "policy.json").write_text(json.dumps(policy))
    tta4sr.evaluate(
        dataset=tmp_path / "data", model=model, policy=run, out=tmp_path / "run", actors=0
    )

    events, checked = histories_by_user(tmp_path / "data"), 0
    for (night,), targets in nights(run, market.ranks(tmp_path / "run")):
        today, file = tmp_path / "today", export(log, night, tmp_path / "export.csv")
        tta4sr.refresh(model=model, policy=run, input=file, out=today)
        recommender = Recommender.load(model, today)
        for user, item, time, rank in targets["user_id", "item_id", "time", "rank"].rows():
            (found,) = recommender.recommend([[i for i, at in events[user] if at < time]], ITEMS)
            scores = dict(zip(found.items, found.scores, strict=True))
            served = item in scores and sum(score >= scores[item] for score in found.scores)
            assert served == (rank if rank <= ITEMS else False)
            checked += 1
    assert checked > 100


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
def test_summer_time_does_not_change_how_old_yesterday_is(zone, tmp_path):
    log = generated(0, 200, local_date(zone), 1)
    model, run, _ = judged(log, tmp_path, SPACE)
    dates = log["time"].unique().sort()
    assert len({date % DAY for date in dates[-35:]}) == 2
    for date in dates[-35::4]:
        given = {"input": export(log, date + 1, tmp_path / "export.csv"), "out": tmp_path / "today"}
        tta4sr.refresh(model=model, policy=run / "finalists" / "bestsellers", **given)
        moment = json.loads((tmp_path / "today" / "policy.json").read_text())["evidence_until"]
        assert 22 * HOUR <= moment - date <= 24 * HOUR


def test_an_export_from_another_hour_gets_evidence_for_that_hour(tmp_path):
    log = generated(0, 20, to_the_second("UTC"), 1)
    tta4sr.prepare(export(log, 2**62, tmp_path / "log.csv"), out=tmp_path / "data")
    given = {
        "dataset": tmp_path / "data",
        "model": market.trained(tmp_path / "data", tmp_path / "m"),
    }
    run = tmp_path / "sweep"
    tta4sr.sweep(**given, space="quick", refresh_every="2d", seeds=1, out=run, actors=0)
    cut = json.loads((run / "policy.json").read_text())["replay"]["first_refresh"] + 56 * HOUR
    file, policy = export(log, cut, tmp_path / "export.csv"), run / "finalists" / "bestsellers"
    tta4sr.refresh(model=given["model"], policy=policy, input=file, out=tmp_path / "today")
    moment = json.loads((tmp_path / "today" / "policy.json").read_text())["evidence_until"]
    assert moment == log.filter(pl.col("time") < cut)["time"].max() + SECOND


def sessions(seed=0):
    """A visit walks along neighbouring items, and the next visit begins at a popular one. So the
    last item tells much within a visit, and misleads on the next day."""
    random, rows = np.random.default_rng(seed), []
    popular = 1 / np.arange(1, 101) ** 1.2
    for _ in range(900):
        user, time = f"u{random.integers(120)}", int(END - random.integers(80 * 86_400))
        first = random.choice(100, p=popular / popular.sum()) * 37 % 100
        rows += [
            (user, f"i{(first + n) % 100}", time + 60 * n) for n in range(random.integers(2, 6))
        ]
    log = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    return log.with_columns(time=pl.col("timestamp") * SECOND)


def test_nightly_files_get_their_own_policy_and_score_as_their_row_says(tmp_path):
    log, kinds = sessions(), ["recent:half_life=7*pace", "recent_transitions:decay=4"]
    model, run, metrics = judged(log, tmp_path, {"replay_blend": kinds})
    rows = {role: row for row in metrics["policies"] for role in row["roles"]}
    nightly, live = rows["nightly lists"], rows["chosen"]
    assert nightly["runs_policy"] != live["policy"]
    assert nightly["ndcg_at_10"] < live["ndcg_at_10"] / 1.5
    assert f"{nightly['ndcg_at_10']:.4f}" in metrics["summary"]["nightly"]

    def served_ndcg(policy):
        gains = []
        for (night,), targets in nights(run, market.ranks(run).filter(policy="nightly lists")):
            file, top = export(log, night, tmp_path / "export.csv"), tmp_path / f"{night}.parquet"
            tta4sr.recommend(model=model, policy=policy, input=file, out=top, actors=0)
            found = targets.drop("rank").join(pl.read_parquet(top), ["user_id", "item_id"], "left")
            gains += (1 / (found["rank"] + 1).log(2)).fill_null(0).to_list()
        return np.mean(gains)

    assert served_ndcg(run) == pytest.approx(nightly["ndcg_at_10"], abs=1e-3)
    assert served_ndcg(run / live["stored"]) < nightly["ndcg_at_10"]
