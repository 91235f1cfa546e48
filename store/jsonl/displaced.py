"""What to do when another program has removed, replaced or cut a file that we hold open.

`sed -i`, rsync and many editors put a new file under the old name. Our descriptor still reaches
the old one, so whatever the new one lacks can be given back.
"""

import os
from pathlib import Path
from typing import NamedTuple

from .. import disk


class Finding(NamedTuple):
    fault: str
    action: str
    has_our_lines: bool  # The named file is known to hold all that we wrote.


def reconcile(path: Path, ours: int, size: int) -> Finding | None:
    """`ours` is our descriptor, which had `size` bytes. None if the file has only grown."""
    try:
        theirs = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        disk.replace_file(path, disk.read_blocks(ours, size))
        return Finding("was deleted", "put it back", True)
    try:
        their_size = os.fstat(theirs).st_size
        if os.path.sameopenfile(ours, theirs):
            if their_size >= size:
                return None
            return Finding(
                f"was cut from {size} to {their_size} bytes", "went on from there", False
            )
        if _agree(ours, theirs, min(size, their_size)):
            if their_size >= size:
                return Finding("was replaced by a copy", "went on in the copy", True)
            disk.replace_file(path, disk.read_blocks(ours, size))
            return Finding("was replaced by an older copy", "put back the lines it lacked", True)
        action = "went on in the new file"
        if _count_lines(theirs, their_size) < _count_lines(ours, size):
            kept = path.with_name(f"{path.name}.replaced-{os.urandom(4).hex()}")
            disk.replace_file(kept, disk.read_blocks(ours, size))
            action += f", and kept the old one, which has more lines, as {kept}"
        return Finding("was replaced by an edited copy", action, False)
    finally:
        os.close(theirs)


def _agree(one: int, other: int, size: int) -> bool:
    pairs = zip(disk.read_blocks(one, size), disk.read_blocks(other, size), strict=False)
    return all(first == second for first, second in pairs)


def _count_lines(fd: int, size: int) -> int:
    return sum(block.count(b"\n") for block in disk.read_blocks(fd, size))
