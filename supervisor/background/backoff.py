"""How long to wait before the next try."""


class Backoff:
    """Each pause is twice the last, up to the longest."""

    def __init__(self, first: float, longest: float) -> None:
        self.first, self.longest = first, longest
        self._next = first

    def next(self) -> float:
        pause, self._next = self._next, min(2 * self._next, self.longest)
        return min(pause, self.longest)

    def reset(self) -> None:
        self._next = self.first
