"""The order of one base's entries, and what each is tried on. All of it is in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple


class Basis(NamedTuple):
    """The base as it is, or as it would be."""

    commit: str
    tree: str


@dataclass(eq=False)
class Place:
    """What the others need to know of an entry."""

    wake: Callable[[], None]
    rights: str = ""
    parent_tree: str = ""  # The next is what the entry makes of this tree.
    result: Basis | None = None  # It has none if it conflicts with that, or fails on it.
    wants_room: bool = False  # Its trial is to come, or is under way.
    is_being_tried: bool = False


class Line:
    """Owns the places of one base's entries, and what is known of the base itself."""

    def __init__(self) -> None:
        self.tip: Basis | None = None
        self.moves = 0  # It tells a look at the base from a later one.
        self.width = 1  # So many trials run side by side.
        self.red: dict[str, str] = {}  # By the gate and the tree, this says how the base failed.
        self.base_tried_by: Place | None = None
        self.resolving: dict[Place, frozenset[str]] = {}  # These have conflicts in those files.
        self.rejected: dict[Place, None] = {}  # They are woken in the order of the keys.
        self._places: list[Place] = []

    @property
    def _front(self) -> list[Place]:
        """Further back, a trial would most likely be in vain."""
        return self._places[: 2 * self.width]

    def enter(self, place: Place) -> None:
        self._places.append(place)

    def leave(self, place: Place) -> None:
        self._places.remove(place)
        self.wake()

    def move_to(self, tip: Basis) -> None:
        if tip != self.tip:
            self.tip, self.moves = tip, self.moves + 1
            self.wake()

    def wake(self) -> None:
        for place in (*self._front, *self.rejected):
            place.wake()

    def numbers(self) -> dict[Place, int]:
        return {place: number for number, place in enumerate(self._places, 1)}

    def is_first(self, place: Place) -> bool:
        return self._places[:1] == [place]

    def basis_of(self, place: Place) -> Basis | None:
        """It is None until all that are ahead know what they make of theirs.

        Confined work that has not landed runs only within walls like its own.
        """
        basis = self.tip
        for ahead in self._front:
            if ahead is place:
                return basis
            if not basis or ahead.parent_tree != basis.tree:
                return None
            if ahead.result and ahead.rights not in ("", place.rights):
                return None
            basis = ahead.result or basis
        return None

    def has_room_for(self, place: Place) -> bool:
        """Those ahead come first, even if they have yet to begin."""
        if place not in (front := self._front):
            return False
        number = front.index(place)
        ahead = sum(other.wants_room for other in islice(front, number))
        return ahead + sum(other.is_being_tried for other in front[number:]) < self.width

    def is_taken(self, paths: frozenset[str], place: Place) -> bool:
        return any(o is not place and not paths.isdisjoint(p) for o, p in self.resolving.items())
