"""What agents use, each over its whole process tree, and what the host has left."""

import contextlib
import shutil
import time
from typing import NamedTuple

import psutil

from longwatch.store.catalog import ProcessId

from ..config.keys import Limits
from ..config.quantities import Size
from . import tree

DEFAULT_FREE_DISK_BYTES = 100 * 1024 * 1024
DEFAULT_FREE_DISK_SHARE = 0.05  # if that is less, so that a small disk can be used at all


class Sample(NamedTuple):
    at: float
    memory_bytes: int = 0
    cpu_seconds: float = 0.0


def measure(agents: dict[str, ProcessId | None]) -> dict[str, Sample]:
    """By run. It blocks, for one pass over the process table."""
    samples: dict[str, Sample] = {}
    for run, members in tree.members_of(agents).items():
        memory, cpu = 0, 0.0
        for member in members:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(member.pid)
                memory += process.memory_info().rss
                cpu += sum(process.cpu_times()[:4])  # with that of the children that it reaped
        samples[run] = Sample(time.monotonic(), memory, cpu)
    return samples


def shortage(limits: Limits, state_dir: str) -> str | None:
    """Why no new agent should start now."""
    if (memory := psutil.virtual_memory().available) < limits.min_free_memory:
        return f"the host has {Size(memory)} of memory free, under limits.min_free_memory"
    disk, wanted = shutil.disk_usage(state_dir), limits.min_free_disk
    if wanted is None:
        wanted = Size(min(DEFAULT_FREE_DISK_BYTES, disk.total * DEFAULT_FREE_DISK_SHARE))
    if disk.free < wanted:
        return f"the state directory's disk has {Size(disk.free)} free, under limits.min_free_disk"
    return None
