import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenokin.errors import InputError
from phenokin.records.io import date_parsing
from phenokin.records.io.database import open_connection

EPOCH = datetime.date(1970, 1, 1)
PATTERNS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%m/%d/%Y",
    "%m/%d/%Y %I:%M %p",
    "%d/%m/%y",
    "%d-%b-%y",
    "%d%b%Y:%H:%M:%S",
    "%A, %B %d, %Y",
    "%a %b %d %H:%M:%S %Y",
    "%Y-%m-%d %H:%M:%S+00:00",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%dT%H:%M:%S-08:00",
    "%d/%m/%Y %H:%M:%S UTC",
]


def parse_dates(texts, date_format=None):
    with open_connection(rows=pd.DataFrame({"at": range(len(texts)), "date": texts})) as connection:
        parts = connection.sql(
            f"SELECT {date_parsing.build_date_sql('date')} AS day, "
            f"{date_parsing.build_time_sql('date')} AS clock "
            'FROM rows ORDER BY "at"'
        ).df()
    days = date_parsing.parse_days(parts["day"].astype("string"), date_format, "visits.csv")
    clocks = date_parsing.parse_times(parts["clock"].astype("string"))
    return [EPOCH + datetime.timedelta(int(day)) for day in days], clocks.tolist()


@given(
    st.lists(
        st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2060, 1, 1)), max_size=4
    ),
    st.sampled_from([pattern for pattern in PATTERNS if "%y" not in pattern]),
)
def test_parse_days_round_trips_any_timestamp(timestamps, pattern):
    timestamps = [*timestamps, datetime.datetime(2020, 1, 15, 23, 30)]  # determines the field order
    assert parse_dates([timestamp.strftime(pattern) for timestamp in timestamps])[0] == [
        timestamp.date() for timestamp in timestamps
    ]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_date_format_preserves_day_and_time(pattern):
    days, clocks = parse_dates([datetime.datetime(2020, 1, 15, 23, 30).strftime(pattern)])
    assert days == [datetime.date(2020, 1, 15)]
    assert clocks == [23 * 3600 + 30 * 60 if "%M" in pattern else date_parsing.END_OF_DAY]


def test_ambiguous_dates_error_names_date_format():
    texts = ["03/04/2020", "05/05/2020"]
    with pytest.raises(InputError, match=r"visits\.csv: '03/04/2020' could be.*date_format"):
        parse_dates(texts)
    assert parse_dates(texts, "day-first")[0][0] == datetime.date(2020, 4, 3)
    assert parse_dates(texts, "month-first")[0][0] == datetime.date(2020, 3, 4)
    assert parse_dates(["05/05/2020"])[0] == [datetime.date(2020, 5, 5)]
    with pytest.raises(InputError, match="could be"):
        parse_dates(["20-01-15"])
    assert parse_dates(["20-01-15 10:00"], "%y-%m-%d %H:%M")[0] == [datetime.date(2020, 1, 15)]


def test_iso_dates_are_never_read_day_first():
    assert parse_dates(["2020-03-04"], "day-first")[0] == [datetime.date(2020, 3, 4)]


@pytest.mark.parametrize("texts", [["15/01/2020", "01/16/2020"], ["202011"], ["43845"], ["soon"]])
def test_parse_days_rejects_mixed_or_unknown_formats(texts):
    with pytest.raises(InputError, match="cannot be read as a date"):
        parse_dates(texts)


def test_date_format_accepts_excel_and_rejects_invalid_pattern():
    assert parse_dates(["43845.5"], "excel")[0] == [datetime.date(2020, 1, 15)]
    with pytest.raises(InputError, match="`read: date_format` is 'dmy'"):
        parse_dates(["15/01/2020"], "dmy")


@given(
    st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2026, 1, 1)), max_size=4),
    st.sampled_from(["%d-%b-%y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]),
)
def test_two_digit_years_round_trip(dates, pattern):
    dates = [*dates, datetime.date(1999, 1, 15)]  # determines the field order
    assert parse_dates([date.strftime(pattern) for date in dates])[0] == dates


def test_two_digit_year_is_never_far_in_the_future():
    for text, date_format in ("31-Mar-65", None), ("31/03/65", None), ("65.31.03", "%y.%d.%m"):
        assert parse_dates([text], date_format)[0] == [datetime.date(1965, 3, 31)]


def test_two_digit_year_that_may_come_first_is_ambiguous():
    texts = ["19/12/25", "20/03/31", "21/01/05"]
    with pytest.raises(
        InputError, match=r"'19/12/25' could be 19 December 2025 or 25 December 2019"
    ):
        parse_dates(texts)
    assert [date.year for date in parse_dates(texts, "%y/%m/%d")[0]] == [2019, 2020, 2021]
    day_first = ["02/01/20", "15/03/20", "28/11/21"]
    assert [date.year for date in parse_dates(day_first)[0]] == [2020, 2020, 2021]
