"""Makes a lost record again, from what the thread shows and what its session has.

A message runs only on proof that it never began. One that is in doubt is named in the thread.
"""

import contextlib

from msgspec.structs import replace

from longwatch.parsers.wire import as_objects

from ..errors import MissingError
from . import commands, mrkdwn
from .errors import RefusedError
from .records import GIVEN_UP, Card, Incoming, closing_key, is_from_a_person, read_message, when
from .thread import MAX_ASKED, Thread, delivery_of, guest_named_by, key_of_file
from .web import Json

MAX_QUOTED = 10
LOST = "⚠️ My record of this thread was lost or damaged."


async def ensure_whole(thread: Thread) -> None:
    """Nothing is taken from the thread or posted to it before this has returned."""
    record = thread.record
    if not record.lost_at:
        return
    async with thread.rebuilding:
        if not record.lost_at:
            return
        await thread.file.save()
        await _find_host(thread)
        try:
            shown = await thread.workspace.web.replies(record.channel, record.ts)
        except RefusedError as error:
            await _start_from_now(thread, str(error))
        else:
            posts = [m for m in shown if m.get("user") == thread.workspace.bot_user]
            if record.guest and posts and posts[0]["ts"] == record.ts:
                _, record.guest_created_at = guest_named_by(posts[0])
            await _find_delivered(thread, posts)
            await _find_taken(thread, shown, posts)
        record.lost_at = ""
        await thread.file.save()


async def _find_host(thread: Thread) -> None:
    """It raises while a host that may have the session is away, and is then tried again."""
    record, workspace = thread.record, thread.workspace
    if not (record.guest or record.host):
        wanted = workspace.settings.target_for(record.channel).host
        record.host = await workspace.service.hosts.find(wanted, record.name)


async def _start_from_now(thread: Thread, reason: str) -> None:
    record = thread.record
    record.cursor = str(await thread.hosted.end_of_history())
    record.closed_to = record.lost_at
    record.pending = [m for m in record.pending if when(m.ts) > when(record.lost_at)]
    advice = f"If something above has no answer, see `longwatch show {thread.session}`."
    thread.reply(f"lost-{record.lost_at}", f"{LOST} I cannot read it (`{reason}`). {advice}")


async def _find_delivered(thread: Thread, posts: list[Json]) -> None:
    """Every post of ours names what it delivered, in its metadata or as its file's name."""
    record = thread.record
    shown = replace(record, sent={}, last_pieces={})  # It gathers every text, and few are kept.
    for post in posts:
        delivery, end = delivery_of(post)
        kind, _, subject = delivery.partition(":")
        if kind == "text":
            shown.note_piece(subject, post["ts"], end)
        elif kind == "card" and not _is_decided(post):
            record.cards[subject] = Card(post["ts"])
        elif kind == "progress":
            record.progress_ts = post["ts"]
        for key in map(key_of_file, as_objects(post.get("files"))):
            shown.forget_text(key)
            shown.sent[key] = GIVEN_UP
        record.last_post = post["ts"]
    cursor, cursor_ts = "0", None
    with contextlib.suppress(MissingError):
        while found := await thread.hosted.turn_after(cursor, cursor_ts):
            turn, after = found
            # Delivery goes on from the last one, which may be partly posted.
            if keys := shown.sent.keys() & {turn.id, closing_key(turn.id)}:
                record.cursor, record.cursor_ts = cursor, cursor_ts
                record.sent = {key: shown.sent[key] for key in keys}
                record.last_pieces = {k: shown.last_pieces[k] for k in keys & {*shown.last_pieces}}
            cursor, cursor_ts = after, turn.ts


def _is_decided(card: Json) -> bool:
    blocks = as_objects(card.get("blocks"))
    return all(block.get("type") != "actions" for block in blocks) and bool(
        blocks or card.get("edited")
    )


async def _find_taken(thread: Thread, shown: list[Json], posts: list[Json]) -> None:
    record, workspace = thread.record, thread.workspace
    said = [read_message(event) for event in shown if is_from_a_person(event)]
    said = [m for m in said if m.user in workspace.settings.allow_users]
    # The line is drawn at a message, since our clock may be ahead of Slack's.
    earlier = [event["ts"] for event in shown if when(event["ts"]) <= when(record.lost_at)]
    closed_to = earlier[-1] if earlier else ""
    said = [m for m in said if when(m.ts) <= when(closed_to)]
    taken = [m.ts for m in said if await thread.is_in_inbox(m.ts)]
    for_us = [m.ts for m in said if workspace.is_addressed(record.channel, m.text)]
    record.joined = min([closed_to or record.joined, *taken, *for_us], key=when)
    if record.guest:
        record.joined = record.ts
        # Those whose answers are posted lie before the cursor, and do no harm here.
        record.asked = [thread.message_id(ts) for ts in taken][-MAX_ASKED:]
    said = [m for m in said if when(m.ts) >= when(record.joined) and m.ts not in taken]

    lasting = [p for p in posts if not delivery_of(p)[0].startswith(("progress", "notice"))]
    last_sign = max(["", *taken, *(post["ts"] for post in lasting)], key=when)
    missed: list[Incoming] = []
    in_doubt: list[Incoming] = []
    for message in said:
        above = [post for post in lasting if when(post["ts"]) < when(message.ts)]
        # A command or an answer leaves nothing in the inbox, and a removed session has none.
        leaves_no_trace = commands.parse(workspace.without_mention(message.text)) or (
            above and delivery_of(above[-1])[0].startswith("card:")
        )
        if when(message.ts) > when(last_sign):
            (in_doubt if leaves_no_trace or not (taken or record.guest) else missed).append(message)
        elif taken and when(message.ts) > when(taken[0]) and not leaves_no_trace:
            in_doubt.append(message)
    record.closed_to, record.caught_up = closed_to, closed_to or record.caught_up
    record.pending = missed + [m for m in record.pending if when(m.ts) > when(closed_to)]
    if not posts and not taken:  # the session was begun elsewhere, so its past is not owed here
        record.cursor = str(await thread.hosted.end_of_history())
    if in_doubt:
        thread.reply(f"lost-{record.lost_at}", _name_them(in_doubt))


def _name_them(messages: list[Incoming]) -> str:
    starts = [" ".join(mrkdwn.decode(m.text, {}).split())[:80] for m in messages]
    quotes = "\n".join(f"> {start or '(no text)'}" for start in starts[-MAX_QUOTED:])
    advice = (
        "I cannot tell whether I acted on this, and will not now. Send it again if you mean it:"
    )
    return f"{LOST} {advice}\n\n{quotes}"
