"""What the operating system says of this process's memory, and the settings that make it give memory back."""

import ctypes
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# With no limit of its own, the gateway takes this share of the machine, and at least what a default pod has.
DEFAULT_SHARE = 1 / 4
LEAST_DEFAULT_BYTES = 2**30

_PAGE_BYTES = resource.getpagesize()

_libc = ctypes.CDLL(None)
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process and its children may have: their container's limit, or else a default."""
    machine = os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES
    # cgroup v1 writes "no limit" as a huge number.
    limits = [limit for limit in _cgroup_limits(root) if limit < machine]
    return min(limits, default=max(LEAST_DEFAULT_BYTES, int(machine * DEFAULT_SHARE)))


def _cgroup_limits(root: Path) -> Iterator[int]:
    """The limits of this process's cgroup and of those above it.

    A container may see its own cgroup at the top of the mount while its path is still the host's, so every folder on
    the way up is tried.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount = root / "sys/fs/cgroup"
            name = "memory.max"
        elif "memory" in controllers.split(","):
            mount = root / "sys/fs/cgroup/memory"
            name = "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for folder in (own, *own.parents):
            # cgroup v2 writes "no limit" as "max".
            with suppress(OSError, ValueError):
                yield int((mount / folder / name).read_text())


def resident_bytes(pid: int | str = "self") -> int:
    """A process's memory. It is 0 if the process has ended, or the system is not Linux."""
    return _resident_and_shared_pages(pid)[0] * _PAGE_BYTES


def private_bytes(pid: int) -> int:
    """A process's memory without the code that it shares with others."""
    resident, shared = _resident_and_shared_pages(pid)
    return (resident - shared) * _PAGE_BYTES


def _resident_and_shared_pages(pid: int | str) -> tuple[int, int]:
    # Each system call gives up Python's lock and must wait to get it back, and a file object would make twice as many.
    try:
        descriptor = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
        try:
            counts = os.read(descriptor, 256).split()
        finally:
            os.close(descriptor)
    except OSError:
        return 0, 0
    return int(counts[1]), int(counts[2])


def tune_allocator() -> None:
    """Has glibc return each large block when it is freed. By default it learns to keep those of up to 32 MiB."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)


def return_free_memory() -> None:
    """Has glibc give back the free pages between its small blocks."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def yield_to_the_gateway() -> None:
    """Makes this process the last to get the processor, and the first to be killed if memory runs out."""
    os.nice(5)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
