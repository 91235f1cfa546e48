"""`!project`, which starts a thread's session somewhere other than its channel's usual place."""

from ..errors import ConflictError, LongwatchError
from .records import Incoming
from .thread import Thread

MAX_LISTED = 100


def listing(thread: Thread) -> str:
    names = [*thread.workspace.service.config.projects]
    if not names:
        return "The config has no projects."
    listed = [f"`{name}`" for name in names[:MAX_LISTED]]
    listed += [f"and {len(names) - MAX_LISTED:,} more"] if len(names) > MAX_LISTED else []
    return f"Projects: {', '.join(listed)}. Start a new thread with `!project NAME [TEXT]`."


async def start_in(thread: Thread, message: Incoming, project: str) -> None:
    """The choice is saved before the session is made, so a repeat knows the session as its own."""
    record = thread.record
    if thread.has_session:
        if record.aim == (message.ts, "project"):
            return
        raise ConflictError(
            "this thread already has a session, which stays where it is; "
            "send !project as the first message of a new thread"
        )
    if host := thread.workspace.settings.target_for(record.channel).host:
        raise ConflictError(
            f"this channel's work goes to the host {host}, in a project that is fixed"
        )
    earlier = record.project
    record.project, record.aim = project, (message.ts, "project")
    try:
        await thread.ensure_session()
    except LongwatchError:
        record.project = earlier
        raise
