"""Does the same for several things at the same time."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

Item = TypeVar("Item")
Result = TypeVar("Result")


async def at_once(work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]) -> list[Result]:
    """The results are in the order of the items."""
    results: dict[int, Result] = {}

    async def run(place: int, item: Item) -> None:
        results[place] = await work(item)

    async with trio.open_nursery() as nursery:
        for place, item in enumerate(items):
            nursery.start_soon(run, place, item)
    return [results[place] for place in sorted(results)]
