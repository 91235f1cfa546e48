"""Which errors unattended work waits out, and which it leaves to a person."""

from longwatch.store import disk

from ..errors import BusyError, ConflictError, DiskError, LongwatchError, UnavailableError
from ..sessions.faults import is_of_the_disk
from ..workspaces.git import GitError

MAX_GIT_FAILURES = 5
PASSING = (BusyError, DiskError, UnavailableError)


class Patience:
    """Each piece of work has one. git seldom says if a failure will pass, so it has a few tries."""

    def __init__(self, *also_passing: type[LongwatchError]) -> None:
        self._also_passing, self._git_failures = also_passing, 0

    def waits_out(self, error: LongwatchError) -> bool:
        """Each failure is to be asked about once."""
        if type(error) is ConflictError:  # It may quote a hook, so only the plainest words count.
            return disk.tells_of_no_room(str(error))
        if not isinstance(error, GitError):
            return isinstance(error, PASSING + self._also_passing)
        if is_of_the_disk(error):
            return True
        self._git_failures += 1
        return self._git_failures <= MAX_GIT_FAILURES

    def renew(self) -> None:
        """The work has come a step further, so earlier failures no longer count."""
        self._git_failures = 0
