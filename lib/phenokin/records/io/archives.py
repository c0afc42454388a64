"""Extract zip archives, within a size limit and never outside the output directory."""

import lzma
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from phenokin.errors import InputError
from phenokin.records.io import size_limits
from phenokin.records.io.shards import is_hidden

# zipfile raises RuntimeError for a password, and its subclass for an unknown compression method.
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def list_members(path: Path) -> list[PurePosixPath]:
    """Return the relative path of each file that `extract_archive` writes."""
    with _open_archive(path) as archive:
        return list(_index_members(archive, path))


def extract_archive(path: Path, output_directory: Path) -> None:
    """Write the files of the archive at `path` into `output_directory`, as regular files."""
    with _open_archive(path) as archive:
        members = _index_members(archive, path)
        output_directory.mkdir(parents=True)
        # zipfile reads no more of a member than its declared size.
        byte_count = sum(member.file_size for member in members.values())
        size_limits.validate_archive_size(path, byte_count, len(members), output_directory)
        for name, member in members.items():
            output_path = output_directory / name
            output_path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, output_path.open("xb") as output:
                shutil.copyfileobj(source, output)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except _ARCHIVE_ERRORS as error:
        raise InputError(
            f"{path} cannot be read as a zip archive: {error}. Unzip it, and read the directory."
        ) from None


def _index_members(archive: zipfile.ZipFile, path: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    members = {}
    for member in archive.infolist():
        text = member.filename.replace("\\", "/")  # Some Windows tools write backslashes.
        name = PurePosixPath(text)
        if name.is_absolute() or ".." in name.parts or text[1:2] == ":":
            raise InputError(f"{path} has the member {text!r}, which is outside the archive.")
        if text.endswith("/") or any(map(is_hidden, name.parts)):
            continue
        if name in members:
            raise InputError(f"{path} has two members named {text!r}. Keep one of them.")
        members[name] = member
    return members
