"""Find numbered code columns, such as dx1 to dx25, and turn their cells into rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from phenokin.records.io.database import quote_identifier
from phenokin.records.io.header_detection import normalize_name
from phenokin.records.schema import TableQuery

# Patterns on normalized names, without the column's number.
_PREFIX = "(icd(9|10)?(cm)?|i10|other|oth|secondary|sec)?"
_STEM_PATTERNS = {
    "diagnosis": f"{_PREFIX}(dx|diag|diagnosis|dgns)(code|cd)?|icd(9|10)?(cm)?(code|cd)?",
    "procedure": f"{_PREFIX}(pr|px|proc|procedure|prcdr|cpt|hcpcs|opertn)(code|cd)?",
    "drug": "(drug|med|medication|rx|ndc)(name|code)?",
}
_PRINCIPAL_PREFIX = "(principal|prncpal|primary|main)"


def find_code_columns(
    header: Iterable[str], kind: str = "diagnosis", column_name: str = "code"
) -> list[str]:
    """Return the numbered columns for codes of `kind`, and any unnumbered principal column.

    Parameters
    ----------
    header : iterable of str
    kind : {"diagnosis", "procedure", "drug"}
    column_name : str
        The plain column that they stand for, which may be numbered too.

    Examples
    --------
    >>> find_code_columns(["MRN", "primary_dx", "DX01", "DX02", "dx1_poa", "icd9", "icd10"])
    ['primary_dx', 'DX01', 'DX02']
    """
    if kind not in _STEM_PATTERNS:
        return []
    stem_pattern = f"{_STEM_PATTERNS[kind]}|{column_name}"
    names = {name: normalize_name(name) for name in header}
    # A series starts at 1 or 2, which tells `icd10` the tenth column from `icd10` the version.
    stems = {
        match[1]
        for name in names.values()
        if (match := re.fullmatch(f"({stem_pattern})0?[12]", name))
    }
    if not stems:
        return []
    pattern = rf"({'|'.join(stems)})(\d\d?)?|{_PRINCIPAL_PREFIX}({stem_pattern})|{column_name}"
    return [name for name, normalized in names.items() if re.fullmatch(pattern, normalized)]


def unpivot_columns(table: TableQuery, columns: Sequence[str], output: str = "code") -> TableQuery:
    """Replace `columns` with `output`, in one row for each distinct value that a row has.

    A row with no value becomes one row in which `output` is NULL, so that it is counted.
    """
    names = ", ".join(map(quote_identifier, columns))
    is_numeric = not table.numeric_columns.isdisjoint(columns)
    return replace(
        table,
        sql=f"""SELECT * EXCLUDE ({names}), unnest(
            CASE WHEN coalesce({names}) IS NULL THEN [NULL::VARCHAR]
            ELSE list_distinct([{names}]) END
        ) AS {quote_identifier(output)} FROM {table}""",
        numeric_columns=table.numeric_columns.difference(columns)
        | ({output} if is_numeric else set()),
        present_columns=table.present_columns.difference(columns) | {output},
    )
