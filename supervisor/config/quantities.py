"""Durations and sizes as people write them: "1h30m", "512MiB"."""

import math
import re
from typing import Self

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d) ?"
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_BYTES |= {"k": 2**10, "m": 2**20, "g": 2**30}


class Duration(float):
    """Seconds. "never" is infinity."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, int | float) and not isinstance(value, bool) and value > 0:
            return cls(value)
        text = value.strip().lower() if isinstance(value, str) else ""
        if text == "never":
            return cls(math.inf)
        if re.fullmatch(f"(?:{_PART})+", text):
            parts = re.findall(_PART, text)
            if seconds := sum(float(count) * _SECONDS[unit] for count, unit in parts):
                return cls(seconds)
        raise ValueError('expected a duration above zero such as "90s", "2h", "7d" or "never"')

    def __str__(self) -> str:
        if math.isinf(self):
            return "never"
        unit = next((unit for unit in "dhm" if self % _SECONDS[unit] == 0), "s")
        return f"{self / _SECONDS[unit]:g}{unit}"


class Size(int):
    """Bytes."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
            return cls(value)
        text = value.strip().lower() if isinstance(value, str) else ""
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]+)", text)
        if match and match[2] in _BYTES:
            return cls(float(match[1]) * _BYTES[match[2]])
        raise ValueError('expected a size such as "512KiB", "100MB" or "4GiB"')

    def __str__(self) -> str:
        for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
            if self >= size:
                return f"{round(self / size, 1):g} {unit}"
        return f"{int(self)} bytes"
