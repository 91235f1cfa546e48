"""The threads in which git runs, and all else that may wait for a user's hook, filter or signer.

Such a wait can last minutes. trio's default threads sync the logs and answer `status` and `stop`,
so it must never hold one of those.
"""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import trio

THREADS = 256  # Nearly all of a thread's time is spent waiting for a process, so they are cheap.
THREADS_OF_ONE_OWNER = 4

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_everyone = trio.lowlevel.RunVar[trio.CapacityLimiter]("threads for git")
_owners = WeakValueDictionary[str, trio.Semaphore]()


async def in_git_thread(
    owner: str,
    function: Callable[[*Arguments], T],
    *arguments: *Arguments,
    abandon_on_cancel: bool = False,
) -> T:
    """`owner` is a session's id, or else a directory. One that is stuck delays only itself."""
    try:
        limiter = _everyone.get()
    except LookupError:
        _everyone.set(limiter := trio.CapacityLimiter(THREADS))
    async with _owners.setdefault(owner, trio.Semaphore(THREADS_OF_ONE_OWNER)):
        return await trio.to_thread.run_sync(
            function, *arguments, limiter=limiter, abandon_on_cancel=abandon_on_cancel
        )
