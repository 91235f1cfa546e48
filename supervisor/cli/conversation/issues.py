"""`ask --issue`: the daemon makes the message, and the work ends in a pull request."""

from ...client import operations
from ...client.transport import Json, session_path
from ...errors import LongwatchError
from ..output.terminal import note
from ..session_names import Caution
from . import session_choice
from .attendant import Attendant
from .session_choice import Choice


def take(attendant: Attendant, choice: Choice, message_id: str | None, request: Json) -> None:
    client, placed = (
        attendant.client,
        choice._replace(placement=choice.placement._replace(worktree=True)),
    )
    name = choice.on_host(
        f"issue-{request['number']}" if choice.session is None else choice.session
    )
    opened = session_choice.find_or_make(client, name, placed, Caution.EXACT)
    # With no id of its own, asking again for the same issue only replays.
    sent = attendant.prepare(opened, message_id or f"issue-{request['number']}")
    snapshot, attendant.pushes = opened.snapshot, True
    try:
        if not sent.earlier:
            snapshot = session_choice.adjusted(client, opened, choice.provider, choice.wanted)
        receipt = operations.take_issue(client, sent.session, sent.message_id, **request)
    except LongwatchError:
        session_choice.remove_if_unused(client, opened)
        raise
    note(f"session {sent.session}")
    session_choice.introduce(
        client, opened._replace(snapshot=client.get(session_path(sent.session)))
    )
    attendant.see_to(snapshot, receipt, until=request["until"])
