"""Which TCP ports some processes listen on. It blocks, and finds none where there is no /proc."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

_LISTENS = "0A"


def ports_of(pids: Iterable[int]) -> list[int]:
    """psutil reads only our own network, and a confined process has another."""
    ports, networks = set[int](), dict[str, dict[str, int]]()
    for process in (Path("/proc", str(pid)) for pid in pids):
        with contextlib.suppress(OSError):
            if (network := os.readlink(process / "ns/net")) not in networks:
                networks[network] = dict(_listeners(process))
            known = networks[network]
            ports |= {known[target] for target in _open_files(process) if target in known}
    return sorted(ports)


def _listeners(process: Path) -> Iterator[tuple[str, int]]:
    for table in filter(Path.exists, (process / "net/tcp", process / "net/tcp6")):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == _LISTENS:
                yield f"socket:[{row[9]}]", int(row[1].rpartition(":")[2], 16)


def _open_files(process: Path) -> Iterator[str]:
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            yield os.readlink(descriptor)
