"""What the merge queue gives to each of its entries."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from ...background.loops import Background
from ...sessions.registry import Registry
from ..review.lander import Lander, Send
from ..review.reviews import Reviews
from .directories import Directories
from .followers import Followers, Wake

MAX_PASSED = 10_000


class Passed(dict[str, None]):
    """The trees that have lately passed, each named together with its gate."""

    def add(self, key: str) -> None:
        self[key] = None
        if len(self) > MAX_PASSED:
            del self[next(iter(self))]


class Others(NamedTuple):
    """The sessions that must land before one."""

    awaited: tuple[str, ...] = ()
    stuck: tuple[str, ...] = ()  # These are not on their way.


class Parts(NamedTuple):
    registry: Registry
    background: Background
    lander: Lander
    send: Send
    directories: Directories
    tidy_directories: Callable[[], None]
    reviews: Reviews
    passed: Passed
    inspections: trio.CapacityLimiter  # Entries that are not first share these.
    followers: Followers
    others_of: Callable[[str, Wake], Awaitable[Others]]  # It also has `Wake` follow them.
