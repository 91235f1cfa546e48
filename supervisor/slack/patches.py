"""`!diff`: gets a session's patch into its thread as a file, once."""

import re

from ..errors import BadRequestError, ConflictError, DiskError, LongwatchError, UnavailableError
from ..service.review.change_schemas import NOTHING_DIFFERS, Patch
from ..wording.text import code_block
from .errors import RefusedError
from .records import GIVEN_UP, Incoming
from .thread import Thread

SCOPE_ADVICE = "Add the scope `files:write` under OAuth & Permissions, and install the app again."


def request(thread: Thread, message: Incoming, argument: str) -> None:
    """It is kept from the next save, and `deliver` posts it in its turn."""
    if not re.fullmatch(r"([1-9][0-9]{0,8})?", argument):
        raise BadRequestError("write !diff for all changes, or !diff N for those of turn N")
    _check_session(thread)
    thread.record.diffs[f"diff-{message.ts}"] = int(argument) if argument else None
    thread.nudge()


async def deliver(thread: Thread) -> None:
    """`settle` must have run. Where no file can be posted, a note takes its place."""
    record = thread.record
    for key, turn in list(record.diffs.items()):
        if key not in record.sent and (instead := await _upload(thread, key, turn)):
            record.notes[key] = instead
        del record.diffs[key]
        record.forget_text(key)


async def _upload(thread: Thread, key: str, turn: int | None) -> str:
    """What to say if it posted nothing."""
    try:
        _check_session(thread)
        patch = await thread.hosted.patch(turn, thread.asker)
    except (UnavailableError, DiskError):
        raise  # It stays owed.
    except LongwatchError as error:
        return f"⚠️ There is no diff:\n{code_block(str(error))}"
    command = f"longwatch diff {thread.session}" + (f" --turn {turn}" if turn else "")
    if not patch.totals.files:
        # The notes quote file names, which must not be taken for Markdown.
        notes = "\n".join(note for note in patch.notes if note != NOTHING_DIFFERS)
        headline = f"Turn {turn} changed no files." if turn else "No files have changed."
        return f"{headline}\n{code_block(notes)}" if notes else headline
    name = f"turn-{turn}.patch" if turn else "changes.patch"
    try:
        await thread.share(key, GIVEN_UP, patch.data, _comment(patch, turn, command), name)
    except RefusedError as error:
        advice = SCOPE_ADVICE if error.code == "missing_scope" else ""
        problem = f"⚠️ The patch ({patch.totals}) could not be uploaded:\n{code_block(str(error))}"
        return f"{problem}\n\n" + f"{advice} In a terminal, `{command}` shows it.".lstrip()
    return ""


def _comment(patch: Patch, turn: int | None, command: str) -> str:
    lines = [f"Turn {turn}: {patch.totals}" if turn else str(patch.totals)]
    lines += [f"Note: {note}." for note in patch.notes]
    lines += [f"For all of it: {command} --full"] if patch.cut else []
    return "\n".join(lines)


def _check_session(thread: Thread) -> None:
    if not thread.has_session:
        raise ConflictError("this thread has no session, so no agent has changed anything")
