"""Reads any one of the fleet's files in a state directory, for `fsck`. It blocks."""

import re
from pathlib import Path

from longwatch.store import disk
from longwatch.store.errors import CorruptError, StoreError

from ..errors import ForbiddenError, UnsupportedError
from . import letters, seat, signatures
from .deliveries import IN_HAND, InHand
from .membership import read_membership
from .outbox_files import read_record
from .relay import Place

_LETTER = "[0-9a-f]{32}"


def check(state_dir: Path, path: Path) -> None:
    """It raises `CorruptError` or `NewerFormatError`, and `LookupError` for a foreign name."""
    name = path.relative_to(state_dir).as_posix()
    if name == "fleet.json":
        read_membership(path)
    elif name == f"fleet/{seat.FILE}":
        disk.read_json(path, seat.Ticket)
    elif re.fullmatch(r"fleet/followed/[^/]+\.json", name):
        disk.read_json(path, Place)
    elif re.fullmatch(rf"fleet/outbox/{_LETTER}\.json", name):
        read_record(path)
    elif re.fullmatch(rf"fleet/outbox/{_LETTER}\.letter", name):
        _check_letter(state_dir, path)
    elif re.fullmatch(rf"fleet/delivered/({_LETTER}|({_LETTER}\.)?{IN_HAND})", name):
        disk.read_json(path, InHand)
    elif not re.fullmatch(rf"fleet/outbox/(tried/{_LETTER}|{_LETTER}\.damaged)", name):
        raise LookupError(name)


def _check_letter(state_dir: Path, path: Path) -> None:
    try:
        membership = read_membership(state_dir / "fleet.json")
    except (OSError, StoreError):  # That file is reported by itself.
        return
    try:
        signatures.verify(membership, letters.SIGNED_FOR, disk.read_file(path), letters.Letter)
    except ForbiddenError:
        raise CorruptError(path, None, "its signature does not match") from None
    except UnsupportedError as error:
        raise CorruptError(path, None, str(error)) from None
