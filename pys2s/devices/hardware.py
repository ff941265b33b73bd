"""What this machine and this build can run."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from pys2s import _native
from pys2s.arguments import fits
from pys2s.errors import DeviceError, InputError

MAX_THREADS = 1024
_FIRST_PROCESS = os.getpid()
# Linux's flag for a process that was forked and has run no new program.
_FORKED_WITHOUT_EXEC = 0x40


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs that this process may use, within its container's quota.

    `root` is the folder that holds Linux's `proc` and `sys`.
    """
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quotas = filter(None, map(_cpu_quota, _control_groups(root)))
    return min([count, *quotas])


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's cgroups for CPU time, and of all the groups above them."""
    listing, mounts = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in os.fsdecode(listing.read_bytes()).splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one hierarchy, which names no controllers.
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container sees its own group at the mount itself, whatever the listing calls it.
        path = Path(group.lstrip("/"))
        for mount in {mounts / controllers, mounts / "cpu"} if controllers else {mounts}:
            yield from (mount / each for each in (path, *path.parents))


def _cpu_quota(group: Path) -> int | None:
    """How many CPUs a cgroup may keep busy, rounded up; None if it sets no limit."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError):
            quota, period = " ".join((group / name).read_text() for name in names).split()
            return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None


def thread_count(asked: int | None) -> int:
    """Checks a caller's number of threads. None means all the CPUs."""
    if asked is not None and not (fits(asked, int) and 1 <= asked <= MAX_THREADS):
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {asked!r}")
    return int(asked or 0) or available_cpus()


def is_forked() -> bool:
    """Whether this process is a fork, even if it was made before pys2s was imported."""
    status = Path("/proc/self/stat")
    flags = int(status.read_bytes().rpartition(b")")[2].split()[6]) if status.exists() else 0
    return os.getpid() != _FIRST_PROCESS or bool(flags & _FORKED_WITHOUT_EXEC)


def instruction_set() -> str:
    """Returns the name of the kernels to use: the fastest that run here, or PYS2S_ISA."""
    supported = _native.instruction_sets()
    chosen = os.environ.get("PYS2S_ISA") or supported[0]
    if chosen not in supported:
        raise DeviceError(f"PYS2S_ISA is {chosen}, but this CPU runs {', '.join(supported)}")
    return chosen
