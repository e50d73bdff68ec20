"""Evidence from items' text, and requests that are narrowed to categories."""

import json
import shutil
import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tta4sr
from tests.replay import market
from tta4sr import InputError, Recommender, limits
from tta4sr.data.dataset import ITEM_TABLE_SCHEMA
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.text import Text


def events_of(rows, in_model=None):
    """Item n has row n's text, and its first event at time n."""
    ids, numbers = [f"i{n}" for n in range(len(rows))], np.arange(len(rows))
    rows = [row | {"item_id": item} for item, row in zip(ids, rows, strict=True) if row]
    table = pa.Table.from_pylist(rows, ITEM_TABLE_SCHEMA)
    return Events(numbers, numbers, numbers, ids, None, in_model, lambda: table)


def neighbours(tables, item):
    return tables["neighbours"][item][tables["strengths"][item] > 0].tolist()


def test_each_field_makes_neighbours():
    rows = [
        {"title": "Crème soap", "description": "for dry skin", "categories": ["Bath & Body"]},
        {"title": "CREME SOAP", "description": "for dry skin", "categories": ["bath & body"]},
        {"title": "soap"},
        {"description": "dry"},
        {"categories": ["Bath & Body", "Gifts", "Sale"]},
        {"title": "hammer", "categories": ["Body"]},
        {},
    ]
    tables = Text.build(events_of(rows))
    assert neighbours(tables, 0)[:2] == [1, 2] and set(neighbours(tables, 0)) == {1, 2, 3, 4}
    assert tables["strengths"][0, 0] == pytest.approx(1)
    assert neighbours(tables, 5) == neighbours(tables, 6) == []


def test_titles_without_a_word_give_no_neighbours():
    assert not Text.build(events_of([{"title": "?"}, {"title": "?"}]))["strengths"].any()


@pytest.mark.parametrize("in_model", [3, 10, 80])
def test_the_neighbours_at_any_moment_are_the_nearest_of_the_items_so_far(in_model, monkeypatch):
    random = np.random.default_rng(0)
    rows = [{"title": " ".join(f"w{n}" for n in random.integers(12, size=2))} for _ in range(80)]
    with monkeypatch.context() as patch:
        patch.setattr(Text, "most_neighbours", 5)
        tables_at = Text.follow(events_of(rows, in_model))
    for moment in 80, 11, 12, 25, 60:
        known = max(moment, in_model)
        every, found = (
            Text.build(events_of(rows[:known], in_model)),
            tables_at(moment, np.arange(known)),
        )
        for name in "neighbours", "strengths":
            assert np.array_equal(found[name][:known], every[name][:, :5])


def test_equal_texts_take_no_more_memory_than_their_neighbours():
    events = events_of([{"categories": [f"c{n % 2}"]} for n in range(8000)], 1000)
    Text.build(events_of([{"title": "warms up"}]))
    tracemalloc.start()
    tables = Text.build(events)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert neighbours(tables, 7000) == list(range(0, 400, 2))
    assert peak < 150e6  # all 32 million equal pairs would take 384 MB


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """Each user reads a series of their own, so only the titles tell what comes next."""
    folder, random = tmp_path_factory.mktemp("series"), np.random.default_rng(0)
    rows = [
        (f"u{user}", f"b{user}-{part}", market.START + int(time))
        for user in range(300)
        for part, time in enumerate(np.sort(random.integers(60 * market.DAY, size=6)))
    ]
    log = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    titles = log.select("item_id", title=pl.col("item_id").str.replace("-", " volume"))
    tta4sr.prepare(log, split="last", min_count=1, titles=titles, out=folder / "data")
    return log, folder / "data", market.trained(folder / "data", folder / "model")


def test_a_sweep_finds_text_under_leave_one_out(series, tmp_path):
    _, dataset, model = series
    (tmp_path / "space.yaml").write_text("blend: [popularity, cooccurrence, text]")
    given = {"space": tmp_path / "space.yaml", "seeds": 1, "actors": 0}
    metrics = tta4sr.sweep(dataset=dataset, model=model, out=tmp_path / "run", **given)
    (chosen,) = (row for row in metrics["policies"] if "chosen" in row["roles"])
    assert "text" in metrics["chosen"] and chosen["ndcg_at_10"] > 0.5
    assert "--titles ITEMS" in (tmp_path / "run" / "metrics.json").read_text()
    (found,) = Recommender.load(model, tmp_path / "run").recommend([["b7-0", "b7-1"]], top=2)
    assert {item[:3] for item in found.items} == {"b7-"}


def test_text_is_refused_without_a_table_of_items(shop, tmp_path):
    with pytest.raises(InputError, match=r"text needs items' titles.*prepare --titles"):
        tta4sr.evaluate(dataset=shop.dataset, model=shop.model, tta="text", out=tmp_path, actors=0)


def test_text_is_refused_for_too_many_items(moving, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_ITEMS", 50)
    with pytest.raises(InputError, match="text needs at most 50 items"):
        tta4sr.evaluate(dataset=moving.dataset, model=moving.model, tta="text", out=tmp_path)


@pytest.fixture
def by_text(swept, tmp_path):
    (folder := tmp_path / "by-text").mkdir()
    policy = json.loads((swept.run / "policy.json").read_text()) | {"policy": "text"}
    (folder / "policy.json").write_text(json.dumps(policy))
    shutil.copy(swept.run / "item_table.parquet", folder)
    return folder


def test_a_new_item_is_found_by_its_text_once_refresh_has_its_row(
    moving, by_text, tmp_path, capsys
):
    new = {"user_id": "u1", "item_id": "fresh", "timestamp": market.END - 1}
    given = {"model": moving.model, "input": pl.concat([moving.events, pl.DataFrame([new])])}
    row = market.item_table(pl.DataFrame({"item_id": ["i20"]})).with_columns(
        item_id=pl.lit("fresh")
    )

    def best(policy):
        return Recommender.load(moving.model, policy).recommend([["i20"]], top=1)[0].items

    tta4sr.refresh(**given, policy=by_text, out=tmp_path / "without")
    assert best(tmp_path / "without") != ["fresh"]
    assert "1 items that are new since the sweep have no text" in capsys.readouterr().err
    tta4sr.refresh(**given, policy=by_text, titles=row, out=tmp_path / "with")
    assert best(tmp_path / "with") == ["fresh"]

    later = pl.DataFrame([new | {"user_id": "late", "item_id": "i20", "timestamp": market.END}])
    given["input"] = pl.concat([given["input"], later])  # so that `recommend` counts again
    tta4sr.recommend(**given, policy=tmp_path / "with", top=1, out=tmp_path / "top.csv", actors=0)
    assert pl.read_csv(tmp_path / "top.csv").filter(user_id="late")["item_id"].item() == "fresh"


def test_a_policy_that_lost_its_table_is_not_refreshed_to_nothing(moving, by_text, tmp_path):
    (by_text / "item_table.parquet").unlink()
    with pytest.raises(InputError, match=r"by their text, and has none.*--titles"):
        tta4sr.refresh(model=moving.model, policy=by_text, input=moving.log, out=tmp_path / "new")


def aisles(items):
    return {int(item[1:]) % 3 for item in items}


def test_a_request_is_narrowed_to_categories(moving, swept):
    recommender, histories = Recommender.load(moving.model, swept.run), [["i20", "i41"]] * 5
    whole = recommender.recommend(histories, market.ITEMS)[0].items
    found = recommender.recommend(
        histories,
        5,
        allow=[None, None, None, None, ["i30", "i31", "i33"]],
        exclude=[None, None, None, None, ["i33"]],
        categories=[["aisle 1"], [" AISLE 0", "aisle 2"], None, [], ["aisle 0"]],
    )
    expected = [[item for item in whole if aisles([item]) <= own][:5] for own in ({1}, {0, 2})]
    assert [one.items for one in found] == [*expected, whole[:5], [], ["i30"]]


def test_wrong_categories_are_refused(moving, swept):
    recommend = Recommender.load(moving.model, swept.run).recommend
    with pytest.raises(
        InputError, match="no item has the category 'aisle1'; the nearest are 'aisle 1'"
    ):
        recommend([["i20"]], categories=[["aisle1"]])
    with pytest.raises(InputError, match="categories needs one list of names, or None, for each"):
        recommend([["i20"]], categories=["aisle 1"])
    with pytest.raises(InputError, match="with categories, from `refresh --titles`"):
        Recommender.load(moving.model).recommend([["i20"]], categories=[["aisle 1"]])


def test_recommend_lists_only_the_categories(moving, swept, tmp_path):
    given = {"model": moving.model, "policy": swept.run, "input": moving.log, "actors": 0}
    tta4sr.recommend(**given, category=["aisle 1", "aisle 2"], out=tmp_path / "top.parquet")
    lists = pl.read_parquet(tmp_path / "top.parquet")
    assert aisles(lists["item_id"]) == {1, 2} and len(lists) == 10 * lists["user_id"].n_unique()
