"""Size limits for reading and counting, checked before memory is allocated."""

import shutil
from pathlib import Path

from phenokin._utils.memory import validate_memory
from phenokin.errors import InputError

MAX_FILE_BYTES = 100 * 10**9
MAX_WORKBOOK_BYTES = 200 * 10**6  # a workbook is unpacked whole
MAX_ARCHIVE_BYTES = 200 * 10**9  # after extraction
MAX_ARCHIVE_MEMBERS = 1_000_000
# Tables compress about 10 to 50 times; deflate reaches 1,000 on a run of one byte.
MAX_COMPRESSION_RATIO = 500
_SMALL_ARCHIVE_BYTES = 100 * 10**6
MAX_VOCABULARY = 500_000  # ICD-9-CM and ICD-10-CM together have under 90,000 codes
MAX_PAIRS = 500_000_000
# Lower bounds on memory use, so that no input that could fit is rejected.
BYTES_PER_VALUE = 100  # of a column's distinct values, such as patient ids
BYTES_PER_PAIR = 100


def validate_file_size(path: Path) -> None:
    limit = MAX_WORKBOOK_BYTES if path.suffix.lower() == ".xlsx" else MAX_FILE_BYTES
    if path.stat().st_size > limit:
        raise InputError(
            f"{path} is larger than the limit of {limit / 1e9:g} GB for such a file. "
            "Export fewer patients or columns, as CSV or Parquet."
        )


def validate_archive_size(
    path: Path, byte_count: int, member_count: int, output_directory: Path
) -> None:
    """Reject a zip whose `byte_count` after extraction is implausible, or would fill the disk."""
    plausible_bytes = max(_SMALL_ARCHIVE_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    free_bytes = shutil.disk_usage(output_directory).free
    limit = min(MAX_ARCHIVE_BYTES, plausible_bytes, int(0.9 * free_bytes))
    if byte_count > limit or member_count > MAX_ARCHIVE_MEMBERS:
        raise InputError(
            f"{path} extracts to {byte_count:,} bytes in {member_count:,} files, above the limit "
            f"of {limit:,} bytes or {MAX_ARCHIVE_MEMBERS:,} files. Unzip it yourself."
        )


def validate_value_memory(value_count: int, origin: str) -> None:
    subject = f"The {value_count:,} or more distinct values of a column of {origin}"
    validate_memory(value_count * BYTES_PER_VALUE, subject, "Use fewer patients or more memory.")


def validate_vocabulary_size(code_count: int, subject: str) -> None:
    if code_count > MAX_VOCABULARY:
        raise InputError(
            f"{subject} has {code_count:,} distinct values, above the limit of {MAX_VOCABULARY:,}. "
            "Does the column hold ids or free text? `read: columns` names the right one."
        )


def validate_pair_count(pair_count: int) -> None:
    subject = f"Pairing orders with the diagnoses of their visit ({pair_count:,} pairs)"
    if pair_count > MAX_PAIRS:
        raise InputError(
            f"{subject} exceeds the limit of {MAX_PAIRS:,}. Use a cohort, or coarser "
            "`count_tensor: group_diagnoses` or `group_drugs`."
        )
    validate_memory(
        pair_count * BYTES_PER_PAIR, subject, "Use a cohort, coarser groups or more memory."
    )
