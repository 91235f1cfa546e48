"""Gets a text of any length into a thread, once, in the best form that Slack accepts.

The forms are Markdown posts, a file, and plain posts. Each goes on from the offset in
`record.sent`, so a change of form or a crash repeats nothing.
"""

import structlog

from . import mrkdwn
from .errors import Reach, RefusedError
from .rate_limits import Priority
from .records import GIVEN_UP, closing_key
from .thread import Thread

PIECE_BYTES = 11_000  # Slack takes 12,000 characters, and a piece may gain a fence or a table head
PLAIN_PIECE_BYTES = 3_500
SMALLEST_PIECE_BYTES = 600
LONG_CHARS = 100_000  # a longer text goes as a file
MAX_POSTED_CHARS = 1_000_000
MAX_FILE_BYTES = 50_000_000
TOO_LONG = {"msg_too_long", "msg_blocks_too_long"}

log = structlog.get_logger()


async def deliver(thread: Thread, key: str, markdown: str) -> bool:
    """Returns whether the thread shows all of it. The caller then calls `forget_text`."""
    return await _Text(thread, key, markdown).deliver()


async def close_with(thread: Thread, key: str, markdown: str, line: str) -> None:
    """End a delivered text with a line. It is edited into the last post, which is safe to repeat.

    If that post is a file, or Slack refuses the edit, the line is a post of its own.
    """
    record = thread.record
    if (last := record.last_pieces.get(key)) and closing_key(key) not in record.sent:
        rest, _ = mrkdwn.piece(mrkdwn.defuse(markdown).rstrip(), last.start, MAX_FILE_BYTES)
        try:
            await thread.workspace.web.call(
                "chat.update",
                channel=record.channel,
                ts=last.ts,
                parse="none",
                markdown_text=f"{rest}\n\n{mrkdwn.defuse(line)}",
            )
            return
        except RefusedError as error:
            log.warning("slack refused an edit", session=thread.session, error=str(error))
    await deliver(thread, closing_key(key), line)


class _Text:
    def __init__(self, thread: Thread, key: str, markdown: str) -> None:
        self._thread, self._key, self._original = thread, key, markdown
        self._defused = mrkdwn.defuse(markdown).rstrip()

    @property
    def _sent(self) -> int:
        return self._thread.record.sent.get(self._key, 0)

    async def deliver(self) -> bool:
        is_long = len(self._defused) > LONG_CHARS
        first_two = (self._file, self._markdown) if is_long else (self._markdown, self._file)
        reason = "it is too long"
        for form in (*first_two, self._plain):
            if self._sent >= len(self._defused):
                break
            try:
                await form()
            except RefusedError as error:
                if form != self._file:
                    if error.reach is not Reach.MESSAGE:
                        raise
                    reason = f"Slack refused it with {error.code}"
                log.warning("slack refused a text", session=self._thread.session, error=str(error))
        if self._sent < len(self._defused):
            # If this is refused too, the text was not the cause, and it is kept for later.
            what = "The rest of this text" if self._sent else "A text"
            notice = (
                f"{what} is left out, since {reason}. See: longwatch show {self._thread.session}"
            )
            await self._post(GIVEN_UP, text=mrkdwn.escape(notice), mrkdwn=False)
        return self._sent != GIVEN_UP

    async def _markdown(self) -> None:
        await self._in_pieces(PIECE_BYTES, is_plain=False)

    async def _plain(self) -> None:
        await self._in_pieces(PLAIN_PIECE_BYTES, is_plain=True)

    async def _in_pieces(self, budget: int, *, is_plain: bool) -> None:
        while self._sent < min(len(self._defused), MAX_POSTED_CHARS):
            piece, end = mrkdwn.piece(self._defused, self._sent, budget)
            try:
                if not piece.strip():
                    self._thread.record.sent[self._key] = end
                elif is_plain:
                    await self._post(end, text=mrkdwn.escape(piece), mrkdwn=False)
                else:
                    await self._post(end, markdown_text=piece)
            except RefusedError as error:
                budget = min(budget, len(piece.encode())) // 2
                if error.code not in TOO_LONG or budget < SMALLEST_PIECE_BYTES:
                    raise

    async def _file(self) -> None:
        """Nothing in a file notifies anyone, so it holds the text as the agent wrote it."""
        start = mrkdwn.offset_before_defusing(self._original, self._sent)
        rest, end = mrkdwn.piece(self._original, start, MAX_FILE_BYTES)
        what = "The rest of this text" if start else "This text"
        why = "is long" if len(self._defused) > LONG_CHARS else "was refused as a message"
        is_whole = end == len(self._original)
        cut = "" if is_whole else f" Its end is left for: longwatch show {self._thread.session}"
        comment = f"{what} {why}, so it is in a file.{cut}"
        sent = len(self._defused) if is_whole else GIVEN_UP
        await self._thread.share(self._key, sent, rest.encode(), comment)

    async def _post(self, end: int, **content: object) -> None:
        delivery = f"text:{self._key}:{self._sent}"
        await self._thread.post(delivery, Priority.NEEDED, end, **content)
