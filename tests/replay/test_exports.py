"""A nightly job that is left alone: healthy exports pass, and broken ones replace nothing."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tests.replay.market import DAY, END
from tta4sr import InputError, Recommender

TIME, ITEM = pl.col("timestamp"), pl.col("item_id")


def more_days(log, *days, rows=25):
    """The log, and on each of these days after its end some events like its latest."""
    latest = log.filter(TIME >= END - 10 * DAY)
    return pl.concat(
        [log]
        + [latest.sample(rows, seed=day).with_columns(TIME % DAY + END + day * DAY) for day in days]
    )


def window(log, days):
    return log.filter(TIME.max() - days * DAY < TIME)


def renumbered(log):
    ids = log["item_id"].unique().sort()
    return log.with_columns(pl.col("item_id").replace(ids, ids.shuffle(0)))


@pytest.fixture
def job(moving, swept, tmp_path):
    """The commands that the sweep prints, after one good night."""
    today, top = tmp_path / "today", tmp_path / "top.parquet"

    def refresh(log, policy=swept.run, **flags):
        tta4sr.refresh(model=moving.model, policy=policy, input=log, out=today, **flags)

    def recommend(log, policy=today, out=top, **flags):
        tta4sr.recommend(model=moving.model, policy=policy, input=log, out=out, actors=0, **flags)
        return pl.read_parquet(out)

    def files():
        return {file.name: file.read_bytes() for file in [top, *today.iterdir()]}

    refresh(log := more_days(moving.events, 0))
    lists = recommend(log)
    return SimpleNamespace(**locals())


BROKEN = {
    "first half by time": (lambda log: log.sort("timestamp").head(len(log) // 2), "events from"),
    "first half by user": (lambda log: log.sort("user_id").head(len(log) // 2), "events from"),
    "second half": (lambda log: log.sort("timestamp").tail(len(log) // 2), "it covers"),
    "first rows": (lambda log: log.head(200), "events from"),
    "one row": (lambda log: log.tail(1), "incomplete"),
    "only yesterday": (lambda log: window(log, 1), "it covers"),
    "an export of last week": (lambda log: log.filter(TIME < END - 7 * DAY), "events from"),
    "a week lost": (
        lambda log: log.remove(TIME.is_between(END - 9 * DAY, END - 2 * DAY)),
        "events from",
    ),
    "items respelled": (
        lambda log: log.with_columns(pl.col("item_id").str.to_uppercase()),
        "no item",
    ),
    "some items respelled": (
        lambda log: log.with_columns(pl.col("item_id").str.replace(r"^i([1-3]\d)$", "I$1")),
        "bestsellers",
    ),
    "new rows respelled": (
        lambda log: log.with_columns(
            item_id=pl.when(TIME > END + DAY).then(ITEM.str.to_uppercase()).otherwise(ITEM)
        ),
        "newest rows have the item 'I",
    ),
    "new rows with other ids": (
        lambda log: more_days(log, 2, rows=150).with_columns(
            item_id=pl.when(TIME > END + DAY).then("sku-" + ITEM).otherwise(ITEM)
        ),
        "none of its newest rows",
    ),
    "items renumbered": (renumbered, "bestsellers"),
    "columns swapped": (
        lambda log: log.rename({"user_id": "item_id", "item_id": "user_id"}),
        "no item",
    ),
    "sessions for users": (
        lambda log: log.with_columns(pl.col("user_id") + "-" + TIME.cast(str) + pl.col("item_id")),
        "times as many users",
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_export_is_refused_by_every_command_and_replaces_nothing(job, moving, name):
    damage, cause = BROKEN[name]
    before, broken = job.files(), damage(more_days(moving.events, 0, 1))
    for command in job.refresh, job.recommend:
        with pytest.raises(InputError, match=f"{cause}.*--force"):
            command(broken)
    with pytest.raises(InputError, match=cause):
        tta4sr.log_model(model=moving.model, policy=job.today, input=broken)
    assert job.files() == before


def test_an_export_is_held_against_last_nights_and_not_the_sweeps(job, moving):
    grown = more_days(moving.events, *range(60))
    job.refresh(grown)
    with pytest.raises(InputError, match="incomplete"):
        job.refresh(grown.sort("timestamp").head(len(grown) * 6 // 10))


def test_recommend_alone_holds_an_export_against_that_of_its_last_file(job, moving, swept):
    grown = more_days(moving.events, *range(60))
    job.recommend(grown, swept.run)
    with pytest.raises(InputError, match="incomplete"):
        job.recommend(grown.sort("timestamp").head(len(grown) * 7 // 10), swept.run)


def test_recommend_keeps_what_a_refresh_left_out(job, moving):
    bots = job.log.tail(300).with_columns(user_id=pl.lit("bot"), item_id=pl.lit("spam"))
    job.refresh(pl.concat([job.log, bots]), drop_user="bot", since="2023-12-01")
    for log in job.log, more_days(moving.events, 0, 1):
        assert "spam" not in job.recommend(pl.concat([log, bots]))["item_id"]


def test_a_policy_without_evidence_follows_its_log_too(job, moving, swept, tmp_path):
    plain, top = swept.run / "finalists" / "none", tmp_path / "top.csv"
    for log in HEALTHY["closed, in a window"](moving.events):
        job.refresh(log, plain)
        tta4sr.recommend(model=moving.model, policy=job.today, input=log, out=top, actors=0)
    with pytest.raises(InputError, match="incomplete"):
        job.refresh(log.sort("user_id").head(len(log) // 2), plain)


def test_a_log_without_times_may_grow_but_not_halve(tmp_path):
    pairs = market.events().sort("timestamp").select("user_id", "item_id")
    early = pairs.head(len(pairs) // 2)
    tta4sr.prepare(early, format="pairs", min_count=2, out=tmp_path / "data")
    given = {"model": market.trained(tmp_path / "data", tmp_path / "model")}
    (space := tmp_path / "space.yaml").write_text("blend: [popularity]")
    tta4sr.sweep(**given, dataset=tmp_path / "data", space=space, out=tmp_path / "run", actors=0)
    given |= {"policy": tmp_path / "run" / "finalists" / "evidence", "out": tmp_path / "today"}
    tta4sr.refresh(**given, input=pairs)
    with pytest.raises(InputError, match="much smaller"):
        tta4sr.refresh(**given, input=early)


def test_a_change_that_was_meant_needs_force_once(job, moving):
    job.refresh(window(job.log, 20), force=True)
    job.refresh(window(more_days(moving.events, 0, 1), 20))
    assert json.loads((job.today / "policy.json").read_text())["last_log"]["last"] > END * 10**9


HEALTHY = {
    "growing": lambda log: [more_days(log, *range(days)) for days in (2, 3, 40)],
    "rolling window": lambda log: [window(more_days(log, *range(n)), 62) for n in range(2, 90, 7)],
    "closed for a month": lambda log: [
        more_days(log, 0),
        more_days(log, 0, 31),
        more_days(log, 0, 31, 32),
    ],
    "closed, in a window": lambda log: [
        more_days(log, 0, *range(31, day + 1)).filter(END + (day - 62) * DAY < TIME)
        for day in range(1, 40, 3)
    ],
    "a longer past": lambda log: [
        pl.concat([log.with_columns(TIME - 62 * DAY), more_days(log, 0)])
    ],
    "no new events, or a rerun": lambda log: [more_days(log, 0)] * 2,
    "quiet weekend": lambda log: [
        more_days(more_days(log, 0), *days, rows=2) for days in ([1], [1, 2])
    ],
    "deleted accounts": lambda log: [
        more_days(log, 0, 1).remove(pl.col("user_id").str.ends_with("11"))
    ],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_needs_no_flag(job, moving, name):
    for log in HEALTHY[name](moving.events):
        job.refresh(log)
        assert job.recommend(log)["user_id"].n_unique() == log["user_id"].n_unique()
        moment = json.loads((job.today / "policy.json").read_text())["evidence_until"]
        assert 0 < moment // 10**9 - log["timestamp"].max() <= DAY


def test_a_recount_warns_once_of_a_denied_id_that_is_no_item(job, caplog):
    content = json.loads((file := job.today / "policy.json").read_text())
    file.write_text(json.dumps(content | {"candidates": {"allow": None, "deny": ["gone"]}}))
    for command in job.recommend, job.refresh:
        caplog.clear()
        command(more_days(job.log, 1), policy=job.today)
        assert caplog.text.count("in the deny list are not among the candidates") == 1


def test_what_a_sweep_ships_is_refreshed_to_the_end_of_its_log(job, moving, swept):
    job.refresh(moving.events, force=True)
    histories = [["i3"], ["i80", "i7"], []]
    shipped, fresh = (Recommender.load(moving.model, one) for one in (swept.run, job.today))
    assert shipped.recommend(histories, 50) == fresh.recommend(histories, 50)


def test_recommend_and_log_model_count_a_newer_log_themselves(job, moving, swept, tmp_path):
    import mlflow
    import pandas as pd

    launch = job.log.tail(25).with_columns(TIME + 400 * DAY, item_id=pl.lit("launched"))
    log = pl.concat([more_days(moving.events, *range(380, 400)), launch])
    before = (swept.run / "evidence.parquet").read_bytes()
    own = job.recommend(log, swept.run, tmp_path / "own.parquet")
    logged = tta4sr.log_model(model=moving.model, policy=swept.run, input=log)
    job.refresh(log, force=True)
    assert own.equals(job.recommend(log)) and "launched" in own["item_id"]
    (served,) = mlflow.pyfunc.load_model(logged).predict(pd.DataFrame({"history": [["i1"]]}))
    assert served["items"] == Recommender.load(moving.model, job.today).recommend([["i1"]])[0].items
    assert (swept.run / "evidence.parquet").read_bytes() == before


def test_some_users_are_served_from_the_stored_evidence_while_it_is_fresh(job, moving, tmp_path):
    some, out = pl.col("user_id").str.ends_with("7"), tmp_path / "some.parquet"
    for _ in range(2):
        found = job.recommend(job.log.filter(some), out=out)
        assert found.drop("score").equals(job.lists.filter(some).drop("score"))
    with pytest.raises(InputError, match="incomplete"):
        job.recommend(more_days(moving.events, *range(9)).filter(some), out=out)
    with pytest.raises(InputError, match="incomplete"):
        job.recommend(window(job.log, 9), out=tmp_path / "new.parquet")


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    """A log that needs every flag, the same events plainly, and a sweep of the first."""
    folder, events = tmp_path_factory.mktemp("unusual"), market.events()
    events = events.with_columns(pl.col("item_id") + "é")
    junk = events.tail(300).with_columns(item_id=pl.lit("junk"))
    rows = pl.concat(
        [
            events.with_columns(stars=5),
            junk.with_columns(stars=1),
            junk.with_columns(stars=5, user_id=pl.lit("kiosk-1")),
            junk.with_columns(TIME - 90 * DAY, stars=5),
        ]
    ).select(
        session_id=pl.int_range(pl.len()),
        holder="user_id",
        product_id=pl.lit("one"),
        thing="item_id",
        seen=pl.from_epoch(TIME).dt.strftime("%H.%M on %d.%m.%Y"),
        verdict="stars",
    )
    (log := folder / "log.csv").write_bytes(rows.write_csv().encode("cp1252"))
    flags = {"user": "holder", "item": "thing", "time": "seen", "rating": "verdict"}
    flags |= {"date_format": "%H.%M on %d.%m.%Y", "encoding": "cp1252", "min_rating": 4}
    tta4sr.prepare(log, out=folder / "data", drop_user="kiosk-1", since="2023-11-15", **flags)
    model, run = market.trained(folder / "data", folder / "model"), folder / "run"
    tta4sr.sweep(dataset=folder / "data", model=model, space="quick", seeds=1, out=run, actors=0)
    return SimpleNamespace(log=log, events=events, model=model, run=run)


@pytest.mark.xdist_group("unusual")
def test_a_log_is_read_as_the_judged_one_was(unusual, tmp_path):
    given, top = {"model": unusual.model, "input": unusual.log}, tmp_path / "top.parquet"
    tta4sr.refresh(**given, policy=unusual.run, out=tmp_path / "today")
    text = (tmp_path / "today" / "policy.json").read_text()
    assert json.loads(text)["last_log"]["events"] == unusual.events.n_unique()
    assert "kiosk-1" not in text
    for policy in tmp_path / "today", "tmask_r":
        tta4sr.recommend(**given, policy=policy, out=top, top=99, actors=0)
        lists = pl.read_parquet(top)
        assert set(lists["user_id"]) == set(unusual.events["user_id"])
        assert set(lists["item_id"]) <= set(unusual.events["item_id"])


@pytest.mark.xdist_group("unusual")
def test_another_layout_is_read_where_it_leaves_no_doubt(unusual, tmp_path):
    given = {"model": unusual.model, "policy": unusual.run, "out": tmp_path / "today"}
    plain = unusual.events.with_columns(pl.from_epoch(TIME))
    tta4sr.refresh(**given, input=plain.with_columns(rating=5))
    with pytest.raises(InputError, match=r"rated 4 or more.*no ratings"):
        tta4sr.refresh(**given, input=plain)
    tta4sr.refresh(**given, input=plain, force=True)
    with pytest.raises(InputError, match="no column 'holder'"):
        tta4sr.refresh(**given, input=plain.with_columns(rating=5).rename({"user_id": "session"}))


def test_a_log_without_a_header_is_read_in_its_stored_format(tmp_path):
    events = market.events().select("item_id", "user_id", pl.lit(5), "timestamp")
    events.write_csv(log := tmp_path / "ratings.csv", include_header=False)
    tta4sr.prepare(log, format="amazon2018", out=tmp_path / "data")
    given = {"model": market.trained(tmp_path / "data", tmp_path / "model"), "actors": 0}
    tta4sr.recommend(**given, input=log, out=tmp_path / "bare.parquet")
    tta4sr.recommend(**given, input=market.events(), out=tmp_path / "named.parquet")
    bare, named = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("bare", "named"))
    assert bare.equals(named) and set(bare["user_id"]) == set(events["user_id"])


def test_an_imported_models_items_that_the_log_lacks_are_not_served(moving, tmp_path):
    known = pl.read_parquet(moving.model / "items.parquet")["item_id"]
    gone, log = set(known[::3]), moving.events.remove(pl.col("item_id").is_in(known[::3].implode()))
    dataset = market.prepared(log, tmp_path / "data")
    config = json.loads((moving.model / "model.json").read_text())["config"]
    tta4sr.import_model(
        moving.model / "weights.safetensors",
        backbone="tta4sr.backbones.sasrec:SASRec",
        argument=[f"{name}={json.dumps(value)}" for name, value in config.items()],
        **{"item_ids": known, "trained_until": "2023-12-25", "force": True},
        dataset=dataset,
        out=(model := tmp_path / "model"),
    )
    (tmp_path / "space.yaml").write_text("operators: {tmask_r: {sigma: [0.5]}}")
    run = tmp_path / "run"
    tta4sr.sweep(
        dataset=dataset, model=model, space=tmp_path / "space.yaml", seeds=1, out=run, actors=0
    )
    tta4sr.refresh(model=model, policy=run, input=log, out=tmp_path / "today")
    new = log.filter(~pl.col("item_id").is_in(known.implode()))["item_id"][0]
    for policy in run, run / "finalists" / "none", tmp_path / "today":
        found = Recommender.load(model, policy).recommend([[known[1]], [new]], market.ITEMS)
        assert [one.fallback for one in found] == [False, True]
        assert set(found[1].items) == set(known) - gone and gone.isdisjoint(found[0].items)


@pytest.fixture
def with_lists(swept, tmp_path):
    def edit(**candidates):
        folder = shutil.copytree(swept.run, tmp_path / "edited", dirs_exist_ok=True)
        policy = json.loads((folder / "policy.json").read_text())
        policy["candidates"] |= candidates
        (folder / "policy.json").write_text(json.dumps(policy))
        return folder

    return edit


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"denied": ["i45"]}, "unknown key 'denied'"),
        ({"deny": ["i45,i1"]}, "'i45,i1' in the deny list is no item, but 'i45' is"),
        ({"deny": ["i45 i1"]}, "no item"),
        ({"deny": ["i1", "I45"]}, "'I45' in the deny list is no item, but 'i45' is"),
        ({"allow": ["i1", '"i45"']}, "in the allow list is no item"),
    ],
)
def test_a_list_that_would_miss_its_items_is_refused(moving, with_lists, tmp_path, lists, cause):
    policy = with_lists(**lists)
    before, given = (policy / "policy.json").read_text(), {"model": moving.model, "policy": policy}
    for use in (
        lambda: Recommender.load(**given),
        lambda: tta4sr.refresh(**given, input=moving.log, out=policy),
        lambda: tta4sr.recommend(**given, input=moving.log, out=tmp_path / "top.csv", actors=0),
        lambda: tta4sr.log_model(**given),
    ):
        with pytest.raises(InputError, match=cause):
            use()
    assert (policy / "policy.json").read_text() == before


def test_further_lists_only_take_items_out(moving, with_lists, tmp_path):
    ids = [f"i{number}" for number in np.arange(40, 50)]
    policy = with_lists(allow=ids[:6], deny=[ids[0], "not launched yet"])
    given = {"model": moving.model, "policy": policy, "deny": [ids[1]], "allow": ids[:4] + ids[8:]}
    tta4sr.recommend(**given, input=moving.log, out=tmp_path / "top.parquet", actors=0)
    assert set(pl.read_parquet(tmp_path / "top.parquet")["item_id"]) == {ids[2], ids[3]}
    assert set(Recommender.load(**given).recommend([[]])[0].items) == {ids[2], ids[3]}
