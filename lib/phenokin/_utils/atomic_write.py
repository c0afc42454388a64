"""Write a file or directory atomically."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_path_atomically(target: Path) -> Iterator[Path]:
    """Yield a path for a new file or directory, which replaces ``target`` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".unfinished-") as directory:
        temporary_path = Path(directory) / target.name
        yield temporary_path
        if temporary_path.is_dir() and target.is_dir():
            target.rename(Path(directory) / f"{target.name}.old")
        temporary_path.replace(target)
