"""Which session a typed name means.

A command that only reads takes any unique start of an id. `auth` is a name of its own, and not
short for `authz`, so every other command needs the whole of a name that a person chose.
"""

import enum
import re

from ..config.host_names import qualified
from ..errors import BadRequestError, MissingError
from .output.terminal import note

IDS_SHOWN = 6
SHORTEST_GENERATED_PREFIX = 4
SEPARATORS = "-_."
_GENERATED = re.compile(
    r"(?!\d+$)[0-9a-f]{12}"  # Twelve digits are more likely a date and a time than one of ours.
    r"|slack-[A-Z0-9]+-\d+\.\d+"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)


class Caution(enum.Enum):
    """How much of an id a command asks for."""

    LOOKING = enum.auto()  # Any start will do.
    WAITING = enum.auto()  # A script acts on the verdict, so `issue-4` is not `issue-42`.
    CHANGING = enum.auto()  # Only a generated id may be cut, after 4 characters.
    EXACT = enum.auto()  # Only the whole id will do.


class NoSuchSessionError(MissingError):
    """`longer` are the ids that start with the name, which it is not short for."""

    def __init__(self, name: str, longer: list[str]) -> None:
        advice = f"; if you mean {listed(longer)}, type the whole id" if longer else ""
        super().__init__(f"there is no session {name}{advice}")
        self.longer = longer


def choose_session(
    prefix: str, matches: list[str], caution: Caution = Caution.LOOKING, host: str = ""
) -> str:
    """`matches` are all the host's ids that start with `prefix`. An expansion is said on stderr."""
    typed, names = qualified(host, prefix), [qualified(host, match) for match in matches]
    if prefix in matches:
        return typed
    if prefix and any(_is_short_for(prefix, whole, caution) for whole in matches):
        if len(matches) > 1:
            raise BadRequestError(f"{typed!r} could mean {listed(names)}; type more of the id")
        note(f"{typed} is short for session {names[0]}")
        return names[0]
    from longwatch.store.errors import InvalidIdError
    from longwatch.store.layout import check_id

    try:
        raise NoSuchSessionError(qualified(host, check_id(prefix)), names)
    except InvalidIdError as error:
        raise BadRequestError(str(error)) from None


def listed(ids: list[str]) -> str:
    return ", ".join(sorted(ids)[:IDS_SHOWN]) + (" or another" if len(ids) > IDS_SHOWN else "")


def _is_short_for(prefix: str, whole: str, caution: Caution) -> bool:
    is_generated = bool(_GENERATED.fullmatch(whole))
    if caution is Caution.CHANGING:
        return is_generated and len(prefix) >= SHORTEST_GENERATED_PREFIX
    if caution is Caution.WAITING and not is_generated:
        rest = whole[len(prefix) :]
        # A version or a date, such as 1.2 or 2030-01-31, is one number.
        is_between_digits = prefix[-1].isdigit() and rest[0] in SEPARATORS and rest[1:2].isdigit()
        return not (rest[0].isdigit() or is_between_digits)
    return caution is not Caution.EXACT
