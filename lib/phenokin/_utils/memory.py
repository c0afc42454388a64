"""This process's memory limit, the batch size that follows from it, and a check against it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from phenokin.errors import InputError

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# Counting a batch takes about 200 bytes a row, and the results need the rest of the memory.
_LIMIT_BYTES_PER_BATCH_ROW = 1_000
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 100_000, 4_000_000


def get_batch_row_count() -> int:
    """Return the number of event rows to process at once."""
    row_count = get_memory_limit()[0] // _LIMIT_BYTES_PER_BATCH_ROW
    return min(MAX_BATCH_ROWS, max(MIN_BATCH_ROWS, row_count))


def validate_memory(byte_count: float, subject: str, advice: str) -> None:
    """Raise InputError if ``subject``, which needs ``byte_count`` bytes, cannot fit in memory."""
    limit, origin = get_memory_limit()
    if byte_count > limit:
        raise InputError(
            f"{subject} would take at least {byte_count / 1e9:,.1f} GB, and {origin} allows "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )


def get_memory_limit() -> tuple[int, str]:
    """Return the lowest limit in bytes on this process's allocations, and that limit's name."""
    limits = [(psutil.virtual_memory().total, "this machine's memory")]
    limits += [(limit, "the container or job (cgroup)") for limit in read_cgroup_limits()]
    # psutil has rlimits only on the systems that enforce them.
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes, option in (
            (psutil.RLIMIT_AS, usage.vms, "-v"),
            (psutil.RLIMIT_DATA, usage.data, "-d"),
        ):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                limits.append((max(0, soft_limit - used_bytes), f"the rest of `ulimit {option}`"))
        # Linux does not enforce this one, but a scheduler sets it to the job's memory.
        if (soft_limit := process.rlimit(psutil.RLIMIT_RSS)[0]) != psutil.RLIM_INFINITY:
            limits.append((soft_limit, "`ulimit -m`"))
    return min(limits)


def read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits in bytes of this process's cgroups (v1, v2) and their ancestors."""
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        cgroup = Path(name.lstrip("/"))
        for ancestor in cgroup, *cgroup.parents:
            # An unlimited cgroup has no such file, or the value "max".
            with suppress(OSError, ValueError):
                yield int((_CGROUP_ROOT / controllers / ancestor / file_name).read_text())
