"""Bad input gets one line with the file, the row and a remedy, and costs no earlier output."""

import gzip
import subprocess
import sys

import pytest

from tests.data.helpers import NOON, as_csv, histories, prepared, write
from tta4sr import InputError, limits

GOOD = as_csv((user, item, NOON + item) for user in range(3) for item in range(4))
LONG = as_csv((user, user, NOON) for user in range(5000)).encode()
EVENT = '{"user": 1, "item": 1, "time": 1}\n'
FAULTS = {
    "no item": ("user,thing,time\n1,2,3\n", {}, "row 1: no item column among.*'thing'.*--item"),
    "no time": ("user,item\n1,2\n", {}, "no time column.*--time, or use --format pairs"),
    "wrong flag": (GOOD, {"user": "who"}, "no column 'who' among 'user', 'item', 'time'"),
    "twin columns": ("user,item,Item,time\n1,2,3,4\n", {}, "more than one item column"),
    "one column twice": (GOOD, {"user": "item"}, "one column has two roles"),
    "unnamed": (f"u,i,4,{NOON}\n" * 2, {}, "amazon2014 or movielens.*amazon2018.*--user"),
    "unnamed tabs": (f"1\t2\t4\t{NOON}\n2\t2\t4\t{NOON}\n", {}, "amazon2014 or movielens"),
    "unnamed and wide": (f"1 2 4 0 {NOON}\n2 2 4 0 {NOON}\n", {}, "names or numbers with --user"),
    "bad time": (GOOD + '\n"a\nb",1,1\n1,1,never\n', {}, "row 17: the time 'never'"),
    "short row": (GOOD + "1,1", {}, "row 14: '1,1' has 2 fields where 3"),
    "long row": (GOOD + f"1,a,b,{NOON}\n", {}, "row 14: .* has 4 fields where 3"),
    "long and short": (GOOD + "1,a,2,3\n1,2\n", {}, "row 14: .* has 4 fields where 3"),
    "bad plain time": (GOOD + "1,1,never\n", {}, "row 14: the time 'never'"),
    "cut gzip": (gzip.compress(LONG)[:-9000], {}, "the gzip data is cut short"),
    "latin-1": (LONG + b"Zo\xeb,1,1\n", {}, "row 5002: this is not UTF-8"),
    "cut parquet": (b"PAR1 and no more", {}, "as Parquet.*export it again"),
    "cut json": (EVENT * 1500 + EVENT[:20], {}, "row 1501: .* is not a whole JSON object"),
    "json array": (f"[\n{EVENT},\n[1, 2]]", {}, "row 4: .* is not a whole JSON object"),
    "json list": ('{"user": 1, "item": [1], "time": 1}', {}, "row 1: 'item' holds several"),
    "empty": ("", {}, "holds no events"),
    "header only": ("user,item,time\n", {}, "holds no events"),
    "all filtered": (GOOD, {"since": "2030-01-01"}, r"every row.*\(12 outside dates\)"),
    "bad rating": ("user,item,time,rating\n1,1,1,good\n", {"min_rating": 3}, "row 2: the rating"),
    "no ratings": (GOOD, {"min_rating": 3}, "no rating column.*--rating"),
    "no times to split": ("1 2\n1 3\n", {"split": "time"}, "has no times; use --split last"),
    "empty core": (GOOD, {}, r"--min-count 3 is the highest.*3 users, 4 items, 12 rows"),
}


@pytest.mark.parametrize(("content", "options", "message"), FAULTS.values(), ids=FAULTS)
def test_faults_are_named_and_leave_the_output_whole(tmp_path, content, options, message):
    prepared(write(tmp_path, GOOD), tmp_path, min_count=1)
    log = write(tmp_path, content, "bad.csv")

    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = snapshot()
    with pytest.raises(InputError, match=message) as raised:
        prepared(log, tmp_path, **options)
    assert str(log) in str(raised.value) and "\n" not in str(raised.value)
    assert snapshot() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "03/04/2024"}, "--since: cannot read the date"),
        ({"since": "2024-02-01", "until": "2024-01-01"}, "earlier than --until"),
        ({"test_from": "2024-01-01"}, "need --split time"),
        ({"split": "time", "test_from": "2030-01-01"}, "no user has events.*between 2023-11-14"),
        ({"date_format": "dayfirst"}, "choose from day-first"),
        ({"date_format": "%Y %H"}, "--date-format %Y %H"),
        ({"titles": "absent.tsv"}, "absent.tsv does not exist"),
    ],
)
def test_wrong_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        prepared(write(tmp_path, GOOD), tmp_path, min_count=1, **options)


def test_limits(tmp_path, monkeypatch):
    robot = write(tmp_path, "robot" + " a" * (limits.HISTORY_LENGTH + 1), "robot.txt")
    with pytest.raises(InputError, match="'robot' has 100,001 events and the limit is 100,000"):
        histories(robot)
    monkeypatch.setattr(limits, "CATALOGUE_SIZE", 3)
    with pytest.raises(InputError, match="has 4 items and the limit is 3"):
        prepared(write(tmp_path, GOOD), tmp_path, min_count=1)


def test_wrong_paths_fail_before_the_slow_imports(tmp_path):
    script = """
import sys
from tta4sr import InputError, prepare
from tta4sr.workflows.models import open_dataset, open_model
for call in (open_dataset, open_model, lambda path: prepare(path, out="out")):
    try:
        call("absent")
    except InputError as error:
        print(error)
assert not {"polars", "torch"} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.count("absent does not exist") == 3
