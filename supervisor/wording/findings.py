from typing import Literal, NamedTuple


class Check(NamedTuple):
    """One finding of `longwatch doctor` or `longwatch slack check`."""

    name: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
