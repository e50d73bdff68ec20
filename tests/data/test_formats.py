"""One small log, saved in every way that should mean the same."""

import gzip
import json
import uuid
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.helpers import NOON, SECOND, as_csv, histories, times, write
from tta4sr.ingest import files

ROWS = [
    ("007", "null", NOON + 2),
    ("7", "NA", NOON + 1),
    ("007", "1e5", NOON),
    ("Zoë", "0", NOON),
    ("7", "0001", NOON + 3),
    ("007", "0", NOON + 1),
]
EXPECTED = {"007": ["1e5", "0", "null"], "7": ["NA", "0001"], "Zoë": ["0"]}
CLEAN = as_csv(ROWS, "user_id,item_id,timestamp")


def lines(template, header=None):
    rows = [template.format(u=u, i=i, t=t) for u, i, t in ROWS]
    return "\n".join([header, *rows] if header else rows) + "\n"


def objects(user, item, time, **more):
    return "".join(json.dumps({**more, user: u, item: i, time: t}) + "\n" for u, i, t in ROWS)


SPELLINGS = {
    "clean": CLEAN,
    **{f"separator {sep!r}": CLEAN.replace(",", sep) for sep in (";", "\t", "|", "  ", ", ", "::")},
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "no last line end": CLEAN.rstrip(),
    "title": "User item time report\nDate,2024-01-01\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "joined files": as_csv(ROWS[:3]) + as_csv(ROWS[3:]),
    "other names": lines("{t},x,{i},{u},", "Event Time ,note,productId,CUSTOMER-ID,"),
    "index column": lines("0,{u},{i},{t}", ",user,item,time"),
    "quoted": lines('"{u}", "{i}","{t}"', '"user", "item","time"'),
    "quoted text": lines('{u},"a, ""b""\n\nc",{i},{t}', "user,text,item,time"),
    "inch marks": lines('{u},12" pan,{i},{t}', "user,text,item,time"),
    "stray quotes": lines('{u}\t{i}\t{t}\t"Best pan', "user\titem\ttime\ttext"),
    "omitted last field": lines("{u},{i},{t}", "user,item,time,note"),
    "recbole": lines("{u}\t{i}\t{t}.0", "user_id:token\titem_id:token\ttimestamp:float"),
    "ratings.dat": lines("{u}::{i}::4::{t}"),
    "json": objects("user", "item", "time"),
    "json with gaps": "\ufeff" + objects("user", "item", "time").replace("\n", "\r\n \r\n"),
    "json array": json.dumps([{"user": u, "item": i, "time": t} for u, i, t in ROWS], indent=1),
    "json with a comment": "// An export\n" + objects("user", "item", "time"),
    "fenced json": f"```json\n{objects('user', 'item', 'time')}```",
    "fenced csv": f"```csv\n{CLEAN}```",
    "json with NaN": objects("user", "item", "time", price=float("nan")),
    "amazon2014": objects("reviewerID", "asin", "unixReviewTime", reviewTime="11 14, 2023"),
    "amazon2023": objects("user_id", "parent_asin", "timestamp", asin="variant"),
    "yelp": objects("user_id", "business_id", "date", review_id="r", text="a\nb"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_histories(tmp_path, monkeypatch, content):
    assert histories(write(tmp_path, content)) == EXPECTED
    monkeypatch.setattr(files, "_BLOCK_BYTES", 7)  # blocks now end inside quoted values
    assert histories(write(tmp_path, gzip.compress(content.encode()), "log.GZ")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", lines("{u},{i},4.0,{t}"), {"format": "amazon2014"}),
        ("a.csv", lines("{u},{i},4.0,{t},", "Orders, November\n"), {"format": "amazon2014"}),
        ("a.csv", lines("{i},{u},4.0,{t}"), {"format": "amazon2018"}),
        ("u.data", lines("{u}\t{i}\t4\t{t}"), {}),
        ("a.csv", lines("{t},{u},{i}"), {"user": "2", "item": "3", "time": "1"}),
        ("a.csv", lines("{u},{i},{t}", "Wer,Was,Wann"), {"user": "1", "item": "2", "time": "3"}),
        ("a.csv", lines("{u},{i},{t}", "Wer,Was,time"), {"user": "wer", "item": "Was"}),
        ("a.csv", lines("x,{u},{i},{t}", "user,session,item,time"), {"user": "session"}),
    ],
)
def test_options_name_the_columns(tmp_path, name, content, options):
    assert histories(write(tmp_path, content, name), **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1\tb\ta\tb\n2\tc\n", {}, {"1": ["b", "a", "b"], "2": ["c"]}),
        ("1\tb  a b \r\n\r\n 2 c\r\n", {}, {"1": ["b", "a", "b"], "2": ["c"]}),
        ("u,b,a,b\nv,c,,\n", {}, {"u": ["b", "a", "b"], "v": ["c"]}),
        ("1 5 4 3 2\n2 1 2 3 4\n", {}, {"1": list("5432"), "2": list("1234")}),
        ("1 b a b\n", {"format": "sequences"}, {"1": ["b", "a", "b"]}),
        ("user items\n1 b a\n", {"format": "sequences"}, {"1": ["b", "a"]}),
        ("1 b\n2 c\n1 a\n1 b\n", {}, {"1": ["b", "a"], "2": ["c"]}),
        ("1 b\n1 a\n1 b\n", {"keep_repeats": True}, {"1": ["b", "a", "b"]}),
        ("item,user\nb,1\na,1\n", {"format": "pairs"}, {"1": ["b", "a"]}),
    ],
)
def test_files_without_times_keep_their_order(tmp_path, content, options, expected):
    assert histories(write(tmp_path, content), **options) == expected


def test_parquet_file_folder_and_glob(tmp_path):
    users, items, seconds = zip(*ROWS, strict=True)
    table = pa.table(
        {
            "userId": pa.array(users).dictionary_encode(),
            "item": items,
            "time": pa.array(seconds, pa.timestamp("s", "Asia/Tokyo")),
        }
    )
    folder = tmp_path / "log [1]"
    write(folder, "", "day=1/_SUCCESS")
    pq.write_table(table, tmp_path / "whole.parquet")
    pq.write_table(table[:2], folder / "day=1" / "a.parquet")
    pq.write_table(table[2:], folder / "b.parquet")
    pq.write_table(table[:0], folder / "c.parquet")
    zipped = write(tmp_path, gzip.compress((tmp_path / "whole.parquet").read_bytes()), "whole.gz")
    for location in (tmp_path / "whole.parquet", zipped, folder, tmp_path / "log*/**/*.parquet"):
        assert histories(location) == EXPECTED
    assert times(zipped) == [second * SECOND for second in seconds]


def test_typed_ids_become_their_plain_text(tmp_path):
    user = uuid.UUID(int=5)
    columns = {"user": pa.array([user.bytes] * 2, pa.uuid()), "item": [7.0, float("nan")]}
    pq.write_table(pa.table(columns | {"date": [date(2023, 11, 14)] * 2}), tmp_path / "a")
    assert histories(tmp_path / "a") == {str(user): ["7"]}
    assert times(tmp_path / "a") == [(NOON - 43_200) * SECOND]
    mixed = (
        '{"user": 7, "item": 12345678901234567890123, "ts": 2}\n{"user": "7", "item": 0, "ts": 1}'
    )
    assert histories(write(tmp_path, mixed)) == {"7": ["0", "12345678901234567890123"]}
