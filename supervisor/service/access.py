"""How every part of the service reaches a session, and words the store's errors."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import TypeVar, TypeVarTuple

from trio import to_thread

from longwatch.store import errors as store_errors
from longwatch.store import history
from longwatch.store.layout import check_id

from ..errors import BadRequestError, ConflictError, MissingError
from ..policy.callers import OWNER, Asker
from ..sessions.faults import explain
from ..sessions.registry import Registry
from ..sessions.session import Session

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (store_errors.InvalidIdError, history.BadOffsetError) as error:
        raise BadRequestError(str(error)) from None
    except store_errors.AlreadyExistsError as error:
        raise ConflictError(str(error)) from None
    except (store_errors.StoreError, OSError) as error:
        raise explain(error) from None


@contextlib.contextmanager
def using(registry: Registry, session_id: str) -> Iterator[Session]:
    with explained():
        check_id(session_id)
        if not registry.is_active(session_id) and not registry.layout.session(session_id).is_dir():
            raise MissingError(f"there is no session {session_id}")
        with registry.use(session_id) as session:
            yield session


async def in_thread(blocking: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    with explained():
        return await to_thread.run_sync(blocking, *arguments)


@contextlib.asynccontextmanager
async def lending(
    registry: Registry, asker: Asker, session_ids: tuple[str, ...]
) -> AsyncGenerator[set[str]]:
    """An agent that waits for sessions lends them its slot. This gives the agent's session."""
    runs = [] if asker is OWNER else await registry.agents.runs_behind(asker)
    own = {session_id for session_id, _ in runs}
    with contextlib.ExitStack() as stack:
        for lender in own:
            for borrower in session_ids:
                stack.enter_context(registry.lending(lender, borrower))
        yield own
