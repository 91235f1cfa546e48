"""Stays with a session in the merge queue, and says what goes on there."""

from ...client import landings
from ...client.transport import Json
from ...client.work import PersonNeededError
from ...errors import ConflictError
from ..connection import Client
from ..output import landing_text
from ..output.terminal import note


def see_through(
    client: Client, session: str, result: Json, *, prefix: str = "", no_input: bool = False
) -> Json:
    """`result` is the last that is known of it. A refusal is raised, and a conflict is returned."""
    told = {""}

    def tell(look: Json) -> None:
        if look["detail"] not in told:
            told.add(look["detail"])
            note(f"{prefix}queued to land: {look['detail']}")
        if no_input and look["needs_person"]:
            raise PersonNeededError(session)

    result = landings.follow(client.patient(is_quiet=True), session, result, tell)
    for remark in result["notes"]:
        note(prefix + remark)
    return result


def refuse_a_conflict(session: str, result: Json, onto: str | None = None) -> None:
    if result["outcome"] == "conflict":
        raise ConflictError(landing_text.conflict(session, onto, result))
