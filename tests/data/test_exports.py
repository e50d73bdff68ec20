"""Logs as spreadsheets, pandas and Spark save them. Each is read rightly, or refused by cause."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.helpers import as_csv, histories, prepared, sequences, write
from tta4sr import InputError, limits
from tta4sr.ingest import files

START = datetime(2024, 3, 14, 7, 5, tzinfo=UTC)
# Five hours apart, so that days hold several events. The file has them newest first.
EXPECTED = {str(u): [str(20 + (u + 3 * n) % 7) for n in range(5)] for u in range(1, 6)}
ROWS = [
    (int(user), int(item), START + timedelta(hours=5 * n, minutes=int(user)))
    for user, items in EXPECTED.items()
    for n, item in enumerate(items)
][::-1]


def text(template, header=None):
    rows = [
        template.format(u=u, i=i, t=t, s=int(t.timestamp()), n=n, hhmm=t.hour * 100 + t.minute)
        for n, (u, i, t) in enumerate(ROWS, 1)
    ]
    return "\n".join([header, *rows] if header else rows) + "\n"


def with_notes(separator, notes):
    header, *rows = text("{u},{i},{s}", "user,item,time,note").replace(",", separator).splitlines()
    noted = [f"{row}{separator}{notes.get(n, 'fine')}" for n, row in enumerate(rows)]
    return "\n".join([header, *noted]) + "\n"


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log.csv"))
    return content.getvalue()


def table(**changes):
    users, items, times = zip(*ROWS, strict=True)
    return pa.table({"user": users, "item": items, "time": times} | changes)


def parquet(content, **options):
    pq.write_table(content, file := io.BytesIO(), **options)
    return file.getvalue()


CLEAN = text("{u},{i},{s}", "user,item,time")
BY_NUMBER = {"user": "1", "time": "2", "item": "3"}
DECIMALS = [Decimal(item) for _, item, _ in ROWS]
DATED = "user,item,date,time"


def pattern(date_format):
    return {"date_format": date_format}


READ = {
    "float ids": (text("{u}.0,{i}.00,{s}.0", "user,item,time") + ",20.0,1\n", {}),
    "some float ids": (CLEAN.replace(",23,", ",23.0,", 2), {}),
    "float ids in json": (text('{{"user": {u}.0, "item": "{i}.0", "time": {s}}}'), {}),
    "a first row like the column numbers": (text("{u},{s},{i},2,1,3"), BY_NUMBER),
    "a mostly empty last column": (text("{u},{s},{i},").replace(",\n", ",x\n", 1), BY_NUMBER),
    "two stray quotes": (with_notes("\t", {2: '"so good', 9: 'a 12"'}), {}),
    "one stray quote": (with_notes("\t", {2: '"so good'}), {}),
    "stray quotes and pipes": (with_notes("|", {2: '"so good', 9: 'a 12"'}), {}),
    "spark's quotes": (with_notes(",", {3: r'"a \"big\", red pan"', 4: r'"C:\\"'}), {}),
    "date and hhmm": (text("{u},{i},{t:%Y%m%d},{t:%H%M}", "user,item,date,time"), {}),
    "date and a number": (text("{u},{i},{t:%Y-%m-%d},{hhmm}", "user,item,Date,Time"), {}),
    "date and hhmmss": (text("{u},{i},{t:%d.%m.%Y},{t:%H%M%S}", "user,item,date,time"), {}),
    "order time": (text("{u},{i},{t:%F},{t:%H:%M}", "user,item,order_date,order_time"), {}),
    "another date's name": (text("{u},{i},{t:%F},{hhmm}", "user,item,visit_date,time"), {}),
    "date and hour": (text("{u},{i},{t:%F},{t:%H}", "user,item,order_date,hour"), {}),
    "a pattern for the date": (text("{u},{i},{t:%d|%m|%Y},{hhmm}", DATED), pattern("%d|%m|%Y")),
    "a pattern for both": (
        text("{u},{i},{t:%d.%m.%Y},{t:%Hh%M}", DATED),
        pattern("%d.%m.%Y %Hh%M"),
    ),
    "a full time and its hour": (text("{u},{i},{t:%F %T},{t:%H}", "user,item,date,hour"), {}),
    "a count and its hour": (text("{u},{i},{s},{t:%H}", "user,item,date,hour"), {}),
    "a part of the day": (text("{u},{i},{t:%F %T},Morning", "user,item,date,time_of_day"), {}),
    "a counter and a date": (text("{u},{i},{t:%F},{t:%d%H%M}0", DATED), {}),
    "a date that rows lack": (text("{u},{i},{s}", "user,item,time,date"), {}),
    "stray quotes and uneven rows": (with_notes("\t", {2: '"so', 4: "a\t", 9: 'a 12"'}), {}),
    "stray quotes and month names": (
        text("{u};{i};{t:%d-%b-%Y %R};n{n}.", "user;item;time;note")
        .replace("n3.", '"so good')
        .replace("n9.", 'a 12"'),
        {},
    ),
    "a value of several lines": (with_notes(";", {2: '"one;\ntwo; and; three"'}), {}),
    "a review with numbers": (with_notes(",", {2: '"Sizes:\n8, 9, 10, all small"'}), {}),
    "a review with a date": (with_notes(",", {2: '"Hi,\nme, again, 2024-01-05, ok\nbye"'}), {}),
    "notes as wide as the header": (f"Export,by,Kim\n{CLEAN}", {}),
    "hhmm after the date": (text("{u},{i},{t:%Y%m%d %H%M}", "user,item,time"), {}),
    "hhmmss after the date": (text("{u},{i},{t:%Y-%m-%d %H%M%S}", "user,item,time"), {}),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    "cp1252": (with_notes(",", {20: "crème €"}).encode("cp1252"), {"encoding": "cp1252"}),
    "bzip2": (bz2.compress(CLEAN.encode()), {}),
    "xz": (lzma.compress(CLEAN.encode()), {}),
    "zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
    "zip from a mac": (zipped(**{"a/log.csv": CLEAN, "__MACOSX/a/._log.csv": "x"}), {}),
    "decimal ids": (parquet(table(item=pa.array(DECIMALS, pa.decimal128(38, 10)))), {}),
    "wide decimal ids": (parquet(table(item=pa.array(DECIMALS, pa.decimal256(50, 2)))), {}),
    "a fixed offset": (parquet(table(time=table()["time"].cast(pa.timestamp("s", "-03:30")))), {}),
    "old timestamps": (parquet(table(), use_deprecated_int96_timestamps=True), {}),
    "dropped users": (CLEAN + text("guest,{i},{s}\n-1.0,{i},{s}"), {"drop_user": ("guest", "-1")}),
}


@pytest.mark.parametrize(("content", "options"), READ.values(), ids=READ)
def test_an_export_gives_the_clean_log(tmp_path, content, options):
    assert histories(write(tmp_path, content, "log"), **options) == EXPECTED


FAR = pa.array([datetime(9000, 1, 1), *table()["time"].to_pylist()[1:]], pa.timestamp("us"))
TOO_LATE = pa.array([1_710_000_000 * 10**9] * len(ROWS), pa.timestamp("ms"))
REFUSED = {
    "rounded ids": (CLEAN.replace(",23,", ",4.00638E+12,"), "spreadsheet .* ids as text"),
    "rounded with a comma": (CLEAN.replace(",", ";").replace(";23;", ";4,01E+12;"), "rounded"),
    "rounded floats": (parquet(table(item=[2.0**60] * len(ROWS))), "rounded as floats"),
    "rounded in json": (text('{{"user": {u}, "item": 1.23457E+11, "time": {s}}}'), "rounded"),
    "rounded with a point": (CLEAN.replace(",23,", ",9100000000000012.0,"), "rounded"),
    "no time of day": (text("{u},{i},{t:%F},{t:%H.%M}", DATED), "not in the order of 'date'"),
    "a duration": (parquet(table(time=[timedelta(hours=1)] * len(ROWS))), "holds duration"),
    "a table with prices": (text("{n} {u} {i} {i}.5 {u}"), "--format"),
    "not movielens": (text("{u}::{s}::{i}::7"), "column names or numbers"),
    "a numbered table": (text("{n} {u} {i} 4 {s}"), "--format .* names or numbers"),
    "a table of small numbers": (text("{n} {u} {i} 4 {t:%y%m%d}"), "--format"),
    "a list column": ('user,items\n1,"[20, 21]"\n', "'items' holds lists"),
    "lists in cells": (text('{u},"[{i}, {n}]",{s}', "user,item,time"), "cells hold lists"),
    "parquet lists": (parquet(table(item=[[1]] * len(ROWS))), "holds lists"),
    "utf-16": (CLEAN.encode("utf-16"), "row 1: .* --encoding utf-16"),
    "baskets in cells": (
        CLEAN + text('{u},"{i},2{u},2{n}",{s}'),
        "cells hold lists, such as '20,",
    ),
    "two stray quotes": (
        with_notes(",", {2: '"so good', 9: 'a 12"'}),
        "row 4: a quoted value holds the next 7",
    ),
    "stray quotes on neighbours": (with_notes(",", {2: '"so', 3: 'a 12"'}), "row 4: a quoted"),
    "stray quotes and a row without a time": (
        with_notes(",", {2: '"so good', 9: 'a 12"'}).replace("1710436200", ""),
        "row 4: a quoted",
    ),
    "stray quotes in ids": (
        CLEAN.replace("5,24,", '5,"24,').replace("4,20,", '4,20",'),
        "row 4: a quoted",
    ),
    "stray quotes and a counter": (
        'user,item,time\nu,"a,1\nu,b,2\nu,c",3\n',
        "row 2: a quoted",
    ),
    "stray quotes in sequences": ('u,1,"2,3\nv,2,3,4,5\nw,1",2,4\n', "row 1: a quoted"),
    "rows above the header": (f"1,20,1710000000\n{CLEAN}", "row 2: this header has rows of data"),
    "utf-16 without its mark": (CLEAN.encode("utf-16-le"), "--encoding"),
    "cp1252": (with_notes(",", {20: "crème"}).encode("cp1252"), "row 22: .* --encoding cp1252"),
    "a workbook": (zipped(**{"[Content_Types].xml": "", "xl/a.xml": ""}), "Excel workbook"),
    "two files in a zip": (zipped(a=CLEAN, b=CLEAN), "zip archive of 2 files; unpack"),
    "a tar archive": (tarred(), "tar archive; unpack"),
    "a pickle": (b"\x80\x04N.", "pickle, which is never opened"),
    "cut xz": (lzma.compress(CLEAN.encode())[:-20], "xz data is cut short"),
    "a cut time": (CLEAN[:-6], "row 26: .* cut short"),
    "a cut date": (text("{u},{i},{t:%F %T}", "user,item,time")[:-11], "row 26: "),
    "the wrong unit": (parquet(table(time=TOO_LATE)), "row 1: .* not between 1678 and 2261"),
    "the wrong unit beside an hour": (
        parquet(table(date=TOO_LATE, hour=[1] * len(ROWS)).drop_columns("time")),
        "row 1: .* not between 1678 and 2261",
    ),
    "a time that wraps": (
        parquet(table(time=FAR), use_deprecated_int96_timestamps=True),
        "row 1: the time '9000",
    ),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_what_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        histories(write(tmp_path, content, "log"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            text("{u},{i},{t:%F},{t:%R}", "user,item,date,delivery_time"),
            "'delivery_time' is unused",
        ),
        (text("{n} {u} {i} {u} {i}"), "each line was read as a user and their items"),
        (CLEAN + '1,"[20, 21]",1710000000\n', "'[20, 21]' was read as one item id"),
        (CLEAN + "1,20.0,1710000000\n1,2.5,1710000000\n", "20 and 20.0 were read as two items"),
    ],
)
def test_a_doubtful_reading_is_named(tmp_path, caplog, content, message):
    assert histories(write(tmp_path, content)) and message in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        as_csv([*[("u", n, "12/14/2016") for n in range(12)], ("u", "z", "1/2/2017")]),
        as_csv(
            [
                *[("u", n, "2017-01-09T10:00:00.5") for n in range(12)],
                ("u", "z", "2017-01-10T10:00:00"),
            ]
        ),
        as_csv(
            [
                ("u", "x" * 239 + "mustard", 1),
                ("u", "1e+05", 2),
                ("u", "[1] Mug [red]", 3),
                ("u", "z", 4),
            ]
        ),
        "FEA1,a\nu,z\n",
        "".join(f"{u} 1 {' '.join(map(str, range(u, u + 4 + u % 3)))}\n" for u in range(30))
        + "u 1 2 3 4 z",
    ],
)
def test_ordinary_logs_are_not_taken_for_damaged_ones(tmp_path, content):
    assert histories(write(tmp_path, content))["u"][-1] == "z"


def test_a_point_that_belongs_to_the_ids_stays(tmp_path):
    assert histories(write(tmp_path, "user,item,time\nu,1.0,1\nu,1.5,2\nu,1,3\n")) == {
        "u": ["1.0", "1.5", "1"]
    }


def test_a_jobs_folder_is_read_without_its_markers_and_with_its_partitions(tmp_path):
    for user, item, time in ROWS:
        content = f"item,time\n{item},{time:%H:%M}\n"
        write(tmp_path, content, f"log/user={user}/dt={time:%F}/part-{item}.csv")
    for name in "_SUCCESS", "_committed_7", "desktop.ini", "Thumbs.db", ".a.crc", "_temporary/a":
        write(tmp_path, b"\xff\x00", f"log/{name}")
    assert histories(tmp_path / "log") == histories(tmp_path / "log/*") == EXPECTED
    write(tmp_path, "{}", "log/_delta_log/0.json")
    for location in "log", "log/user=1/*":
        with pytest.raises(InputError, match="is a Delta table"):
            histories(tmp_path / location)


def test_a_date_may_exist_only_in_folder_names(tmp_path):
    for day, item in (9, "a"), (10, "b"):
        write(tmp_path, f"user,item\nu,{item}\n", f"log/year=2024/month=3/day={day}/part.csv")
    assert histories(tmp_path / "log") == {"u": ["a", "b"]}


def test_placeholder_users_are_dropped_and_heavy_ones_named(tmp_path, caplog):
    assert histories(write(tmp_path, CLEAN)) and not caplog.text
    nobodies = ["NULL", "None", "NaN", r"\N", "-1"]
    rows = [(user, 20, 1_710_000_000) for user in nobodies + ["anon"] * 70]
    log = write(tmp_path, CLEAN + as_csv(rows))
    assert histories(log).keys() == {*EXPECTED, "anon"}
    assert all(user in caplog.text for user in nobodies) and "--drop-user" in caplog.text
    assert "'anon' has 74% of the rows" in caplog.text
    dataset = prepared(log, tmp_path, min_count=1, drop_user={"-1", "anon"})
    assert sequences(dataset) == EXPECTED
    assert dataset.manifest["dropped"] == {"dropped_user": 71, "placeholder_user": 4}


def test_a_log_without_an_order_says_so(tmp_path, capsys):
    prepared(write(tmp_path, text("{u},{i},2024-03-14", "user,item,time")), tmp_path, min_count=1)
    assert "the log has no order to predict" in capsys.readouterr().err


def test_titles_share_the_logs_encoding_and_id_spelling(tmp_path):
    titles = write(tmp_path, "item,title\n20.0,Crème\n".encode("cp1252"), "titles.csv")
    log = write(tmp_path, CLEAN)
    dataset = prepared(log, tmp_path, min_count=1, titles=titles, encoding="cp1252")
    assert pl.read_parquet(f"{dataset.location}/items.parquet").row(0)[1:3] == ("20", "Crème")


@pytest.mark.parametrize(
    "frame",
    [
        table(),
        pl.from_arrow(table()),
        table().to_pandas().set_index("user"),
        table().to_pandas().set_index("user", drop=False),
        pl.from_arrow(table()).with_columns(other=pl.Series([object()] * len(ROWS))),
        table().to_pandas().astype({"user": float, "item": "category"}),
        table().to_pandas().assign(user=[u if u % 2 else str(u) for u, _, _ in ROWS]),
    ],
    ids=[
        "arrow",
        "polars",
        "an index",
        "an index and its column",
        "an unused object",
        "floats and categories",
        "mixed objects",
    ],
)
def test_a_frame_is_a_log(tmp_path, frame):
    assert sequences(prepared(frame, tmp_path, min_count=1)) == EXPECTED


def test_lines_and_expansion_have_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 400)
    monkeypatch.setattr(limits, "LINE_LENGTH", 1000)
    monkeypatch.setattr(limits, "ANY_EXPANSION_UP_TO", 10_000)
    for row, lines in (2, CLEAN[:15]), (1301, CLEAN * 50):
        with pytest.raises(InputError, match=f"row {row}: the line is longer than the limit"):
            histories(write(tmp_path, f"{lines}1,{'x' * 1001},1\n{CLEAN}"))
    bomb = (CLEAN + "1,20,1710000000\n" * 20_000).encode()
    many = parquet(pa.table(dict.fromkeys(("user", "item", "time"), [1] * 500_000)))
    for content in gzip.compress(bomb), lzma.compress(bomb), zipped(a=bomb), many:
        with pytest.raises(InputError, match="expands to over 250 times its size"):
            histories(write(tmp_path, content))
