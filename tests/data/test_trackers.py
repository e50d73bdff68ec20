"""Logs as trackers export them: records, lists of events, wide tables and unknown times."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.helpers import NOON, SECOND, as_csv, histories, prepared, times, write
from tta4sr import InputError, prepare
from tta4sr.ingest.events import read_events
from tta4sr.ingest.items import read_items
from tta4sr.ingest.options import LogOptions

EXPECTED = {"u": ["c", "a", "b"], "v": ["b", "d"]}
EVENTS = [(u, i, NOON + n) for u, items in EXPECTED.items() for n, i in enumerate(items)][::-1]


def jsonl(folder, records):
    return write(folder, "".join(json.dumps(record) + "\n" for record in records), "log.jsonl")


def parquet(folder, records):
    pq.write_table(pa.Table.from_struct_array(pa.array(records)), folder / "log.parquet")
    return folder / "log.parquet"


def each(record):
    return [record(*event) for event in EVENTS]


def by_user(row, event):
    return [row(user, [event(i, t) for u, i, t in EVENTS if u == user]) for user in EXPECTED]


both_formats = pytest.mark.parametrize("saved", [jsonl, parquet])
NESTED = {
    "a path": (each(lambda u, i, t: {"user": u, "a": {"b": {"c": i}}, "ts": t}), {"item": "a.b.c"}),
    "a usual name": (each(lambda u, i, t: {"user": u, "data": {"sku": i, "ts": t}}), {}),
    "records' ids": (each(lambda u, i, t: {"user": {"id": u}, "item": {"id": i}, "ts": t}), {}),
    "a person inside": (
        each(lambda u, i, t: {"session": "s", "context": {"userId": u}, "item": i, "ts": t}),
        {},
    ),
    "the top level first": (
        each(lambda u, i, t: {"user": u, "sku": i, "ts": t, "last": {"item_id": "x"}}),
        {},
    ),
    "a name with a dot": (
        each(lambda u, i, t: {"user": u, "a": {"b": "x"}, "a.b": i, "ts": t}),
        {"item": "a.b"},
    ),
    "a list of events": (
        by_user(
            lambda u, events: {"session": u, "timestamp": NOON, "events": events},
            lambda i, t: {"aid": i, "ts": t},
        ),
        {},
    ),
    "a list by path": (
        by_user(lambda u, hits: {"user": u, "a": {"hits": hits}}, lambda i, t: {"x": i, "y": t}),
        {"item": "a.hits.x", "time": "a.hits.y"},
    ),
    "lists in lists": (
        by_user(
            lambda u, orders: {"user": u, "ads": [{"ts": 1}, {"ts": 2}], "orders": orders},
            lambda i, t: {"ts": t, "products": [{"id": i}]},
        ),
        {},
    ),
}


@both_formats
@pytest.mark.parametrize(("records", "options"), NESTED.values(), ids=NESTED)
def test_fields_inside_records_are_read(tmp_path, saved, records, options):
    assert histories(saved(tmp_path, records), **options) == EXPECTED


@both_formats
def test_a_row_without_its_record_or_list_is_counted(tmp_path, saved):
    basket = [{"sku": "a", "action": "add"}, {"sku": "b", "action": "remove"}, None]
    records = [{"user": "u", "ts": 1, "lines": lines} for lines in (None, [], basket)]
    events = read_events(str(saved(tmp_path, records)), LogOptions())
    assert events.dropped == {"no_item": 3, "ignored_kind": 1} and len(events.table) == 1
    assert (events.options.item, events.options.kind) == ("lines.sku", "lines.action")


@both_formats
@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"a": {"b": 1, "c": [{"d": 1}]}}, {}, "no item column among .*'a.b', 'a.c.d'.*--item"),
        (
            {"a": {"sku": 1}, "b": [{"item": 1}]},
            {},
            "more than one item column among 'a.sku', 'b.item'",
        ),
        ({"a": {"b": 1}}, {"item": "a"}, "no column 'a' among .*'a.b'"),
        ({"a": [{"sku": 1}], "b": [{"at": 1}]}, {"time": "b.at"}, "no column 'b.at'"),
    ],
)
def test_errors_list_dotted_paths(tmp_path, saved, fields, options, message):
    with pytest.raises(InputError, match=message):
        histories(saved(tmp_path, [{"user": 1, "ts": 1} | fields]), **options)


@pytest.mark.parametrize(
    "other",
    [{"item": "a", "ts": NOON}, {"item_id": "a", "title": "A pan"}, {"user": "u", "age": 30}],
)
def test_records_of_another_sort_before_the_events_are_counted(tmp_path, other):
    path = jsonl(tmp_path, [other] * 1500 + each(lambda u, i, t: {"user": u, "item": i, "ts": t}))
    assert histories(path) == histories(path, user="user") == EXPECTED
    assert sum(read_events(str(path), LogOptions()).dropped.values()) == 1500


def test_a_key_that_comes_late_is_found_and_one_that_goes_is_a_broken_export(tmp_path):
    events = each(lambda u, i, t: {"user": u, "item": i, "ts": t})
    late = jsonl(tmp_path, events * 300 + [event | {"stars": 5} for event in events])
    assert histories(late, min_rating=4) == EXPECTED
    renamed = each(lambda u, i, t: {"uid": u, "item": i, "ts": t})
    for records in events * 9 + renamed * 9, renamed * 9 + events * 9:
        with pytest.raises(InputError, match=r"50\.0% of the rows are incomplete"):
            histories(jsonl(tmp_path, records))


@pytest.mark.parametrize(
    ("first", "person"),
    [
        ("sessionId", "personId"),
        ("session_id", "user_id"),
        ("visitor_id", "person_id"),
        ("user_session", "visitorId"),
    ],
)
def test_the_person_wins_and_the_other_column_is_named(tmp_path, first, person):
    path = str(write(tmp_path, as_csv([("s", "u", "a", 1)], f"{first},{person},contentId,time")))
    events = read_events(path, LogOptions())
    assert (events.options.user, events.other_user) == (person, first)
    assert read_events(path, LogOptions(user=person)).other_user is None


def test_an_error_shows_every_column_of_a_wide_export_and_the_likeliest_first(tmp_path):
    names = ["user", "time", *(f"Field {n}" for n in range(76)), "Lineitem code"]
    with pytest.raises(InputError, match="no item column among 'Lineitem code', ") as raised:
        histories(write(tmp_path, as_csv([range(79)], ",".join(names))))
    assert all(repr(name) in str(raised.value) for name in names)


@pytest.mark.parametrize(
    ("real", "unknown"),
    [
        *((NOON, x) for x in (0, -1, "0.0", "null", -62135596800)),
        (NOON * 1000, 0),
        (20231114120000, 0),
        *(("2023-11-14T12:00:00Z", x) for x in ("0001-01-01T00:00:00Z", "0000-00-00 00:00:00", 0)),
        *(("2023-11-14 12:00", x) for x in ("1970-01-01 01:00", "1969-12-31T19:00-05:00", "NaT")),
        *(("14.11.2023 12:00", x) for x in ("01.01.1900 00:00", "31.12.9999", "30.12.1899")),
    ],
)
def test_a_time_that_stands_for_unknown_is_missing(tmp_path, real, unknown):
    path = write(tmp_path, as_csv([("u", "x", unknown), ("u", "a", real), ("u", "y", unknown)]))
    assert times(path) == [NOON * SECOND]
    assert read_events(str(path), LogOptions()).dropped == {"no_time": 2}


def test_typed_and_split_placeholders_are_missing_but_a_counters_zero_is_not(tmp_path):
    moments = [datetime(*day, tzinfo=UTC) for day in ((1, 1, 1), (1970, 1, 1), (9999, 12, 31))]
    moments.append(datetime.fromtimestamp(NOON, UTC))
    typed = parquet(tmp_path, [{"user": 1, "item": 1, "time": moment} for moment in moments])
    split = write(tmp_path, "user,item,date,time\nu,a,0000-00-00,00:00\nu,b,2023-11-14,12:00\n")
    assert times(typed) == times(split) == [NOON * SECOND]
    midnight = write(tmp_path, "user,item,date,time\nu,a,2023-11-14,0000\nu,b,2023-11-14,1200\n")
    assert times(midnight) == [(NOON - 43_200) * SECOND, NOON * SECOND]
    assert times(write(tmp_path, as_csv([("u", "a", 0), ("u", "b", 1)]))) == [0, SECOND]


@pytest.mark.parametrize(
    ("step", "options"), [(4380, {}), (600_000, {}), (600_000, {"date_format": "ms"})]
)
def test_an_offset_into_each_session_is_added_to_its_date(tmp_path, step, options):
    rows = [(day, n, n * step, f"2023-11-{day}") for day in (15, 14) for n in (2, 0, 1)]
    path = write(tmp_path, as_csv(rows, "session,item,elapsed,visit_date"))
    seconds = [
        NOON - 43_200 + 86_400 * (day - 14) + n * (step if step < 10**5 else 600)
        for day, n, _, _ in rows
    ]
    assert times(path, time="elapsed", **options) == [second * SECOND for second in seconds]


def test_a_counter_through_the_whole_log_is_left_as_it_is(tmp_path):
    for column, dates in ("date", (14, 14, 15)), ("signup_date", (15, 14, 13)):
        rows = [(n, "a", 99 * n, f"2023-11-{day}") for n, day in enumerate(dates)]
        path = write(tmp_path, as_csv(rows, f"user,item,step,{column}"))
        assert times(path, time="step") == [0, 99 * SECOND, 198 * SECOND]


def test_sequences_whose_lines_start_alike_are_refused(tmp_path):
    with pytest.raises(InputError, match="row 3: users repeat, such as '4'"):
        prepared(write(tmp_path, "4 2 9\n7 1\n4 8 3 5\n"), tmp_path, format="sequences")


PAN = {"item": "7", "title": "Pan", "description": "Red, big", "categories": ["Home", "Pots"]}
NO_TEXT = {"title": None, "description": None}
IN_LISTS = [{"sku": 7, "name": "Pan", "description": ["Red,", "big"], "genres": ["Home", "Pots"]}]


@pytest.mark.parametrize(
    ("content", "changes"),
    [
        ('Item ID;Title;Description;Category\n7.0;Pan;"Red, big";Home | Pots|\n8;;;\n', {}),
        ("id,name,description,categories\n7,Pan,\"Red, big\",\"['Home', 'Pots']\"\n", {}),
        ("movieId,genres\n7,Home\n7,Pots\n", NO_TEXT),
        ("7::Pan::Home|Pots\n", {"description": None}),
        ("7\tPan\n", {"description": None, "categories": None}),
        (jsonl, {}),
        (parquet, {}),
    ],
)
def test_the_table_of_items(tmp_path, content, changes):
    path = content(tmp_path, IN_LISTS) if callable(content) else write(tmp_path, content)
    assert read_items(str(path)).to_dicts() == [PAN | changes]


def test_a_table_of_items_needs_a_column_that_is_read(tmp_path):
    assert len(read_items(str(write(tmp_path, "code,title\n7,Pan\n")), item="code")) == 1
    with pytest.raises(InputError, match="no column called title, description or categories"):
        read_items(str(write(tmp_path, "item,price\n7,3\n")))
    with pytest.raises(InputError, match="no item column among 'code', 'title'"):
        read_items(str(write(tmp_path, "code,title\n7,Pan\n")))


def test_a_key_with_half_of_a_character_is_no_column(tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"user\\ud800": "a", "item": "b", "time": 1}\n')
    with pytest.raises(InputError, match="no user column among 'item', 'time'"):
        prepare(log, out=tmp_path / "data")


def test_slips_of_hand_edited_records_change_nothing(tmp_path):
    lines = [
        '{"user": "u", "item": "a,}", "time": 1700000002, }',
        '{"user": "u", "item": "b", "time": "\uff11700000001"}',
    ]
    (log := tmp_path / "log.jsonl").write_text("\n".join(lines))
    events = read_events(str(log), LogOptions())
    assert events.item_ids.gather(events.table["item"]).to_list() == ["a,}", "b"]
    assert events.table["time"].to_list() == [1700000002 * SECOND, 1700000001 * SECOND]
