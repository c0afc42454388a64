"""The disk cache that all chapters share, and the fingerprints that invalidate its entries."""

import hashlib
import os
import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import joblib
from filelock import FileLock, Timeout

from phenokin._utils.atomic_write import replace_path_atomically
from phenokin.errors import InputError
from phenokin.runs.checksums import verify_checksums, write_checksums
from phenokin.runs.dependencies import get_dependency_versions
from phenokin.runs.paths import PACKAGE_DIRECTORY

# Lets the runs of a sweep, each with its own output directory, share their fits.
CACHE_VARIABLE = "PHENOKIN_CACHE"


def ensure_private_directory(output_directory: Path) -> Path:
    """Create and return ``output_directory/private``."""
    return create_private_directory(output_directory / "private")


def create_private_directory(directory: Path) -> Path:
    """Create ``directory`` with mode 700 and a .gitignore that excludes everything in it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (directory / ".gitignore").write_text("*\n")
    return directory


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Hold ``output_directory`` exclusively, or raise InputError if another command holds it.

    The operating system releases the lock when the process ends, even after SIGKILL.
    """
    lock_path = ensure_private_directory(output_directory) / ".lock"
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{output_directory} is in use by another phenokin sweep or book. Wait for it to "
            "finish, or give another --out."
        ) from None
    with lock:
        yield


class Cache:
    """Pickled results under ``root``, in one subdirectory for each version of the code."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.directory = self.root / f"code-{compute_code_fingerprint()}"

    @classmethod
    def from_output_directory(cls, output_directory: Path) -> Cache:
        """Return the cache that CACHE_VARIABLE names, or else that of ``output_directory``."""
        root = os.environ.get(CACHE_VARIABLE)
        return cls(Path(root) if root else ensure_private_directory(output_directory) / "cache")

    def get_or_compute[Result](self, key: object, compute: Callable[[], Result]) -> Result:
        """Return the entry for ``key``. If it is missing or corrupt, one process computes it."""
        path = self.directory / f"{joblib.hash(key)}.pickle"
        manifest = path.with_suffix(".json")
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not verify_checksums(manifest, self.directory):
                # joblib.Memory would hold two copies of the records while it loads them.
                with replace_path_atomically(path) as temporary, temporary.open("wb") as file:
                    pickle.dump(compute(), file, protocol=5)
                write_checksums(manifest, self.directory, [path])
        # Read back even a new entry, so that it hashes the same in the first run and in later ones.
        with path.open("rb") as file:
            return pickle.load(file)

    def delete_stale_entries(self) -> None:
        """Delete the entries of other versions of the code."""
        for directory in set(self.root.glob("code-*")) - {self.directory}:
            shutil.rmtree(directory)


def compute_code_fingerprint() -> str:
    """Hash the source files of the library and the simulator, and the dependency versions."""
    digest = hashlib.sha256(repr(get_dependency_versions()).encode())
    simulator = find_spec("data_synth")
    assert simulator and simulator.origin
    for package in PACKAGE_DIRECTORY, Path(simulator.origin).parent:
        for file in sorted(package.rglob("*")):
            is_source = not {"__pycache__", "_sources"} & {*file.relative_to(package).parts}
            if is_source and file.is_file():
                digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def compute_files_fingerprint(path: Path) -> str:
    """Hash the name, size and timestamps of each file at or under ``path``.

    It reads no contents, as an extract may be tens of gigabytes. The change time detects a
    copy that kept its size and modification time.
    """
    path = path.resolve()
    files = [path] if path.is_file() else []
    for directory, subdirectories, file_names in os.walk(path, followlinks=True):
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith(".") and not _is_output_directory(Path(directory, name))
        ]
        files += [Path(directory, name) for name in file_names if not name.startswith(".")]
    stats = {str(file): file.stat() for file in sorted(files) if file.exists()}
    return joblib.hash(
        [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]
    )


def _is_output_directory(directory: Path) -> bool:
    # Results written inside the data directory must not change its fingerprint.
    return (directory / "private" / ".gitignore").exists()
