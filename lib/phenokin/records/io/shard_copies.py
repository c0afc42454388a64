"""Reject a shard that repeats another, such as a second download or a later export."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from phenokin.errors import InputError
from phenokin.records.io.database import quote_identifier
from phenokin.records.io.scans import Scan
from phenokin.records.io.text_queries import build_union

# A shard is taken for a copy if another has this share of its distinct rows.
_MIN_COPY_OVERLAP = 0.9
# Names that a program gives, such as part-00001.
_EXPORTED_NAME_PATTERN = re.compile(r"(?<!\d)00\d")


def validate_distinct_shards(
    scans: Sequence[Scan], names: Sequence[str], fetch_rows: Callable[[str], list[tuple]]
) -> None:
    """Compare the shards' rows on the columns `names`.

    That takes another pass, so files that a program exported are compared only if they have the
    same bytes.
    """
    identical_files = _find_identical_files([s.source for s in scans if isinstance(s.source, Path)])
    scans = [
        scan
        for scan in scans
        if scan.source in identical_files
        or (scan.source and not _EXPORTED_NAME_PATTERN.search(scan.source.name))
    ]
    if len(scans) < 2:
        return
    row_hash = f"hash({', '.join(map(quote_identifier, names))})"
    hashes = build_union(
        [
            f"SELECT {index} AS shard, {row_hash} AS row FROM ({Scan.build_union([scan], names)})"
            for index, scan in enumerate(scans)
        ]
    )
    query = f"""WITH rows AS MATERIALIZED (SELECT DISTINCT * FROM ({hashes})),
        sizes AS (SELECT shard, count(*) AS row_count FROM rows GROUP BY shard)
        SELECT rows.shard, other.shard FROM rows JOIN sizes USING (shard)
        JOIN rows AS other ON rows.row = other.row AND rows.shard <> other.shard
        GROUP BY ALL HAVING count(*) >= {_MIN_COPY_OVERLAP} * min(row_count)
        ORDER BY 1 DESC, 2 LIMIT 1"""
    for index, other_index in fetch_rows(query):
        raise InputError(
            f"{scans[index].source} repeats the rows of {scans[other_index].source}, so it may be "
            "a copy and not a part of the table. Keep one of them, or join them in one file."
        )


def _find_identical_files(paths: list[Path]) -> set[Path]:
    identical_files: set[Path] = set()
    distinct_files: dict[int, list[Path]] = defaultdict(list)  # by size
    for path in paths:
        others = distinct_files[path.stat().st_size]
        if original := next((other for other in others if filecmp.cmp(path, other, False)), None):
            identical_files |= {path, original}
        else:
            others.append(path)
    return identical_files
