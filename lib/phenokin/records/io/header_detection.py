"""Find a table's header row by its required column names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from unicodedata import normalize

from phenokin.errors import InputError

MAX_HEADER_ROWS = 100


def normalize_name(name: object) -> str:
    """Return the same text for `Patient ID`, `PATIENT_ID` and `patientId`."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", str(name))).casefold()


@dataclass(frozen=True)
class ColumnSpec:
    """The columns to read, and the source's names for those that it names differently."""

    required: list[str]
    optional: list[str]
    source_names: Mapping[str, str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.required + self.optional))

    def get_source_name(self, name: str) -> str:
        return self.source_names.get(name, name)

    def find_column_indices(self, row: Sequence[object]) -> dict[str, list[int]]:
        """Return the indices of the cells in `row` that name each column, if there are any."""
        cells = [normalize_name(cell) for cell in row]
        mapped_names = {normalize_name(name) for name in self.source_names.values()}
        indices = {}
        for name in self.names:
            heading = normalize_name(self.get_source_name(name))
            if heading not in cells and normalize_name(name) not in mapped_names:
                heading = normalize_name(name)  # A mapping for all tables may not apply to each.
            if heading in cells and (name in self.source_names or heading not in mapped_names):
                indices[name] = [index for index, cell in enumerate(cells) if cell == heading]
        return indices


class Header(NamedTuple):
    """The location of a header, and the index of each requested column that it names."""

    candidate_index: int
    row_index: int
    column_indices: dict[str, int]
    cells: list[str]


def find_header(
    candidates: Sequence[Sequence[Sequence[object]]],
    column_spec: ColumnSpec,
    origin: str,
    require_unique: bool = False,
) -> Header:
    """Find the first row with every required column, in the candidate that has most columns.

    A candidate is a file's first rows: split by one delimiter, or from one sheet. With
    `require_unique`, only one candidate may have a header.
    """
    matches = []
    closest_row: Sequence[object] = []
    closest_score = (0, 0)
    for candidate_index, rows in enumerate(candidates):
        for row_index, row in enumerate(rows):
            if len(row) == 1 < len(column_spec.required) and closest_row:
                continue  # Every row, under the wrong delimiter: not worth normalizing.
            indices = column_spec.find_column_indices(row)
            if indices.keys() >= set(column_spec.required) and any(cell != "" for cell in row):
                matches.append((candidate_index, row_index, indices))
                break
            if (score := (len(indices), sum(cell != "" for cell in row))) > closest_score:
                closest_row, closest_score = row, score
    if not matches:
        raise InputError(_format_missing_columns(closest_row, column_spec, origin))
    if require_unique and len(matches) > 1:
        raise InputError(f"{origin} has this table on {len(matches)} sheets. Keep it on one.")
    candidate_index, row_index, indices = max(
        matches, key=lambda match: (len(match[2]), len(candidates[match[0]][match[1]]))
    )
    for name, duplicates in indices.items():
        if len(duplicates) > 1:
            source_name = column_spec.get_source_name(name)
            raise InputError(f"{origin} has {len(duplicates)} columns named {source_name!r}.")
    column_indices = {name: index for name, (index,) in indices.items()}
    cells = list(map(str, candidates[candidate_index][row_index]))
    return Header(candidate_index, row_index, column_indices, cells)


def _format_missing_columns(row: Sequence[object], column_spec: ColumnSpec, origin: str) -> str:
    header = ",".join(column_spec.required)
    if not row:
        return f"{origin} is empty. It needs a header such as: {header}"
    absent = [
        name for name in column_spec.required if name not in column_spec.find_column_indices(row)
    ]
    return (
        f"{origin} has no column "
        f"{' or '.join(repr(column_spec.get_source_name(name)) for name in absent)}; "
        f"it has {', '.join(map(str, row))[:300]}. It needs {header}. In the plain layout, name "
        f"your own with `read: columns`, for example {{{absent[0]}: YOUR_COLUMN}}."
    )
