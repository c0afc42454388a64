"""Build SQL that turns the columns of a scan into trimmed text, with missing values as NULL."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from phenokin.records.io.database import quote_identifier, quote_literal

# How databases, R, SAS and spreadsheets write a missing value.
MISSING_VALUES = [
    "",
    "NA",
    "N/A",
    "n/a",
    "NULL",
    "null",
    "NaN",
    "nan",
    "NaT",
    "<NA>",
    "#N/A",
    r"\N",
    ".",
]
MISSING_VALUES_SQL = f"({', '.join(map(quote_literal, MISSING_VALUES))})"


def is_numeric_type(data_type: pa.DataType) -> bool:
    data_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return (
        pa.types.is_integer(data_type)
        or pa.types.is_floating(data_type)
        or pa.types.is_decimal(data_type)
    )


def build_text_cast(column: pa.Field) -> str:
    name = quote_identifier(column.name)
    if pa.types.is_floating(column.type):
        # An id column with gaps arrives as 12.0. One that has lost digits gets an exponent.
        exact_limit = 2**53 if pa.types.is_float64(column.type) else 2**24
        return rf"""CASE WHEN isnan({name}) THEN NULL
            WHEN abs({name}) >= {exact_limit} THEN printf('%.15E', {name}::DOUBLE)
            ELSE regexp_replace({name}::VARCHAR, '\.0$', '') END"""
    if pa.types.is_timestamp(column.type) and (zone := column.type.tz):
        if zone[0] in "+-":
            offset = quote_literal(zone.lstrip("+") + ":00")
            return f"(timezone('UTC', {name}) + {offset}::INTERVAL)::VARCHAR"
        return f"timezone({quote_literal(zone)}, {name})::VARCHAR"
    return f"{name}::VARCHAR"


def build_header_filter(headings: Sequence[tuple[str, str]]) -> str:
    """Return a WHERE clause that drops a repeated header, given each column's SQL and heading."""
    if not headings:
        return ""
    # A file that was appended to another may start with a byte-order mark.
    is_header = " AND ".join(
        f"""lower(trim({sql}, ' "\ufeff'))
            IS NOT DISTINCT FROM lower({quote_literal(text.strip())})"""
        for sql, text in headings[-2:]
    )
    sql, text = headings[-1][0], headings[-1][1].strip()
    spellings = ", ".join(map(quote_literal, (text.lower(), text.upper(), text.title())))
    may_be_header = f"contains({sql}, {quote_literal(text)}) OR {sql} IN ({spellings})"
    return f"WHERE CASE WHEN {may_be_header} THEN NOT ({is_header}) ELSE true END"


def build_select(names: Iterable[str], expressions: Mapping[str, str], scan: str) -> str:
    """Return a query on `scan` for `names`, of which those not in `expressions` are NULL."""
    columns = (f"{expressions.get(n, 'NULL::VARCHAR')} AS {quote_identifier(n)}" for n in names)
    return f"SELECT {', '.join(columns)} FROM {scan}"


def build_union(queries: Sequence[str]) -> str:
    """Return UNION ALL of `queries`, as a balanced tree because DuckDB limits a query's depth."""
    if len(queries) == 1:
        return queries[0]
    middle = len(queries) // 2
    return f"({build_union(queries[:middle])}) UNION ALL ({build_union(queries[middle:])})"


def build_trimmed_query(names: Iterable[str], query: str) -> str:
    return f"SELECT {', '.join(map(_build_trim_sql, names))} FROM ({query})"


def _build_trim_sql(name: str) -> str:
    def build_cleanup_sql(text: str) -> str:
        # An id column with gaps is often saved as 12.0, which must still join with 12.
        integer_case = (
            rf"WHEN suffix({text}, '.0') THEN regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
        )
        return f"""CASE WHEN {text} IN {MISSING_VALUES_SQL} THEN NULL
            {integer_case if name.endswith("_id") else ""} ELSE {text} END"""

    column = quote_identifier(name)
    return f"""CASE WHEN {column} < '!' OR suffix({column}, ' ')
        THEN {build_cleanup_sql(f"trim({column})")}
        ELSE {build_cleanup_sql(column)} END AS {column}"""
