"""What every kind of target offers."""

from datetime import datetime

import trio

from longwatch.store.journal import SessionEvent

from ...config.quantities import Duration
from ...errors import TargetError
from .notices import Notice

RECOVERY_SECONDS = 60  # Looking for a notice may take many calls, so it gets this much longer.


class NotTakenError(TargetError):
    """The target did not take a notice. The message is logged, so it quotes nothing."""

    def __init__(
        self,
        message: str,
        *,
        may_be_the_notice: bool = False,
        retry_after: float = 0.0,
        output: str = "",
        remedy: str = "",
    ) -> None:
        super().__init__(message)
        self.may_be_the_notice = may_be_the_notice  # Another notice might be taken.
        self.retry_after = retry_after
        self.output = output  # Only `longwatch notify test` shows this.
        self.remedy = remedy


class TargetGoneError(NotTakenError):
    """The target has asked to be sent nothing more."""


class Target:
    is_read_by_people = False  # Such a target gets a backlog as one summary.
    takes_decisions = False  # A request then needs a notice of its own, to be decided from.

    async def prepare(self) -> None:
        """Do now what would otherwise delay the first notice."""

    async def send(self, notice: Notice) -> None:
        """Raises `TargetError` unless the notice was taken."""
        raise NotImplementedError

    async def shows_already(self, event: SessionEvent) -> bool:
        """Whether the event reaches this target in another way."""
        return False

    async def recover(self, notice: Notice, since: datetime) -> bool:
        """Tidy up after a send with an unknown outcome, and say if it is known to have arrived."""
        return False


async def send_within(target: Target, notice: Notice, timeout: Duration) -> None:
    with trio.move_on_after(timeout):
        return await target.send(notice)
    raise NotTakenError(f"it did not finish within {timeout}")


async def recover_within(
    target: Target, notice: Notice, since: datetime, timeout: Duration
) -> bool:
    with trio.move_on_after(timeout + RECOVERY_SECONDS):
        return await target.recover(notice, since)
    raise NotTakenError("it could not be asked whether the last notice arrived")
