"""At most so many agents. Sessions get a slot in the order in which they asked.

A session that a person is waiting on goes ahead of the others, and a backlog makes room for it
between two of its messages.

An agent that waits for another session would hold its slot for ever if the pool were full. So it
can lend that slot, to one session at a time, and the two processes count as one.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal


class Pool:
    """Owns the slots for agents, and the line of sessions that wait for one."""

    def __init__(self, size: int, wake: Callable[[str], None]) -> None:
        self.is_open = False  # No message may start during a boot or a shutdown.
        self._size = size
        self._wake = wake
        self._holders: set[str] = set()
        # Dicts, for their order.
        self._waiting: dict[str, None] = {}
        self._idle: dict[str, None] = {}
        self._attended: set[str] = set()  # These are the first of those that wait.
        self._expected: set[str] = set()  # These have accepted a message, and have yet to ask.
        self._lenders: defaultdict[str, list[str]] = defaultdict(list)  # The keys are borrowers.
        self._loans: dict[str, str] = {}  # The keys are lenders, and the values their borrowers.

    @property
    def waiting(self) -> int:
        """The length of the line, once all that are expected have asked."""
        return max(0, len(self._waiting) + len(self._expected) - max(0, self._room))

    def expect(self, session: str) -> None:
        """It counts from now, so that messages which come together cannot all pass a limit."""
        self._expected.add(session)

    def expect_no_more(self, session: str) -> None:
        """It has had its chance to ask, unless the pool is still closed."""
        if self.is_open:
            self._expected.discard(session)

    def place(self, session: str) -> int | None:
        """Its number among those that wait for a busy agent. An idle one makes room at once."""
        if session not in self._waiting:
            return None
        soon_free = max(0, self._room + len(self._idle))
        number = list(self._waiting).index(session) + 1 - soon_free
        return number if number > 0 else None

    def acquire(self, session: str, *, is_attended: bool = False) -> None:
        """Put the session in line. It is woken when it has a slot."""
        self._expected.discard(session)
        if session not in self._holders and session not in self._waiting:
            self._waiting[session] = None
            if is_attended:
                ahead = (key for key in self._waiting if key in self._attended)
                self._waiting = dict.fromkeys((*ahead, session)) | self._waiting
                self._attended.add(session)
            self._hand_out()

    @property
    def keeps_a_person_waiting(self) -> bool:
        """Whether a slot is wanted for a person that no idle agent is about to free."""
        return len(self._attended) > max(0, self._room + len(self._idle))

    def take_if_spare(self, session: str) -> bool:
        """Give the session a slot only if that is free, and nobody is in line for it."""
        if is_spare := self._room > 0 and not self._waiting:
            self.occupy(session)
        return is_spare

    def occupy(self, session: str) -> None:
        """For an agent that is there already, whether or not there is room."""
        self._waiting.pop(session, None)
        self._attended.discard(session)
        self._holders.add(session)

    def release(self, session: str) -> None:
        """Give up the slot, or the place in line."""
        self._expected.discard(session)
        if session in self._holders or session in self._waiting:
            self._holders.discard(session)
            self._waiting.pop(session, None)
            self._attended.discard(session)
            self._idle.pop(session, None)
            self._end_loans(session)
            self._hand_out()

    def set_idle(self, session: str, idle: bool, *, leaves_first: bool = False) -> None:
        if idle:
            if leaves_first and session not in self._idle:
                self._idle = {session: None} | self._idle
            self._idle.setdefault(session)
            if self._end_loans(session):
                self._hand_out()
        elif session in self._idle:
            del self._idle[session]
            self._hand_out()  # it may have been the one that was asked to leave

    @contextlib.contextmanager
    def lending(self, lender: str, borrower: str) -> Iterator[None]:
        """Meanwhile the borrower may take the lender's slot. It keeps that until it is idle."""
        self._lenders[borrower].append(lender)
        try:
            self._hand_out()
            yield
        finally:
            self._lenders[borrower].remove(lender)
            if not self._lenders[borrower]:
                del self._lenders[borrower]

    def slot_of(self, session: str) -> Literal["none", "awaited", "held", "wanted back"]:
        if session in self._holders:
            return "wanted back" if session in self._asked_to_leave() else "held"
        return "awaited" if session in self._waiting else "none"

    @property
    def _room(self) -> int:
        return self._size + len(self._loans) - len(self._holders)

    def _end_loans(self, session: str) -> bool:
        ended = [
            lender for lender, borrower in self._loans.items() if session in (lender, borrower)
        ]
        for lender in ended:
            del self._loans[lender]
        return bool(ended)

    def _lend(self) -> None:
        for borrower in [key for key in self._lenders if key in self._waiting]:
            for lender in self._lenders[borrower]:
                is_at_work = lender in self._holders and lender not in self._idle
                # Earlier borrowers may stay for their background work, but not without bound.
                if is_at_work and lender not in self._loans and -self._room <= self._size:
                    self._loans[lender] = borrower
                    self.occupy(borrower)
                    self._wake(borrower)
                    break

    def _asked_to_leave(self) -> list[str]:
        shortfall = len(self._waiting) - self._room
        return list(islice(self._idle, max(0, shortfall)))

    def _hand_out(self) -> None:
        for session in list(islice(self._waiting, max(0, self._room))):
            self.occupy(session)
            self._wake(session)
        self._lend()
        for session in self._asked_to_leave():
            self._wake(session)
