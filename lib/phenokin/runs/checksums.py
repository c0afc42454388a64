"""Checksums that detect a cache entry or a run that was damaged after it was written."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from phenokin._utils.atomic_write import replace_path_atomically


def write_checksums(manifest: Path, directory: Path, files: Iterable[Path]) -> None:
    """Write the digest of each of ``files`` to ``manifest``, by its path in ``directory``."""
    digests = {file.relative_to(directory).as_posix(): _hash_file(file) for file in files}
    with replace_path_atomically(manifest) as temporary:
        temporary.write_text(json.dumps(digests))


def verify_checksums(manifest: Path, directory: Path) -> bool:
    """Return whether ``manifest`` is readable and each file in it is intact in ``directory``."""
    try:
        digests = json.loads(manifest.read_text())
        return all(_hash_file(directory / name) == digest for name, digest in digests.items())
    except OSError, ValueError:
        return False


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
