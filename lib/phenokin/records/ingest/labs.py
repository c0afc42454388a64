"""Parse lab values, and classify each result as low, normal, high or unknown."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.records.ingest.number_parsing import parse_numbers
from phenokin.records.ingest.text_table import map_values_to_rows

DERIVED_COLUMNS = ("value_text", "result")
RESULTS = ("unknown", "low", "normal", "high")
_UNKNOWN, _LOW, _NORMAL, _HIGH, _ABNORMAL = range(5)
# HL7's interpretation codes, and the words that laboratories print. The first match applies.
_FLAG_PATTERNS = {
    _LOW: r"[ac]?l[lu]?[*!]*|lo|<|↓+|.*\b(low|below|decreased)\b.*",
    _HIGH: r"[ac]?h[hu]?[*!]*|hi|>|↑+|.*\b(high|above|elevated|increased)\b.*",
    _NORMAL: r"n|norm(al)?|wnl|(with)?in (normal|range|reference).*",
    _ABNORMAL: r"aa?|abn.*|crit.*|panic.*|out of range|[*!]+|y(es)?|true|1",
}
_COMPARATOR_PATTERN = r"^(?:[<>]=?|[≤≥=]|less than|greater than)\s*"


def build_lab_encoder(
    values: dict[str, pd.Series],
) -> Callable[[pa.Table], dict[str, np.ndarray | pa.Array]]:
    """Parse the `values` of a `TextTable`, and return the function that encodes one of its batches.

    That returns the columns value, value_text, unit, low, high, flag and result. `value_text` holds
    a value that is not an exact number, such as `<5` or `negative`.
    """
    texts = values["value"].str.lower()
    # One call, so that all three columns determine the decimal mark.
    all_texts = pd.concat({"value": texts, "low": values["low"], "high": values["high"]})
    parsed = parse_numbers(all_texts.str.replace(_COMPARATOR_PATTERN, "", regex=True))
    numbers = {name: parsed[name] for name in ("value", "low", "high")}
    is_below, is_above = texts.str.match("[<≤]|less"), texts.str.match("[>≥]|greater")
    is_inclusive = texts.str.match("[<>]=|[≤≥]")
    is_exact = numbers["value"].notna() & ~is_below & ~is_above
    is_unparsed = {name: values[name].notna() & numbers[name].isna() for name in ("low", "high")}
    flag_classes = _classify_flags(values["flag"])
    word_classes = _classify_flags(texts.where(texts.isin(["low", "normal", "high"])))
    inexact_texts = pa.array(values["value"].mask(is_exact))

    def encode_batch(batch: pa.Table) -> dict[str, np.ndarray | pa.Array]:
        expand = partial(map_values_to_rows, batch)
        results, lows, highs = (expand(name, per_value) for name, per_value in numbers.items())
        comparators = (expand("value", mask) for mask in (is_below, is_above, is_inclusive))
        by_range = _classify_by_range(results, lows, highs, *comparators)
        # A limit that cannot be parsed is not an open end of the range.
        for name, mask in is_unparsed.items():
            by_range[expand(name, mask)] = _UNKNOWN
        by_flag = expand("flag", flag_classes)
        by_flag = np.where(by_flag == _UNKNOWN, expand("value", word_classes), by_flag)
        by_range[(by_flag == _ABNORMAL) & (by_range == _NORMAL)] = _UNKNOWN
        classes = np.where(np.isin(by_flag, (_UNKNOWN, _ABNORMAL)), by_range, by_flag)
        return {
            "value": np.where(expand("value", is_exact), results, np.nan),
            "value_text": inexact_texts.take(batch["value"]),
            "unit": pa.array(values["unit"]).take(batch["unit"]),
            "low": lows,
            "high": highs,
            "flag": pa.array(values["flag"]).take(batch["flag"]),
            "result": pa.array(RESULTS).take(classes),
        }

    return encode_batch


def find_abnormal_flags(flags: pd.Series) -> np.ndarray:
    """Return whether each flag marks its result as abnormal without giving a direction."""
    return _classify_flags(flags) == _ABNORMAL


def _classify_flags(flags: pd.Series) -> np.ndarray:
    flags = flags.str.lower().str.replace("_", " ")
    matches = [flags.str.fullmatch(pattern).to_numpy(bool) for pattern in _FLAG_PATTERNS.values()]
    return np.select(matches, list(_FLAG_PATTERNS), _UNKNOWN).astype(np.int8)


def _classify_by_range(
    values: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    is_below: np.ndarray,
    is_above: np.ndarray,
    is_inclusive: np.ndarray,
) -> np.ndarray:
    """Classify each row if every number that its value allows has the same class.

    A value such as `<5` is a detection limit, and allows the numbers from 0 to 5.
    """
    is_valid = ~np.isnan(values) & ~(np.isnan(lows) & np.isnan(highs)) & ~(lows > highs)
    smallest = np.where(is_below, np.where(values > 0, 0, -np.inf), values)
    largest = np.where(is_above, np.inf, values)
    is_low = np.where(is_below & ~is_inclusive, largest <= lows, largest < lows)
    is_high = np.where(is_above & ~is_inclusive, smallest >= highs, smallest > highs)
    is_normal = ~(smallest < lows) & ~(largest > highs)
    conditions = [~is_valid, is_low, is_high, is_normal]
    return np.select(conditions, [_UNKNOWN, _LOW, _HIGH, _NORMAL], _UNKNOWN).astype(np.int8)
