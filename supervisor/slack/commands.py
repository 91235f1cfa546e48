"""The commands that a thread can give. One that is repeated or late must not hit later work."""

import re
from collections.abc import Iterable
from datetime import datetime

from msgspec import to_builtins

from longwatch.store.records import utc_now

from ..config.session_settings import SETTINGS, chosen_in, shown_value
from ..errors import ConflictError
from ..service import schemas
from ..service.review.land_wishes import LandRequest
from ..wording import report_facts
from ..wording.text import code_block, one_line, plural
from ..wording.work_facts import describe_work
from . import answers, patches
from .records import Incoming, when
from .thread import Thread

TURNS_SEARCHED = 20
TASKS_IN_A_STAGE = 5
HELP = """\
Reply in this thread to talk to the agent. These commands act at once:

- `!stop` ends the running turn, and `!stop all` ends the queue and background work too
- `!resume` lets the messages run that are held behind failed work, and tries paused work at once
- `!steer TEXT` puts a message into the running turn, if the agent can be steered
- `!answer TEXT` answers the agent's question, as a plain reply does
- `!status` shows what it is doing, with its model and mode
- `!report [SINCE]` shows what of this channel's work has landed or is stuck, by default in 24h
- `!diff` uploads the patch of all that has changed, and `!diff N` that of turn N
- `!land [MESSAGE]` puts the work into the merge queue, and `!stop` takes it out again
- `!agent NAME` switches to another agent, of those that `!status` lists
- `!project NAME [TEXT]` starts a new thread in another project, and `!project` lists them
- `!new` stops everything, and starts the conversation afresh
- `!help` shows this

These wait their turn in the queue:

- `!model` lists the models, `!model NAME` chooses one, and `!model reset` undoes that
- `!plan` enters plan mode, and `!plan off` leaves it
- `!compact` has the agent shorten what it remembers
- `!clear` starts this agent's conversation afresh"""
QUEUED = ("model", "plan", "compact", "clear")  # Each is sent as the message `/NAME`.
AT_ONCE = (
    "stop",
    "resume",
    "steer",
    "answer",
    "status",
    "report",
    "diff",
    "land",
    "agent",
    "project",
    "new",
    "help",
)
_UNSAFE_WHEN_LATE = ("stop", "resume", "land", "new", "answer", "model", "plan", "clear")
# Slack keeps a message that starts with a slash for itself, but not one that starts with a mention.
_COMMAND = re.compile(
    rf"(?:!({'|'.join(AT_ONCE)})|[!/]({'|'.join(QUEUED)}))(?:\s+|\Z)", re.IGNORECASE
)
_NAMED_WITH_A_SLASH = re.compile(rf"(?<![^`])/(?=(?:{'|'.join(QUEUED)})[ `])")


def parse(typed: str) -> tuple[str, str] | None:
    """The command's name and its argument, if it is one."""
    found = _COMMAND.match(typed)
    return found and ((found[1] or found[2]).lower(), typed[found.end() :])


def as_typed_in_slack(own_words: str) -> str:
    """Where longwatch's own answer or refusal names `/plan`, Slack's users need `!plan`."""
    return _NAMED_WITH_A_SLASH.sub("!", own_words)


def refuse_if_late(thread: Thread, message: Incoming, command: str) -> None:
    is_late = any(when(ts) > when(message.ts) for ts in thread.record.handled)
    if is_late and command in _UNSAFE_WHEN_LATE:
        raise ConflictError(
            f"!{command} arrived after later messages; send it again if you mean it"
        )


async def obey(thread: Thread, message: Incoming, command: str, argument: str) -> str:
    """What to reply, if the result does not speak for itself."""
    if command == "help":
        return HELP
    if command == "diff":
        patches.request(thread, message, argument)
        return ""
    if command == "report":
        return await _report(thread, argument.strip())
    refuse_if_late(thread, message, command)
    await thread.ensure_session()
    hosted = thread.hosted
    by = await thread.workspace.signature(message.user)
    if command == "stop":
        return await _stop(
            thread, message, schemas.StopRequest(all=argument.lower() == "all", by=by)
        )
    if command == "resume":
        resumed = await hosted.resume(schemas.ResumeRequest(by=by), thread.asker)
        if resumed.released:
            return f"Released {plural(len(resumed.released), 'message')}."
        return "Trying again now." if resumed.hurried else resumed.remains or "Nothing is held."
    if command == "land":
        # Its id makes a repeat harmless. The conversation tells how it ends.
        request = LandRequest(
            message=argument.strip() or None, detach=True, id=f"slack-{message.ts}"
        )
        branch = (await hosted.land(request, thread.asker)).branch
        return f"The work is in the queue to land on {_setting(branch)}."
    if command == "new":
        await hosted.stop(schemas.StopRequest(all=True, by=by), thread.asker)
        await hosted.reset(thread.asker)
        return "The conversation starts afresh."
    if command == "answer":
        if not argument:
            raise ConflictError("write the answer after !answer")
        if not await answers.take_reply(thread, message, argument):
            raise ConflictError("no question was waiting when this was written")
        return ""
    if command == "agent" and argument:
        session = await hosted.choose_agent(schemas.AgentChoice(name=argument), thread.asker)
        return f"New messages go to `{session.agent}` (`{session.provider}`)."
    return _status(await hosted.get_session(), hosted.known_providers)


async def _report(thread: Thread, since: str) -> str:
    """A channel learns nothing of the work that was not told in it."""
    service, channel = thread.workspace.service, thread.record.channel
    await service.guard.admit(thread.asker, "report")
    threads = thread.workspace.threads.values()
    own = {each.session for each in threads if each.record.channel == channel}
    report = to_builtins(await service.reports.since(since, None, (), own))
    lines = [*report_facts.heading(report), *report_facts.lines(report, TASKS_IN_A_STAGE)]
    lines += [f"Nothing is known of {host}." for host in report.get("silent", ())]
    return code_block("\n".join(lines))


async def _stop(thread: Thread, message: Incoming, request: schemas.StopRequest) -> str:
    """Background work that this ends is named by a system turn, which no crash can lose."""
    if not request.all and await _was_stopped(thread, message):
        return ""
    result = await thread.hosted.stop(request, thread.asker)
    if result.cancelled:
        return f"Cancelled {plural(len(result.cancelled), 'queued message')}."
    if result.left_queue:
        return "The work is no longer in the queue to land."
    if result.stopped:
        return ""
    work = _background(await thread.hosted.get_session())
    return f"No turn is running. {work}" if work else "Nothing is running."


def _status(session: schemas.SessionView, providers: Iterable[str]) -> str:
    usage = session.usage and f"{session.usage.total_tokens:,} tokens"
    cost = session.usage and session.usage.cost_usd and f"${session.usage.cost_usd:.2f}"
    state = "paused" if session.paused else session.state
    stage = f" ({session.stage})" * bool(session.branch and session.stage != state)
    facts = [f"**{state}**{stage}", f"agent `{session.agent}`", f"{session.queued} queued"]
    facts += [session.pull_request.brief] if session.pull_request else []
    held = session.held and f"{session.held} held until `!resume`"
    facts += [
        fact
        for fact in (session.confined and "confined", held, usage, cost, session.blocked)
        if fact
    ]
    settings = session.settings
    chosen = [f"Model {_setting(settings.model)}", f"mode {_setting(settings.permission_mode)}"]
    for name, value in chosen_in(settings).items():
        if name not in ("model", "permission_mode") and value not in (None, False, ()):
            chosen.append(f"{SETTINGS[name].words} {_setting(shown_value(value))}")
    known = ", ".join(f"`{provider}`" for provider in providers)
    where = f"Session `{session.id}`, in `{session.cwd}`." + f" Providers: {known}." * bool(known)
    parts = [" · ".join(facts), " · ".join(chosen), _background(session), where]
    return "\n\n".join(filter(None, parts))


def _setting(value: str | None) -> str:
    """An agent can report any name, so a backtick in it must not end the code span."""
    return "`{}`".format(one_line(value or "default").replace("`", "'"))


def _background(session: schemas.SessionView) -> str:
    named = describe_work([(work.kind, work.subject) for work in session.background])
    return named and f"Background work goes on, and `!stop all` ends it:\n{code_block(named)}"


async def _first_aim(thread: Thread, message: Incoming, target: str) -> str:
    """What the command was aimed at when it was first tried, which may be before a crash."""
    record = thread.record
    if not record.aim or record.aim[0] != message.ts:
        record.aim = message.ts, target
    await thread.file.save()
    return record.aim[1]


async def _was_stopped(thread: Thread, message: Incoming) -> bool:
    now = utc_now().isoformat()
    if (first_tried := await _first_aim(thread, message, now)) == now:
        return False
    if any(event.type == "stop" for event in (await thread.hosted.get_session()).events):
        return True
    page = await thread.hosted.turns(TURNS_SEARCHED, "newest")
    return any(turn.status and turn.ts > datetime.fromisoformat(first_tried) for turn in page.turns)
