"""The targets that are child processes: a user's command, and Apprise."""

import re
import sys
from pathlib import Path

import msgspec

from ...service.programs import Ended, Program
from . import notices
from .notices import Notice
from .refusals import refusal
from .targets import NotTakenError, Target

APPRISE = (sys.executable, "-P", str(Path(__file__).with_name("apprise_child.py")))
# Apprise escapes markup only where it expects it. It passes titles as they are, and some chat
# services find mentions and Markdown in plain text too.
_LIVE = re.compile(
    r"""
      (?<=<)(?=[@\#!/A-Za-z])                                    # a tag, or Slack's markup
    | (?<=@)(?<![A-Za-z0-9]@)(?=\w) | (?<=@)(?=everyone|here)    # a mention, but no mail address
    | (?<=\])(?=[(:])                                            # a link or an image
    """,
    re.VERBOSE,
)
_KINDS = {"answered": "success", "failed": "failure", "waiting": "warning"}


class _Fault(msgspec.Struct):
    """What `apprise_child.py` prints."""

    why: str = ""
    status: int = 0
    retry_after: str = ""
    code: int = 0


class Command(Target):
    def __init__(self, program: Program) -> None:
        self._program = program

    async def send(self, notice: Notice) -> None:
        ended = await self._run(msgspec.json.encode(notice) + b"\n")
        if status := ended.status:
            how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            raise NotTakenError(
                f"it {ended.excess or how}", may_be_the_notice=True, output=ended.output
            )

    async def _run(self, stdin: bytes) -> Ended:
        try:
            return await self._program.run(stdin)
        except OSError as error:
            raise NotTakenError(f"it cannot be started: {error.strerror}") from None


class AppriseUrl(Command):
    """The URL goes to the child on its stdin, where no other process can see it."""

    is_read_by_people = True

    def __init__(self, program: Program, url: str) -> None:
        super().__init__(program)
        self._url = url

    async def send(self, notice: Notice) -> None:
        await self._ask(
            title=_defuse(notices.headline(notice)),
            body=f"{_defuse(notices.body(notice))}\n{notice.link}".strip(),
            notify_type=_KINDS.get(notice.outcome, "info"),
        )

    async def check_url(self) -> None:
        """It sends nothing."""
        await self._ask()

    async def _ask(self, **message: str) -> None:
        status, output, *_ = await self._run(msgspec.json.encode({"url": self._url, **message}))
        if not status:
            return
        try:
            fault = msgspec.json.decode(output.rpartition("\n")[2], type=_Fault)
        except msgspec.DecodeError:
            fault = _Fault(f"Apprise ended with status {status}")
        if not fault.status:
            raise NotTakenError(fault.why, may_be_the_notice=True)
        error = refusal(fault.status, fault.retry_after, fault.code)
        # Some services answer so to a text that they dislike, and a short form is cheap to try.
        error.may_be_the_notice |= fault.status in (403, 500)
        raise error


def _defuse(text: str) -> str:
    return _LIVE.sub("\u200b", text)
