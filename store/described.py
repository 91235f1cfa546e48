"""Gives tool calls and approvals their descriptions when they are read.

A call's description follows from its name and input, so it is never stored, and a diff is on disk
only once. An approval's is stored, because the CLI's request tells more than the event keeps.
"""

from typing import TypeVar

from msgspec.structs import replace

from longwatch.parsers import wire
from longwatch.parsers.registry import describer

from .records import ConversationTurn, TurnEvent

MAX_DESCRIPTION_CHARS = 256 * 1024  # A longer command or diff is not repeated beside its event.

Event = TypeVar("Event", bound=TurnEvent)


def describe_turn(turn: ConversationTurn) -> ConversationTurn:
    """The turn must have its whole texts."""
    return replace(turn, events=[describe_event(event, turn.provider) for event in turn.events])


def describe_event(event: Event, provider: str) -> Event:
    if event.description or event.type not in ("tool_use", "approval_request"):
        return event
    name, parser = event.tool_name, describer(provider, event.tool_name)
    if event.type == "tool_use":
        description = parser.describe_tool(name, wire.decode_text(event.tool_input) or {})
    else:
        description = parser.describe_approval(name, event.text, event.scope)
    if event.questions:
        description = replace(description, kind="question", subject=event.questions[0].text)
    return replace(event, description=description.within(MAX_DESCRIPTION_CHARS))


def searchable(turn: ConversationTurn) -> str:
    """The turn's text, and its calls' commands, paths and patterns."""
    calls = (event for event in turn.events if event.type == "tool_use")
    return "\n".join([turn.text, *(_search_text(call, turn.provider) for call in calls)])


def _search_text(call: TurnEvent, provider: str) -> str:
    if (fields := wire.decode_text(call.tool_input)) is None:
        return call.tool_input
    return describer(provider, call.tool_name).search_text(call.tool_name, fields)
