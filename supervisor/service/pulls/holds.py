"""Why a pull request needs a person. Only fixed words of that are for the forge."""

from longwatch.store.pulls import Pull

from ...wording.text import plural
from .states import Hold


def words(hold: Hold, session_id: str, pull: Pull, cause: str) -> tuple[str, str]:
    """What anyone may read, and the whole of it, which may name local files, commits and people."""
    again, rounds = f"`longwatch land {session_id} --pr`", plural(pull.rounds, "round")
    comment = "; a comment that begins with `@longwatch` reaches it"
    why, more = {
        Hold.REFUSED: ("its work cannot go on", f": {pull.refusal}"),
        Hold.WORK_FAILED: ("its work went wrong", f": {cause}"),
        Hold.STOPPED: (
            "its work was stopped",
            f"; your next message goes on with it, and `longwatch undo {session_id}` takes it back",
        ),
        Hold.UNPUSHED: (
            "there is work for its agent, but the session has changes that were not pushed",
            f"; {again} pushes them, and goes on",
        ),
        Hold.JOINED: (
            "its round is not published",
            f", since a message of your own came during it; {again} pushes all, and goes on",
        ),
        Hold.NO_ROUNDS: (
            f"there is more for its agent, which has had {rounds}",
            f"; {again} allows as many again",
        ),
        Hold.NO_CHANGES: (f"its agent changed nothing{comment}", ""),
        Hold.STILL_RED: (f"its CI is red, and its agent changed nothing{comment}", ""),
    }[hold]
    return why, why + more
