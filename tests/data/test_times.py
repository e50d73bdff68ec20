import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.helpers import NOON, SECOND, as_csv, times, write
from tta4sr import InputError
from tta4sr.ingest.dates import format_date, parse_date


def read(folder, *values, **options):
    return times(write(folder, as_csv(("u", "i", f'"{value}"') for value in values)), **options)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{NOON}{zeros}" for zeros in ("", "000", "000000", "000000000", ".0", ",0")),
        "1.6999632e9",
        "1,699,963,200",
        "1.699.963.200",
        "20231114120000",
        "20231114T120000Z",
        "2023-11-14T12:00:00Z",
        "2023-11-14t12:00z",
        "2023-11-14 12:00",
        "2023-11-14 12:00:00,000",
        "2023-11-14 12:00:00.000 UTC",
        "2023-11-14 17:30:00+05:30",
        "2023-11-14 13:00:00+01",
        "2023-11-14T07:00:00-0500",
        "2023/11/14 12:00:00",
        "14.11.2023 12:00",
        "14-11-2023, 12:00",
        "11/14/2023 12:00:00 PM",
        "11/14/23 12:00",
        "11/14/2023, 12:00\u202fPM",
        "2023-11-14 08:30-03:30",
        "14 Nov 2023 12:00",
        "14-Nov-23 12:00",
        "November 14th, 2023 at 12:00pm",
        "Nov. 14, 2023 12:00",
        "Tue, 14 Nov 2023 12:00:00 GMT",
        "Tue Nov 14 04:00:00 -0800 2023",
        "Tue Nov 14 2023 13:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_spellings_of_one_instant(tmp_path, text):
    assert read(tmp_path, text) == [NOON * SECOND]


@pytest.mark.parametrize(
    "text", [f"{NOON}123456789", f"{NOON}.123456789", "2023-11-14T13:00:00.123456789+01:00"]
)
def test_nanoseconds_survive(tmp_path, text):
    exact = NOON * SECOND + 123_456_789
    value = f'"{text}"' if "T" in text else text
    log = write(tmp_path, f'{{"user": 1, "item": 1, "time": {value}}}', "log.jsonl")
    assert read(tmp_path, text) == times(log) == [exact] == [parse_date(text)]


@pytest.mark.parametrize(
    ("values", "date_format", "first"),
    [
        (["03/04/2024", "13/04/2024"], None, "2024-04-03"),
        (["03/04/2024", "3/14/2024 9:05"], None, "2024-03-04"),
        (["03/04/2024"], "day-first", "2024-04-03"),
        (["03/04/2024"], "month-first", "2024-03-04"),
        (["03/04/24"], "year-first", "2003-04-24"),
        (["04/04/2024"], None, "2024-04-04"),
        (["2024|03|04"], "%Y|%d|%m", "2024-04-03"),
        (["03042024"], "%d%m%Y", "2024-04-03"),
        (["20240403"], None, "2024-04-03"),
        (["45244.5"], "excel", "2023-11-14T12:00"),
        (["1500"], "ms", "1970-01-01T00:00:01.5"),
        (["3", "1", "2"], None, "1970-01-01T00:00:03"),
        (["-86400", NOON, NOON], None, "1969-12-31"),
    ],
)
def test_the_column_or_a_flag_settles_the_reading(tmp_path, values, date_format, first):
    assert read(tmp_path, *values, date_format=date_format)[0] == parse_date(first)


def test_date_and_time_in_two_columns(tmp_path):
    assert times(write(tmp_path, "user,item,Date,Time\nu,i,14.11.2023,12:00\n")) == [NOON * SECOND]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["04/04/2024", "03/04/2024"], "row 3.*'03/04/2024' is ambiguous.*day-first.*month-first"),
        (["14/11/23"], "row 2.*ambiguous.*day-first.*year-first"),
        (["13/04/2024", "14/04/2024", "04/15/2024"], "row 4.*cannot be read.*--date-format"),
        (["45244.5"], "row 2.*--date-format excel"),
        ([NOON, "soon", NOON], "row 3.*'soon' is not a number"),
        (["2023-11-14", "2023-02-30"], "row 3.*cannot be read"),
        (["2023-11-14", "9000-12-31"], "row 3.*cannot be read"),
        (["2024-027T10:00"], "row 2.*cannot be read"),
        (["2023-11-14 12:00:00 PST"], "row 2.*cannot be read"),
        ([NOON, NOON * 1000, NOON], "row 3.*is in ms and most are in s"),
        ([NOON * 1000, NOON, NOON * 1000], "row 3.*is in s and most are in ms"),
        ([NOON, NOON, 10**25], "row 4.*not between 1678 and 2261"),
    ],
)
def test_times_that_are_not_guessed(tmp_path, values, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *values)


@settings(derandomize=True, max_examples=200)
@given(st.integers(-(2**63) + 1, 2**63 - 1))
def test_dates_round_trip(time):
    assert parse_date(format_date(time)) == time


@pytest.mark.parametrize("text", ["03/04/2024", "2024", "", "0001-01-01", "9" * 19, "9" * 5000])
def test_unclear_date_options_are_refused(text):
    with pytest.raises(InputError):
        parse_date(text)
