"""Build a DuckDB scan of a delimited text file, with DuckDB's sniffer turned off."""

import csv
import gzip
import io
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import charset_normalizer
import numpy as np

from phenokin.errors import InputError
from phenokin.records.io import size_limits
from phenokin.records.io.header_detection import MAX_HEADER_ROWS, Header
from phenokin.records.io.stray_quotes import find_stray_quotes

DELIMITERS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
BLOCK_BYTES = 1 << 20
_PIECE_BYTES = 1 << 17
_MAX_HEADER_LINE_LENGTH = 100_000
_AFTER_CLOSING_QUOTE = f'{DELIMITERS}"\r\n'.encode()


class _FileProfile(NamedTuple):
    """What one pass over a file's bytes finds."""

    non_ascii_block: bytes  # the first one; empty if the file is ASCII
    line_terminator: str | None  # as DuckDB spells it; None if mixed, or a bare carriage return
    has_quotes: bool
    may_end_in_quotes: bool
    has_irregular_quotes: bool  # around a line break, or closed before the end of a cell


class CsvFile:
    """A delimited text file.

    DuckDB reads only UTF-8 with uniform line terminators, so any other file is transcoded to a
    path from `make_temporary_path`.

    Attributes
    ----------
    path : Path
        The file that DuckDB reads.
    candidates : list of list of list of str
        The first rows, split by each of `DELIMITERS`.
    """

    def __init__(self, path: Path, make_temporary_path: Callable[[], Path]) -> None:
        size_limits.validate_file_size(path)
        self.path, self._origin = path, str(path)
        self._make_temporary_path = make_temporary_path
        self._profile = _profile_file(path)
        self._stray_quote_lines: dict[int, int] = {}  # the first line, by column index
        block = self._profile.non_ascii_block
        # Any encoding that decodes qualifies, and the first wins: valid UTF-8 is rarely a chance.
        matches = charset_normalizer.from_bytes(block, cp_isolation=ENCODINGS, threshold=np.inf)
        match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
        if match is None:
            raise InputError(
                f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."
            )
        # DuckDB recognizes gzip by the lower-case suffix only.
        if match.encoding != "utf_8" or not self._profile.line_terminator or path.suffix == ".GZ":
            self._write_copy(match.encoding, {})
        with self._open_text() as text:
            lines = iter(lambda: text.readline(_MAX_HEADER_LINE_LENGTH), "")
            self._first_lines = list(islice(lines, MAX_HEADER_ROWS))
        self.candidates = [
            [_split_line(line, delimiter) for line in self._first_lines] for delimiter in DELIMITERS
        ]

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self._first_lines))

    def prepare_scan(self, header: Header, required: list[str], unquoted_tsv: bool) -> str:
        """Escape any stray quotes, and return the options of `read_csv` for `path`.

        The columns are named c0, c1 and so on. A stray quote in a `required` column is an error.
        With `unquoted_tsv`, every quote in a tab-separated file is an ordinary character.
        """
        delimiter = DELIMITERS[header.candidate_index]
        header_line = self._first_lines[header.row_index]
        is_unquoted = unquoted_tsv and delimiter == "\t" and '"' not in header_line
        if not is_unquoted:
            self._escape_stray_quotes(header, required)
        quote, profile = "" if is_unquoted else '"', self._profile
        types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(header.cells)))
        # null_padding accepts short rows, but needs one thread if quotes may enclose line breaks,
        # and then reads an unclosed quote to the end of the file. Without it, DuckDB reports that.
        null_padding = is_unquoted or not profile.may_end_in_quotes
        parallel = is_unquoted or not (profile.has_quotes and null_padding)
        # The sniffer (auto_detect) drops rows without an error.
        return f"""auto_detect = false, header = false, skip = {header.row_index + 1},
            columns = {{{types}}}, new_line = '{profile.line_terminator}', delim = '{delimiter}',
            quote = '{quote}', escape = '{quote}', null_padding = {null_padding},
            parallel = {parallel}, hive_partitioning = false"""

    def _escape_stray_quotes(self, header: Header, required: list[str]) -> None:
        if self._profile.has_irregular_quotes:
            with self._open_text() as text:
                delimiter = DELIMITERS[header.candidate_index]
                repairs, ends_in_quotes = find_stray_quotes(text, delimiter, len(header.cells))
            self._stray_quote_lines = {
                column: index + 1
                for index, (columns, _) in reversed(repairs.items())
                for column in columns
                if index > header.row_index
            }
            if repairs:
                self._write_copy("utf-8-sig", {index: line for index, (_, line) in repairs.items()})
            self._profile = self._profile._replace(
                may_end_in_quotes=ends_in_quotes, has_irregular_quotes=False
            )
        required_indices = {header.column_indices.get(name) for name in required}
        for column in sorted(self._stray_quote_lines.keys() & required_indices):
            raise InputError(
                f"{self._origin}, line {self._stray_quote_lines[column]}, column "
                f"{header.cells[column]}: a quote opens the cell and does not close it. Remove the "
                "quote, or export the table with quotes escaped."
            )

    def _open_text(self, encoding: str = "utf-8-sig") -> IO[str]:
        return io.TextIOWrapper(_open_binary(self.path), encoding)

    def _write_copy(self, encoding: str, replaced_lines: dict[int, str]) -> None:
        copy_path = self._make_temporary_path()
        with (
            self._open_text(encoding) as text,
            copy_path.open("w", encoding="utf-8", newline="") as copy,
        ):
            for index, line in enumerate(islice(text, max(replaced_lines, default=-1) + 1)):
                copy.write(replaced_lines.get(index, line))
            shutil.copyfileobj(text, copy)
        self.path, self._profile = copy_path, _profile_file(copy_path)


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _open_binary(path: Path) -> IO[bytes]:
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return open_file(path, "rb")


def _read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of even length that split neither a character nor a CRLF."""
    while block := file.read(BLOCK_BYTES):
        while (block[-1] >= 0x80 or block[-1] == ord("\r")) and (extension := file.read(2)):
            block += extension
        yield block


def _has_irregular_quotes(block: bytes, previous_quote_count: int) -> bool:
    """Return whether a pair of quotes encloses a line break, or is followed by more text."""
    characters = np.frombuffer(block, np.uint8)

    def find_bits(text: np.ndarray, byte_values: bytes) -> np.ndarray:
        bits = np.zeros(8 * (len(block) // 64 + 1), np.uint8)
        for byte in byte_values:
            # In pieces, because a temporary array of a megabyte costs more in page faults.
            for start in range(0, len(text), _PIECE_BYTES):
                piece = np.packbits(text[start : start + _PIECE_BYTES] == byte, bitorder="little")
                bits[start // 8 : start // 8 + len(piece)] |= piece
        return bits.view("<u8")

    # A running XOR of the quotes' bits marks what they enclose: within each word, then across.
    is_enclosed = find_bits(characters, b'"')
    for shift in 1, 2, 4, 8, 16, 32:
        is_enclosed ^= is_enclosed << shift
    parities = is_enclosed >> 63
    starts_enclosed = np.bitwise_xor.accumulate(parities) ^ parities ^ (previous_quote_count % 2)
    is_enclosed = np.where(starts_enclosed, ~is_enclosed, is_enclosed)
    closing_quotes = find_bits(characters[:-1], b'"') & ~is_enclosed
    return bool(
        (is_enclosed & find_bits(characters, b"\n")).any()
        or (closing_quotes & ~find_bits(characters[1:], _AFTER_CLOSING_QUOTE)).any()
    )


def _profile_file(path: Path) -> _FileProfile:
    non_ascii_block, last_quote_opens, is_irregular = b"", False, False
    has_cr, has_only_crlf, quote_count = False, True, 0
    with _open_binary(path) as file:
        for block in _read_blocks(file):
            if not non_ascii_block and not block.isascii():
                non_ascii_block = block
            if b"\r" in block:
                has_cr = True
                counts = map(block.count, (b"\r\n", b"\r", b"\n"))
                has_only_crlf &= len(set(counts)) == 1
            elif b"\n" in block:
                has_only_crlf = False
            if not is_irregular and (quote_count % 2 or b'"' in block):
                is_irregular = _has_irregular_quotes(block, quote_count)
            if (index := block.rfind(b'"')) >= 0:
                quote_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"')))
                last_quote_opens = index == 0 or chr(block[index - 1]) in DELIMITERS + "\n"
    terminator = r"\n" if not has_cr else r"\r\n" if has_only_crlf else None
    may_end_in_quotes = last_quote_opens or quote_count % 2 == 1
    return _FileProfile(
        non_ascii_block, terminator, quote_count > 0, may_end_in_quotes, is_irregular
    )
