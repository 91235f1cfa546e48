"""Git LFS commits a pointer, and keeps the file itself in a folder of its own. It blocks."""

import re
from pathlib import Path

from .git import Git

_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:.*\n)*oid sha256:([0-9a-f]{64})\n")
_MAX_POINTER_BYTES = 1024


def digest_in(blob: bytes) -> str:
    """The SHA-256 of the file that it points to. It is empty if the blob is no pointer."""
    return found[1].decode() if (found := _POINTER.match(blob[:_MAX_POINTER_BYTES])) else ""


def is_pointer(git: Git, blob: str) -> bool:
    return git.bytes("cat-file", "blob", blob).startswith(b"version https://git-lfs.")


def storage(git: Git) -> Path:
    return git.common_directory() / git.text("config", "--default=lfs", "lfs.storage")


def file_in(folder: Path, digest: str) -> Path | None:
    file = folder / "objects" / digest[:2] / digest[2:4] / digest
    return file if file.is_file() else None
