"""A policy reads tonight's kinds as the judged ones were read, and keeps the table of items."""

import json
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import tta4sr
from tests.kinds import funnel
from tests.kinds.funnel import KIND
from tests.replay import market
from tests.replay.market import END
from tta4sr import InputError, storage
from tta4sr.data.dataset import Dataset

pytestmark = pytest.mark.xdist_group("kinds")
RELEASED = Path(__file__).parents[1] / "released"
LOG = pl.concat(
    [
        funnel.events(),
        funnel.events(30).with_columns(item_id=pl.lit("ad"), event_type=pl.lit("shown")),
    ]
).rename({"event_type": "what"})


def tonight(kind, item="i5"):
    rows = [(f"u{user}", item, END + user, kind) for user in range(100)]
    return pl.concat([LOG, pl.DataFrame(rows, LOG.columns, orient="row")])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("kinds"), {"kind": "what", "ignore_kind": "shown"}
    data = funnel.prepared(LOG, folder / "data", titles=funnel.items(range(30)), **options)
    model, run = market.trained(data.location, folder / "model"), folder / "run"
    metrics = tta4sr.sweep(
        dataset=data.location, model=model, space="quick", seeds=1, out=run, actors=0
    )
    return SimpleNamespace(**locals())


def lists(shop, log, folder, policy=None, **flags):
    policy, top = policy or shop.run / "finalists/bestsellers", folder / "top.parquet"
    tta4sr.refresh(model=shop.model, policy=policy, input=log, out=folder / "today", **flags)
    tta4sr.recommend(model=shop.model, policy=folder / "today", input=log, out=top, actors=0)
    return pl.read_parquet(top)


def test_the_verdict_names_its_targets_and_can_reach_them(shop):
    summary, counts = shop.metrics["summary"], shop.metrics["counts"]
    assert "Only purchase events are targets" in summary["judged"] and "purchase" in summary["gain"]
    assert "of the targets are repeats" in summary["gain"]
    assert shop.metrics["keep_seen"] and not counts["excluded_targets"]
    late = (pl.col("what") == "purchase") & (pl.col("timestamp") >= market.TEST)
    ranked = market.ranks(shop.run).filter(policy="none").select("user_id", "item_id", "time")
    bought = LOG.filter(late).select("user_id", "item_id", pl.col("timestamp") * 10**9).rows()
    assert {*ranked.rows()} <= {*bought} and len(ranked) > 0.95 * len(bought)


@pytest.mark.parametrize("kind", ["remove_from_cart", "shown", "dislike"])
def test_kinds_that_are_left_out_change_no_list(shop, kind, tmp_path):
    assert lists(shop, tonight(kind), tmp_path / "a").equals(lists(shop, LOG, tmp_path / "b"))


@pytest.mark.parametrize("kind", ["view", "share"])
def test_other_kinds_are_evidence(shop, kind, tmp_path):
    assert {*lists(shop, tonight(kind, "new"), tmp_path).filter(rank=1)["item_id"]} == {"new"}


def test_a_kind_that_a_refresh_ignores_is_added_to_the_policys_and_kept(shop, tmp_path, capsys):
    found = lists(shop, tonight("crawl", "new"), tmp_path, ignore_kind=["crawl", "crawled"])
    reading = json.loads((tmp_path / "today/policy.json").read_text())["reading"]
    assert "new" not in found["item_id"] and "'crawled' is no kind" in capsys.readouterr().err
    assert reading["ignore_kind"] == ["crawl", "crawled", "remove_from_cart", "shown"]
    assert (reading["kind"], reading["target_kind"]) == ("what", ["purchase"])


def test_a_log_that_lost_its_kinds_is_refused(shop, tmp_path):
    with pytest.raises(InputError, match="has no kinds"):
        lists(shop, LOG.drop("what"), tmp_path)


WHAT = pl.col("what")
CHANGED = {
    "'impression', which is new": LOG.with_columns(WHAT.replace("shown", "impression")),
    "'rm', which is new": LOG.with_columns(WHAT.replace("remove_from_cart", "rm")),
    "events of the past have the kind": LOG.with_columns(WHAT.rank("dense")),
    "column of kinds is empty": LOG.with_columns(what=pl.lit("")),
    "newest rows have no kind": tonight(""),
}


@pytest.mark.parametrize("message", CHANGED)
def test_a_kind_that_was_left_out_does_not_return_under_another_name(shop, message, tmp_path):
    given = {"model": shop.model, "policy": shop.run, "input": CHANGED[message]}
    with pytest.raises(InputError, match=message):
        tta4sr.refresh(**given, out=tmp_path / "today")
    with pytest.raises(InputError, match=message):
        tta4sr.recommend(**given, out=tmp_path / "top.csv", actors=0)
    assert not [*tmp_path.iterdir()]


def test_a_renamed_kind_is_left_out_by_its_new_name_or_accepted_once(shop, tmp_path):
    log = CHANGED["'impression', which is new"]
    found = lists(shop, log, tmp_path / "a", ignore_kind="impression")
    assert found.equals(lists(shop, LOG, tmp_path / "b"))
    assert len(lists(shop, log, tmp_path / "c", force=True))


def test_a_new_kind_is_named_but_not_stored(shop, tmp_path, capsys):
    lists(shop, tonight("share"), tmp_path)
    assert capsys.readouterr().err.count("the kind 'share' is new") == 1
    assert '"share"' not in (tmp_path / "today/policy.json").read_text()


def test_removals_are_left_out_of_a_log_that_had_no_kinds_when_it_was_judged(tmp_path):
    log = funnel.events().filter(KIND == "view")
    data = funnel.prepared(log.drop(KIND), tmp_path / "data", target_kind=())
    model, found = market.trained(data.location, tmp_path / "model"), []
    for one in log, funnel.events().filter(KIND != "purchase"):
        tta4sr.recommend(model=model, input=one, keep_seen=True, out=tmp_path / "t.csv", actors=0)
        found.append((tmp_path / "t.csv").read_text())
    assert found[0] == found[1]


@pytest.mark.parametrize(("kind", "is_seen"), [("dislike", True), ("shown", False)])
def test_an_item_that_a_user_turned_down_counts_as_seen(shop, kind, is_seen, tmp_path):
    given = {"model": shop.model, "top": 40, "keep_seen": False, "actors": 0}
    tta4sr.recommend(**given, input=tonight(kind), out=tmp_path / "top.parquet")
    listed = pl.read_parquet(tmp_path / "top.parquet").filter(item_id="i5")["user_id"]
    assert len(listed) and {*listed}.isdisjoint(f"u{user}" for user in range(100)) == is_seen


def test_a_dataset_is_no_current_log(shop, tmp_path):
    with pytest.raises(InputError, match="is a dataset; give a log"):
        tta4sr.recommend(model=shop.model, input=shop.data.location, out=tmp_path / "top.csv")


def test_policy_text_reads_the_kinds_of_the_models_dataset(shop, tmp_path):
    def top(log):
        tta4sr.recommend(model=shop.model, input=log, out=tmp_path / "top.parquet", actors=0)
        return pl.read_parquet(tmp_path / "top.parquet")

    assert top(tonight("shown")).equals(top(LOG)) and not top(tonight("view")).equals(top(LOG))


def test_a_policy_is_not_evaluated_on_events_that_it_leaves_out(shop, tmp_path):
    data = funnel.prepared(LOG, tmp_path / "data", kind="what")
    given = {"model": shop.model, "policy": shop.run, "out": tmp_path / "run", "actors": 0}
    with pytest.raises(InputError, match=r"only the policy leaves out .* 'shown'"):
        tta4sr.evaluate(dataset=data.location, **given)
    data = funnel.prepared(LOG, tmp_path / "data", kind="none", target_kind=())
    with pytest.raises(InputError, match="read without kinds"):
        tta4sr.evaluate(dataset=data.location, **given)


@pytest.mark.parametrize("release", ["c7b5daf", "version-3"])
def test_a_policy_from_before_kinds_reads_none(release, tmp_path):
    files = RELEASED / release / "replay"
    log = pl.read_csv(files / "log.csv").with_row_index()
    log = log.with_columns(event_type=pl.when(pl.col("index") % 2 == 0).then(pl.lit("remove")))
    for policy in files / "refreshed", None:
        given = {"model": files / "model", "policy": policy, "actors": 0}
        found = []
        for one in log.drop("index"), log.drop("index", KIND):
            tta4sr.recommend(**given, input=one, out=tmp_path / "top.parquet")
            found.append(pl.read_parquet(tmp_path / "top.parquet"))
        assert found[0].equals(found[1])


def rows_in(folder):
    return {id: rest for id, *rest in pl.read_parquet(folder / "item_table.parquet").rows()}


def test_the_table_of_items_grows_with_each_refresh(shop, tmp_path):
    def refresh(policy, **flags):
        tta4sr.refresh(model=shop.model, policy=policy, input=LOG, out=tmp_path, **flags)
        return rows_in(tmp_path)

    expected = rows_in(shop.run)
    assert len(expected) == 30 and expected["i3"] == ["Item 3", "All about 3", ["all", "odd"]]
    assert rows_in(shop.run / "finalists/none") == expected
    expected["i50"] = ["Item 50", "All about 50", ["all"]]
    assert refresh(shop.run, titles=funnel.items([50])) == expected
    assert refresh(shop.run) == expected
    expected["i3"][0] = "Renamed 3"  # a table of titles alone erases nothing
    assert refresh(tmp_path, titles=funnel.items([3], "Renamed")[:, :2]) == expected
    assert refresh(shop.run) == refresh(tmp_path) == expected

    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError):
        refresh(tmp_path, titles=pl.DataFrame({"price": [1]}))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_table_of_items_is_kept_on_s3(shop, bucket):
    given = {"model": shop.model, "input": LOG, "out": (out := f"{bucket}/today")}
    tta4sr.refresh(**given, policy=shop.run, titles=funnel.items([50]))
    tta4sr.refresh(**given, policy=out, titles=funnel.items([51]))
    tta4sr.refresh(**given, policy=shop.run)
    ids = storage.read_table(f"{out}/item_table.parquet")["item_id"].to_pylist()
    assert {*ids} == {*rows_in(shop.run), "i50", "i51"}


def test_a_table_that_was_put_into_the_policy_by_hand_is_named_and_kept(shop, tmp_path):
    given = {"model": shop.model, "input": LOG, "out": tmp_path}
    tta4sr.refresh(**given, policy=shop.run)
    (own := funnel.items([50])[:, :2]).write_parquet(file := tmp_path / "item_table.parquet")
    with pytest.raises(InputError, match="give it as --titles"):
        tta4sr.refresh(**given, policy=tmp_path)
    assert pl.read_parquet(file).equals(own)


def test_only_the_items_own_columns_enter_the_policy(shop, tmp_path):
    log = LOG.with_columns(title="Title of " + pl.col("item_id"))
    policy = shop.run / "finalists/none"
    tta4sr.refresh(model=shop.model, policy=policy, input=log, titles=log, out=tmp_path)
    table = pl.read_parquet(tmp_path / "item_table.parquet")
    assert table.columns == ["item_id", "title", "description", "categories"]
    assert rows_in(tmp_path)["i35"] == ["Title of i35", None, None]


def test_a_dataset_with_titles_alone_still_gives_its_table():
    files = RELEASED / "306d0fe/files"
    found = pl.DataFrame(Dataset.open(str(files / "data/last")).item_table())
    titles = pl.read_parquet(files / "data/last/items.parquet").drop_nulls()
    assert len(found) and found["item_id", "title"].equals(titles["item_id", "title"])
    assert found["categories"].null_count() == found["description"].null_count() == len(found)
