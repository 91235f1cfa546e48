"""What an agent must be told besides the message itself.

One rule covers a turn that was cut off, a switch of agents and a conversation that the CLI lost:
the agent is given whatever came after the last turn that it finished in its present conversation.
"""

import json
from itertools import chain, pairwise
from pathlib import Path

from msgspec.structs import replace

from longwatch.parsers import Image, Prompt
from longwatch.parsers.commands import command_in
from longwatch.store import Attachment, ConversationTurn, Layout, history, recoveries
from longwatch.store.catalog import ForkSource
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import OWN_SOURCE

from . import schema_check

MAX_RECAP_CHARS = 48_000
MAX_TURN_CHARS = 8_000
MAX_OWN_TURN_CHARS = 2_000  # of a turn that the agent itself was cut off in
MAX_TASK_CHARS = 100_000  # of a message whose work is taken up again
MAX_TOOL_CALLS = 10
MAX_IMAGE_BYTES = 3_750_000  # the model APIs take 5 MB, after base64
TOLD_NOTICES = ("", "work_ended", "undo", "landed", "not_landed", "worktree", "forked")
_IMAGE_SIGNATURES = {
    b"\x89PNG\r\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
}

HEADING = (
    "[longwatch] You missed this part of the conversation, or were cut off in it. It is context "
    "only: do not repeat or continue any of it unless the new message asks you to."
)


def compose_prompt(
    layout: Layout, session_id: str, message: Message, missed: str, *, is_command: bool = False
) -> Prompt:
    """The prompt for a message, as yet without its id. A command carries only what was given."""
    notes, images = [missed] if missed else [], []
    notes += [message.context] if message.context else []
    for attachment in message.attachments:
        # The state directory may have moved since the message was accepted.
        path = layout.uploads(session_id) / attachment.stored_name
        attachment = replace(attachment, abs_path=str(path))
        notes.append(f"[longwatch] {_describe(attachment)}")
        if image := _as_image(attachment):
            images.append(image)
    if (schema := message.schema) is not None:
        notes.append(schema_check.request_for(schema))
    if message.role == "system" and not is_command:
        notes.append("[longwatch] The next message is an instruction from the operator.")
    if message.author and not is_command:
        notes.append(f"[longwatch] The next message is from {message.author}.")
    return Prompt("", message.text, "\n".join(notes), tuple(images), schema)


def recap(
    layout: Layout,
    session_id: str,
    agent: str,
    cli_session_id: str,
    fork: ForkSource | None = None,
    message: Message | None = None,
) -> str:
    """If `message` goes on with earlier work, that work's task is never left out."""
    own = {cli_session_id} - {""}  # The agent's present conversation holds the turns of these.
    parts: list[str] = []
    room, limit = MAX_RECAP_CHARS, MAX_TURN_CHARS
    known: set[str] = set()  # These messages need no telling.
    task = set(message.work_ids[:-1] if message and message.continues else ())
    turns = (line.record for line in history.skim(layout, session_id))
    for turn, earlier in pairwise(chain(turns, [None])):
        assert turn
        if turn.notice == "reset" or any(e.type == "conversation_cleared" for e in turn.events):
            break
        if turn.role == "assistant":
            if fork and turn.id == fork.turn_id:
                own.add(fork.cli_session_id)
            is_own = turn.agent == agent and turn.cli_session_id in own
            is_repeated = turn.next_try and turn.next_try.repeats
            # A CLI may forget a message that the model never answered.
            is_whole = is_own and not (turn.cut_off or (turn.next_try and turn.next_try.fruitless))
            # A command was given no recap, so what the agent missed before it is still owed.
            was_command = earlier and earlier.role != "assistant" and command_in(earlier.text).name
            if is_whole and not was_command:
                break
            if turn.source == OWN_SOURCE or is_whole or is_repeated:
                known.update(turn.message_ids)
                continue
            limit = MAX_OWN_TURN_CHARS if is_own else MAX_TURN_CHARS
        is_known = known.intersection(turn.message_ids)
        if turn.notice not in TOLD_NOTICES or turn.status == "cancelled" or is_known:
            continue
        if turn.role != "assistant" and _is_part_of(task, turn):
            parts.append(_quote(history.whole(layout, session_id, turn), agent, MAX_TASK_CHARS))
            task.difference_update(turn.work_ids)
        elif room >= 0:
            part = _quote(history.whole(layout, session_id, turn), agent, limit)
            room -= len(part)
            parts.append(part if room >= 0 else "(Earlier turns are left out.)")
        if room < 0 and not task:
            break
    if not parts:
        return ""
    return "\n".join([HEADING, *reversed(parts), "[longwatch] The new message follows."])


def _is_part_of(task: set[str], turn: ConversationTurn) -> bool:
    """A message that was sent again stands for the first, which is not told."""
    return not recoveries.is_request_to_carry_on(turn) and bool(task.intersection(turn.work_ids))


def _quote(turn: ConversationTurn, agent: str, limit: int) -> str:
    speaker = turn.author or turn.role.capitalize()
    if turn.role == "assistant":
        speaker = "You" if turn.agent == agent else f"Agent {turn.agent}"
    calls = [event for event in turn.events if event.type == "tool_use"][-MAX_TOOL_CALLS:]
    lines = [f"(called {call.tool_name} {_shorten(call.tool_input, 200)})" for call in calls]
    lines += [f"({_describe(attachment)})" for attachment in turn.attachments]
    lines += _shorten(f"{turn.context}\n{turn.text}".lstrip("\n"), limit).splitlines()
    if turn.cut_off or turn.status == "failed":
        reason = turn.error.partition("\n")[0][:200] or "no reason is known"
        lines.append(f"({'cut off here' if turn.cut_off else 'failed'}: {reason})")
    return "\n".join([f"{speaker}:", *(f"> {line}" for line in lines)])


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} […] {text[-limit // 2 :]}"


def _describe(attachment: Attachment) -> str:
    return f"Attached file {json.dumps(attachment.name, ensure_ascii=False)}: {attachment.abs_path}"


def _as_image(attachment: Attachment) -> Image | None:
    """By content, not by name: a model API that refuses a false image does so on every turn."""
    path = Path(attachment.abs_path)
    if attachment.size > MAX_IMAGE_BYTES or not path.is_file():
        return None
    data = path.read_bytes()
    mime = next((mime for start, mime in _IMAGE_SIGNATURES.items() if data.startswith(start)), "")
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        mime = "image/webp"
    return Image(attachment.abs_path, mime, data) if mime else None
