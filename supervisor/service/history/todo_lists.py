"""An agent's to-do list as it stands now, worked out from its tool calls."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from trio import to_thread

from longwatch.parsers import wire
from longwatch.parsers.registry import describer
from longwatch.parsers.todos import Todos
from longwatch.store import Layout, TurnEvent, catalog, history
from longwatch.store.open_turn import OpenTurn

from ...sessions.registry import Registry
from ..access import using

MAX_REMEMBERED_SESSIONS = 100


class TodoList(Struct):
    todos: Todos


class _Reading(NamedTuple):
    """Each agent's list after the stored turn that ends at this offset."""

    end: int
    turn_id: str
    lists: dict[str, Todos]


class TodoLists:
    """Remembers how far it has read each conversation, so that a turn is read only once."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._readings: dict[str, _Reading] = {}

    async def current(self, session_id: str) -> TodoList:
        layout = self._registry.layout
        with using(self._registry, session_id) as session:
            async with session.reading:
                end, turn = await session.current_view()
                known = self._readings.pop(session_id, None)
                reading = await to_thread.run_sync(_read, layout, session_id, known, end)
                self._readings[session_id] = reading
                if len(self._readings) > MAX_REMEMBERED_SESSIONS:
                    del self._readings[next(iter(self._readings))]
                return await to_thread.run_sync(_as_of_now, layout, session_id, reading, turn)


def _read(layout: Layout, session_id: str, known: _Reading | None, end: int) -> _Reading:
    if not known or not _still_holds(layout, session_id, known):
        known = _Reading(0, "", {})
    offset, turn_id, lists = known.end, known.turn_id, dict(known.lists)
    for line in history.forwards(layout, session_id, offset, end):
        turn, offset, turn_id = line.record, line.end, line.record.id
        if turn.notice == "reset":
            lists.clear()
        if any("tool_input" in event.blobs for event in turn.events):
            turn = history.whole(layout, session_id, turn)
        lists[turn.agent] = after_events(lists.get(turn.agent, ()), turn.events, turn.provider)
    return _Reading(offset, turn_id, lists)


def _still_holds(layout: Layout, session_id: str, known: _Reading) -> bool:
    """A repair may have rewritten the file, or a new session may have taken the name."""
    try:
        last = next(history.skim(layout, session_id, known.end), None)
    except history.BadOffsetError:
        return False
    return bool(last and (last.end, last.record.id) == (known.end, known.turn_id))


def _as_of_now(
    layout: Layout, session_id: str, reading: _Reading, turn: OpenTurn | None
) -> TodoList:
    if not turn:
        return TodoList(reading.lists.get(catalog.read_meta(layout, session_id).active_agent, ()))
    before = reading.lists.get(turn.start.agent, ())
    return TodoList(after_events(before, turn.since()[0], turn.start.provider))


def after_events(todos: Todos, events: Iterable[TurnEvent], provider: str) -> Todos:
    """Only a call that succeeded changes the list."""
    calls: dict[str, TurnEvent] = {}
    for event in events:
        if event.type == "conversation_cleared":
            todos = ()
        elif event.type == "tool_use":
            calls[event.tool_use_id] = event
        elif event.type == "tool_result" and not event.is_error and event.tool_use_id in calls:
            call = calls.pop(event.tool_use_id)
            name, fields = call.tool_name, wire.decode_text(call.tool_input) or {}
            todos = describer(provider, name).todos_after(todos, name, fields, event.text)
    return todos
