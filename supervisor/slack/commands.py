"""The commands that a thread can give. One that is repeated or late must not hit later work."""

import re
from datetime import datetime

from longwatch.store.records import utc_now

from ..errors import ConflictError
from ..service import schemas
from ..text import plural
from . import answers
from .records import Incoming, when
from .thread import Thread

TURNS_SEARCHED = 20
HELP = """\
Reply in this thread to talk to the agent. These commands pass the queue:

- `!stop` ends the running turn, and `!stop all` cancels the queue too
- `!steer TEXT` puts a message into the running turn
- `!answer TEXT` answers the agent's question, as a plain reply does
- `!status` shows what it is doing
- `!agent NAME` switches to another agent, such as codex
- `!new` starts the conversation afresh
- `!help` shows this"""
_COMMAND = re.compile(r"!(stop|steer|answer|status|agent|new|help)(?:\s+|\Z)", re.IGNORECASE)


def parse(typed: str) -> tuple[str, str] | None:
    """The command's name and its argument, if it is one."""
    found = _COMMAND.match(typed)
    return found and (found[1].lower(), typed[found.end() :])


async def obey(thread: Thread, message: Incoming, command: str, argument: str) -> str:
    """What to reply, if the result does not speak for itself."""
    service, name = thread.workspace.service, thread.session
    if command == "help":
        return HELP
    is_late = any(when(ts) > when(message.ts) for ts in thread.record.handled)
    if is_late and command in ("stop", "new", "answer"):
        raise ConflictError(
            f"!{command} arrived after later messages; send it again if you mean it"
        )
    await thread.ensure_session()
    by = await thread.workspace.signature(message.user)
    if command == "stop":
        everything = argument.lower() == "all"
        if not everything and await _was_stopped(thread, message):
            return ""
        result = await service.stop(name, schemas.StopRequest(all=everything, by=by))
        if result.cancelled:
            return f"Cancelled {plural(len(result.cancelled), 'queued message')}."
        return "" if result.stopped else "Nothing is running."
    if command == "new":
        await service.stop(name, schemas.StopRequest(all=True, by=by))
        await service.reset(name)
        return "The conversation starts afresh."
    if command == "answer":
        if not argument:
            raise ConflictError("write the answer after !answer")
        if not await answers.take_reply(thread, message, argument):
            raise ConflictError("no question was waiting when this was written")
        return ""
    if command == "agent" and argument:
        session = await service.choose_agent(name, schemas.AgentChoice(name=argument))
        return f"New messages go to `{session.agent}` (`{session.provider}`)."
    session = await service.get_session(name)
    usage = session.usage and f"{session.usage.total_tokens:,} tokens"
    cost = session.usage and session.usage.cost_usd and f"${session.usage.cost_usd:.2f}"
    facts = [f"**{session.state}**", f"agent `{session.agent}`", f"{session.queued} queued"]
    facts += [fact for fact in (usage, cost, session.blocked) if fact]
    known = ", ".join(f"`{provider}`" for provider in service.config.providers)
    return f"{' · '.join(facts)}\n\nSession `{name}`, in `{session.cwd}`. Providers: {known}."


async def _first_aim(thread: Thread, message: Incoming, target: str) -> str:
    """What the command was aimed at when it was first tried, which may be before a crash."""
    record = thread.record
    if not record.aim or record.aim[0] != message.ts:
        record.aim = message.ts, target
    await thread.file.save()
    return record.aim[1]


async def _was_stopped(thread: Thread, message: Incoming) -> bool:
    service, now = thread.workspace.service, utc_now().isoformat()
    if (first_tried := await _first_aim(thread, message, now)) == now:
        return False
    if any(event.type == "stop" for event in (await service.get_session(thread.session)).events):
        return True
    page = await service.turns(thread.session, TURNS_SEARCHED, None, "newest")
    return any(turn.status and turn.ts > datetime.fromisoformat(first_tried) for turn in page.turns)
