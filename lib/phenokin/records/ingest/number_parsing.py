"""Parse numbers that are written with a decimal point or a decimal comma."""

import pandas as pd

_NUMBER_PATTERNS = {
    ".": r"[+-]?(\d+\.?\d*|\.\d+|[1-9]\d{0,2}(,\d{3})+(\.\d+)?)([eE][+-]?\d{1,2})?",
    ",": r"[+-]?(\d+(,\d+)?|,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)([eE][+-]?\d{1,2})?",
}


def parse_numbers(texts: pd.Series) -> pd.Series:
    """Return each text as a float, or NaN.

    A text such as `1,234` has two values. It takes the decimal mark that the other texts use, and
    is NaN if they use both or neither. `1.234` has a decimal point unless they use only commas.

    >>> parse_numbers(pd.Series(["7,2", "1,234", "n/a"])).tolist()
    [7.2, 1.234, nan]
    >>> parse_numbers(pd.Series(["7.2", "1,234"])).tolist()
    [7.2, 1234.0]
    """
    texts = (
        texts.str.normalize("NFKC")
        .str.replace("^[\N{MINUS SIGN}\N{EN DASH}]", "-", regex=True)
        .str.replace(r"(?<=\d) (?=\d{3}\b)", "", regex=True)
    )

    def parse_with_mark(decimal_mark: str, group_mark: str) -> pd.Series:
        matches = texts.where(texts.str.fullmatch(_NUMBER_PATTERNS[decimal_mark]))
        return matches.str.replace(group_mark, "").str.replace(decimal_mark, ".").astype(float)

    with_point, with_comma = parse_with_mark(".", ","), parse_with_mark(",", ".")
    uses_point = (with_point.notna() & with_comma.isna()).any()
    uses_comma = (with_comma.notna() & with_point.isna()).any()
    if uses_comma and not uses_point:
        return with_comma
    numbers = with_point.fillna(with_comma)
    if uses_point == uses_comma:
        numbers = numbers.mask(with_point.notna() & with_comma.notna() & texts.str.contains(","))
    return numbers
