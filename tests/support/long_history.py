"""A long conversation, written straight to disk."""

import json

import msgspec

from longwatch.store import ConversationTurn, Layout, Store, TurnEvent
from longwatch.store.records import utc_now

ANSWER = """\
## Finding {n}

The **cache** in `store/cache_{n}.py` is read before its [lock](https://example.org/locks) is held.

- Two workers can both miss.
- The slower one then writes a stale value.

```python
def fetch(key):
    with lock:
        return cache.get(key) or load(key)
```

That is answer{n}."""


def exchange(number, text=ANSWER, command="pytest -q"):
    """A question, and an answer with one step."""
    now, call = utc_now(), {"tool_use_id": f"call{number}"}
    given = json.dumps({"command": command})
    steps = [
        TurnEvent(type="tool_use", at=now, tool_name="Bash", tool_input=given, **call),
        TurnEvent(type="tool_result", at=now, text="1 failed, 41 passed", **call),
    ]
    question = f"Why does it fail? This is question{number}."
    answer = {"provider": "claude/quick", "status": "answered", "events": steps}
    return [
        ConversationTurn(id=f"q{number}", ts=now, role="user", source="cli", text=question),
        ConversationTurn(
            id=f"a{number}", ts=now, role="assistant", text=text.format(n=number), **answer
        ),
    ]


def exchanges(first, last):
    return [turn for number in range(first, last + 1) for turn in exchange(number)]


def start_with(site, turns):
    """Starts the daemon with a session that has these turns."""
    session = site.start().session(id="long")
    site.shut_down()
    with Store(Layout(site.state), "long", agent_name="quick", provider="claude/quick"):
        pass
    with (session.directory / "conversation.jsonl").open("ab") as conversation:
        conversation.write(msgspec.json.Encoder().encode_lines(turns))
    site.start()
    return session
