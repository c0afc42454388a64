"""Combine the rows of several queries."""

from collections.abc import Sequence

from phenokin.records.schema import TableQuery


def concatenate_queries(queries: Sequence[TableQuery]) -> TableQuery:
    """Return the rows of all `queries`, with columns matched by name and NULL where absent."""
    return TableQuery(
        " UNION ALL BY NAME ".join(map(str, queries)),
        " and ".join(dict.fromkeys(query.origin for query in queries)),
        frozenset().union(*(query.numeric_columns for query in queries)),
    )
