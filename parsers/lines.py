"""Cuts a byte stream into lines, in linear time and bounded memory."""

MAX_LINE_BYTES = 64 * 1024 * 1024


class LineSplitter:
    def __init__(self, offset: int = 0, max_bytes: int = MAX_LINE_BYTES) -> None:
        self.offset = offset  # where in the stream the unfinished line starts
        self.max_bytes = max_bytes
        self._pieces: list[bytes] = []
        self._length = 0

    @property
    def mid_line(self) -> bool:
        return self._length > 0

    def feed(self, data: bytes) -> list[tuple[int, bytes | None]]:
        """Each finished line with its offset. A line over the limit comes as None, once."""
        *finished, rest = data.split(b"\n")
        lines: list[tuple[int, bytes | None]] = []
        for line in finished:
            length = len(line)
            if self._length or length > self.max_bytes:
                self._hold(line, lines)
                if self._length <= self.max_bytes:
                    lines.append((self.offset, b"".join(self._pieces)))
                length, self._length, self._pieces = self._length, 0, []
            else:
                lines.append((self.offset, line))
            self.offset += length + 1
        if rest:
            self._hold(rest, lines)
        return lines

    def _hold(self, piece: bytes, lines: list[tuple[int, bytes | None]]) -> None:
        already_reported = self._length > self.max_bytes
        self._length += len(piece)
        if self._length <= self.max_bytes:
            self._pieces.append(piece)
        elif not already_reported:
            self._pieces = []
            lines.append((self.offset, None))
