"""Parse dates and times. A column has one format, and a time zone does not change the day."""

import calendar
import datetime
import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from phenokin.errors import InputError

MISSING_DAY = np.iinfo(np.int32).min
END_OF_DAY = 24 * 3600  # An event with no time sorts after that day's timed events.

_TIME_PATTERN = r"\d{1,2}:\d\d(:\d\d)?([.,]\d+)?( ?[AaPp]\.?[Mm]\.?)?"
_TIME_ZONE_PATTERN = r"( ?[A-Z]{1,5}\b)?( ?[+-]\d\d?(:?\d\d)?)?(\[[^]]*\])?"


class _DateFormat(NamedTuple):
    pattern: str  # for strptime, on the result of `_normalize_spelling`
    field_order: str | None = None  # the `date_format` that selects it; None if unambiguous
    guard: str = ""  # a regular expression that the original text must contain
    is_rare: bool = False  # It competes with another format only if its dates are more plausible.


_DATE_FORMATS = [
    _DateFormat("%Y-%m-%d"),
    _DateFormat("%Y%m%d", guard=r"\d{8}"),  # strptime would read 202011 as 1 January
    _DateFormat("%d-%b-%Y"),
    _DateFormat("%b-%d-%Y"),
    _DateFormat("%Y-%b-%d"),
    _DateFormat("%d%b%Y"),
    _DateFormat("%d-%b-%y"),
    _DateFormat("%d%b%y"),
    _DateFormat("%d-%m-%Y", "day-first"),
    _DateFormat("%d-%m-%y", "day-first"),
    _DateFormat("%m-%d-%Y", "month-first"),
    _DateFormat("%m-%d-%y", "month-first"),
    _DateFormat("%y-%m-%d", "%y-%m-%d", guard=r"^\d\d-\d\d-\d\d$"),
    _DateFormat("%y-%m-%d", "%y-%m-%d", guard=r"^\d\d[./]\d\d?[./]\d\d?$", is_rare=True),
]
# The lowest and highest dates of databases and spreadsheets, which stand for "none".
_PLACEHOLDER_DATES = (
    "0000-00-00 0001-01-01 1753-01-01 1800-01-01 1899-12-30 1899-12-31 1900-01-00 1900-01-01 "
    "2079-06-06 2099-12-31 2999-01-01 2999-12-31 3000-01-01 4712-12-31 9999-01-01 9999-09-09 "
    "9999-12-30 9999-12-31 9999-99-99"
)
_PLACEHOLDER_SERIALS = ["0", "1", "2", "2958465"]  # a spreadsheet's numbers for such dates
_PIVOT_YEAR = 1969  # the earliest that strptime gives for a two-digit year


def build_date_sql(column: str) -> str:
    """Return SQL for the date without its time, which has few distinct values to parse."""
    return f"""CASE WHEN NOT contains({column}, ':') THEN {column}
        WHEN {column} LIKE '____-__-_____:%' THEN left({column}, 10)
        ELSE regexp_replace({column}, '(T|:|,? +(at )?){_TIME_PATTERN}{_TIME_ZONE_PATTERN}', '')
            END"""


def build_time_sql(column: str) -> str:
    """Return SQL for the time of day as text, or NULL."""
    return f"""CASE WHEN NOT contains({column}, ':') THEN NULL
        WHEN {column} LIKE '____-__-__ __:__:__' THEN right({column}, 8)
        ELSE regexp_replace(regexp_extract({column}, '[T :]({_TIME_PATTERN})', 1), '[.,]\\d+', '')
            END"""


def parse_times(texts: pd.Series) -> np.ndarray:
    """Return seconds since midnight, which only order the visits of one day."""
    parts = texts.str.lower().str.extract(r"(\d+):(\d+)(?::(\d+))? ?([ap])?")
    hours, minutes, seconds = (parts[group].astype(float).fillna(0) for group in range(3))
    hours = hours.where(parts[3].isna(), hours % 12 + 12 * parts[3].isin(["p"]).astype(int))
    clocks = (hours * 3600 + minutes * 60 + seconds).where(parts[0].notna(), END_OF_DAY)
    return clocks.to_numpy(np.int32)


def find_placeholders(texts: pd.Series) -> pd.Series:
    """Return whether each text is a placeholder such as 1900-01-01 or 12/31/9999."""
    if texts.isna().all():
        return texts.notna()
    return _normalize_spelling(texts).isin(_list_placeholder_spellings())


@cache
def _list_placeholder_spellings() -> list[str]:
    spellings = [*_PLACEHOLDER_SERIALS]
    for year, month, day in (text.split("-") for text in _PLACEHOLDER_DATES.split()):
        names = calendar.month_abbr[int(month) : int(month) + 1]
        months = {month, str(int(month)), *(name.lower() for name in names)}
        for fields in product([year], months, {day, str(int(day))}):
            for ordered in (fields, fields[::-1], (*fields[1:], year)):
                spellings.append("-".join(ordered))
                spellings += ["".join(ordered)] if min(map(len, fields)) > 1 else []
    return spellings


def parse_days(texts: pd.Series, date_format: str | None, location: str) -> np.ndarray:
    """Return days since 1970 for the distinct texts of one column; `MISSING_DAY` if missing.

    Raise InputError, naming `location`, if no format fits every text, or if two fit and disagree.

    >>> parse_days(pd.Series(["31/01/1970", "2/1/1970"]), None, "visits.csv").tolist()
    [30, 1]
    """
    days = np.full(len(texts), MISSING_DAY, np.int32)
    present = texts.dropna().sort_values()
    if present.empty:
        return days
    complete_parses: list[pd.Series] = []
    partial_parses: list[pd.Series] = []
    for dates, is_rare in _parse_candidate_formats(present, date_format):
        if dates.isna().any():
            partial_parses.append(dates)
        elif not is_rare or all(_is_more_plausible(dates, other) for other in complete_parses):
            complete_parses.append(dates)
        if complete_parses and (date_format or present.str.match(r"\d{4}-").all()):
            break
    if not complete_parses:
        is_parsed = max(partial_parses, key=pd.Series.count).notna()
        example = f" like {present[is_parsed].iloc[0]!r}" if is_parsed.any() else ""
        raise InputError(
            f"{location}: {present[~is_parsed].iloc[0]!r} cannot be read as a date{example}. Write "
            "every date in one format, such as 2020-03-31, or set `read: date_format` to a pattern "
            "such as '%d.%m.%Y', or to 'excel' for a spreadsheet's day numbers."
        )
    dates, *alternatives = complete_parses
    for alternative in alternatives:
        if len(conflicts := present.index[alternative != dates]):
            index = conflicts[0]
            raise InputError(
                f"{location}: {present[index]!r} could be {dates[index]:%d %B %Y} or "
                f"{alternative[index]:%d %B %Y}. Set `read: date_format` to 'day-first', "
                "'month-first' or a pattern such as '%y-%m-%d'."
            )
    days[texts.index.get_indexer(present.index)] = to_days(dates)
    return days


def _is_more_plausible(dates: pd.Series, others: pd.Series) -> bool:
    """Return whether `dates` are closer together than `others`, or only `others` are very old."""
    is_closer = dates.max() - dates.min() < others.max() - others.min()
    return is_closer or others.min().year < _PIVOT_YEAR <= dates.min().year


def _parse_candidate_formats(
    texts: pd.Series, date_format: str | None
) -> Iterator[tuple[pd.Series, bool]]:
    """Yield `texts` parsed with each format that `date_format` allows, and whether it is rare."""
    if date_format == "excel":
        serials = pd.to_numeric(texts, errors="coerce")
        serials = serials.where(serials.between(61, 120_000))
        yield pd.to_datetime(serials, unit="D", origin="1899-12-30"), False
    elif date_format is not None and date_format not in ("day-first", "month-first"):
        yield _parse_with_format(texts, date_format), False
    normalized = _normalize_spelling(texts)
    for pattern, field_order, guard, is_rare in _DATE_FORMATS:
        if date_format is None or field_order in (None, date_format):
            candidates = normalized.where(texts.str.contains(guard))
            yield _parse_pattern(candidates, pattern), is_rare


def _parse_pattern(texts: pd.Series, pattern: str) -> pd.Series:
    """Parse `texts`, reading a two-digit year as next year at the latest."""
    dates = pd.to_datetime(texts, format=pattern, errors="coerce")
    if "%y" not in pattern:
        return dates
    is_future = dates.dt.year > datetime.date.today().year + 1
    return dates.mask(is_future, dates - pd.DateOffset(years=100))


def _normalize_spelling(texts: pd.Series) -> pd.Series:
    """Drop weekdays, ordinals and compact times; abbreviate months; separate fields by hyphens."""
    return (
        texts.str.lower()
        .str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", regex=True)
        .str.replace(r"(?<=\d)(t\d{4,6})?z$|(?<=\d{8})t\d{4,6}$|(?<=^\d{8})\.0$", "", regex=True)
        .str.replace(r"([a-z]{3})[a-z]+", r"\1", regex=True)
        .str.replace(r"[-./, ]+", "-", regex=True)
        .str.strip("-")
    )


def _parse_with_format(texts: pd.Series, pattern: str) -> pd.Series:
    try:
        if not re.search("%[yY]", pattern):
            raise ValueError
        date_pattern = re.sub(r"(T|:|,? +)%[HI]:.*", "", pattern)
        return _parse_pattern(texts, date_pattern)
    except ValueError, re.error:
        raise InputError(
            f"`read: date_format` is {pattern!r}; give 'day-first', 'month-first', 'excel' or a "
            "pattern such as '%d.%m.%Y'."
        ) from None


def to_days(dates: pd.Series) -> np.ndarray:
    days = dates.to_numpy().astype("datetime64[D]")
    return np.where(np.isnat(days), MISSING_DAY, days.astype(np.int64)).astype(np.int32)


def to_dates(days: np.ndarray) -> np.ndarray:
    dates = days.astype("datetime64[D]").astype("datetime64[s]")
    return np.where(days == MISSING_DAY, np.datetime64("NaT", "s"), dates)
