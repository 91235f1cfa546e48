"""Which errors unattended work waits out, and which it leaves to a person."""

from ..errors import BusyError, DiskError, LongwatchError, UnavailableError
from ..sessions.faults import is_of_the_disk
from ..workspaces.git import GitError

MAX_GIT_FAILURES = 5


class Patience:
    """Each piece of work has one. git seldom says if a failure will pass, so it has a few tries."""

    def __init__(self) -> None:
        self._git_failures = 0

    def waits_out(self, error: LongwatchError) -> bool:
        """Each failure is to be asked about once."""
        if isinstance(error, GitError) and not is_of_the_disk(error):
            self._git_failures += 1
            return self._git_failures <= MAX_GIT_FAILURES
        return isinstance(error, GitError | BusyError | DiskError | UnavailableError)

    def renew(self) -> None:
        """The work has come a step further, so earlier failures no longer count."""
        self._git_failures = 0
