"""Find quotes that are part of a cell's text, where a CSV parser would read on into other rows.

An unescaped `"feels dizzy` and a later `cut of 2"` are valid CSV: one cell with line breaks. They
are told from a real one by the next line, which is a row of the same shape.
"""

import re
from collections.abc import Iterable
from itertools import chain, pairwise

_QUOTED_TEXT = r' *"(?:[^"]|"")*+'


def find_stray_quotes(
    lines: Iterable[str], delimiter: str, column_count: int
) -> tuple[dict[int, tuple[list[int], str]], bool]:
    """Find the cells that start with a stray quote.

    Returns
    -------
    repairs : dict of int to (list of int, str)
        By line index, the indices of those cells, and the line with them escaped.
    ends_in_quotes : bool
        Whether the last line is still inside a quoted cell.
    """
    separator = re.escape(delimiter)
    cell_pattern = re.compile(
        rf'(?:^|{separator})({_QUOTED_TEXT}" *(?={separator}|$)|[^{separator}]*)'
    )

    def split_line(line: str) -> list[str]:
        # An empty match at the start would hide the first delimiter.
        return cell_pattern.findall(" " * line.startswith(delimiter) + line)

    nonempty_lines = (
        (index, text) for index, line in enumerate(lines) if (text := line.rstrip("\r\n"))
    )
    repairs, is_in_cell = {}, False
    for (index, line), (_, next_line) in pairwise(chain(nonempty_lines, [(-1, "")])):
        if '"' not in line:
            continue
        cells = split_line('"' * is_in_cell + line)
        columns = [
            column
            for column, cell in enumerate(cells)
            if cell.lstrip(" ").startswith('"') and not re.fullmatch(_QUOTED_TEXT + '" *', cell)
        ]
        if not columns:
            is_in_cell = False
            continue
        is_open = bool(re.fullmatch(_QUOTED_TEXT, delimiter.join(cells[columns[0] :])))
        is_stray = not is_in_cell and len(cells) <= column_count
        if is_stray and is_open:
            next_cells = split_line(next_line)
            is_stray = _has_same_shape(cells, next_cells, column_count) or (
                delimiter == "\t" and _has_tabs_of_row(cells, next_cells, columns[0], column_count)
            )
        is_in_cell = is_open and not is_stray
        if is_stray:
            for column in columns:
                cells[column] = '"' + cells[column].replace('"', '""') + '"'
            repairs[index] = columns, delimiter.join(cells) + "\n"
    return repairs, is_in_cell


def _has_same_shape(cells: list[str], next_cells: list[str], column_count: int) -> bool:
    """Return whether two lines have numbers, such as ids and dates, in the same columns."""
    match_count = sum(
        "9" in (shape := _get_shape(cell)) and shape == _get_shape(next_cell)
        for cell, next_cell in zip(cells, next_cells, strict=False)
    )
    return match_count >= (1 if len(cells) == len(next_cells) == column_count else 2)


def _has_tabs_of_row(
    cells: list[str], next_cells: list[str], open_column: int, column_count: int
) -> bool:
    """Return whether a quoted cell would have to contain tabs, which prose seldom does."""
    if len(cells) == column_count and (len(next_cells) == column_count or next_cells == [""]):
        return True
    return len(next_cells) > max(2, column_count - open_column)


def _get_shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))
