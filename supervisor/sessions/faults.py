"""Puts an error of the store or the disk into the words that a client should hear."""

import errno
import os
import re

from longwatch.store import disk
from longwatch.store import errors as store_errors

from ..errors import DamagedError, DiskError, LongwatchError, MissingError, UnavailableError

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO)
_GITS_WORDS = (os.strerror(errno.EIO), "Out of diskspace", "I/O error")
_FAILED_WRITE = re.compile(r"(unable to|could not|couldn't|cannot|failed to) (write|close)")
_LASTING = [*map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG))]
_LASTING += ["insufficient permission"]


def is_of_the_disk(error: Exception) -> bool:
    """Whether a disk is full or failing. git tells that in words, and at times with no cause."""
    if isinstance(error, OSError):
        return error.errno in _OF_THE_DISK
    said = str(error)
    if isinstance(error, DiskError) or disk.tells_of_no_room(said):
        return True
    if any(words in said for words in _GITS_WORDS):
        return True
    return bool(_FAILED_WRITE.search(said)) and not any(cause in said for cause in _LASTING)


def explain(error: Exception) -> LongwatchError:
    """An error of the store or the disk, as a client should hear of it."""
    match error:
        case store_errors.NotFoundError():
            return MissingError(str(error))
        case store_errors.CorruptError():
            return DamagedError(f"{error}; `longwatch fsck --repair` can mend it")
        case store_errors.NewerFormatError():
            return DamagedError(str(error))
        case store_errors.LockedError():
            return UnavailableError(str(error))
        case OSError(errno=errno.EMFILE | errno.ENFILE | errno.ENOMEM | errno.EAGAIN):
            return UnavailableError(f"the host is short of resources: {error}")
        case OSError():
            return DiskError(f"cannot use the state directory: {error}")
    return LongwatchError(f"a bug in longwatch: {type(error).__name__}; the log has the details")
