"""How much of a large transfer goes in one message.

All of a host's traffic shares one connection, so whatever else it says or hears, pings included,
waits behind the piece that is on its way. A piece is therefore as large as the link carries in a
fraction of a second, and the next is sent only when it has been answered.
"""

import math

SMALLEST_BYTES, FIRST_BYTES, LARGEST_BYTES = 2 * 1024, 8 * 1024, 128 * 1024
# These count from the quickest round trip, since distance alone is no reason for small pieces.
GROW_BELOW_SECONDS, SHRINK_ABOVE_SECONDS = 0.2, 0.6


class Pace:
    """Owns the size of one transfer's next piece."""

    def __init__(self) -> None:
        self.size, self._quickest = FIRST_BYTES, math.inf

    def note(self, size: int, seconds: float) -> None:
        """A piece that was not full says nothing about the link."""
        if size < self.size:
            return
        self._quickest = min(self._quickest, seconds)
        if (extra := seconds - self._quickest) < GROW_BELOW_SECONDS:
            self.size = min(2 * self.size, LARGEST_BYTES)
        elif extra > SHRINK_ABOVE_SECONDS:
            self.size = max(self.size // 2, SMALLEST_BYTES)
