"""Every line of claude has a fate, and the stored answer is what its own screen would show."""

import ast
import re
from pathlib import Path

import pytest

from longwatch.parsers import (
    AgentError,
    AgentWarning,
    ClaudeParser,
    Done,
    ToolResult,
    ToolUse,
    Unknown,
    Usage,
)
from longwatch.parsers.claude.fates import FATES
from longwatch.store import Layout, Store, load_turns
from tests.parsers.claude.lines import (
    RESULT,
    assistant,
    feed,
    in_a_turn,
    only,
    request,
    sent,
    system,
)
from tests.support.needs import need
from tests.support.recordings import NAMES, delta, events_of, recorded, turns_of
from tests.support.site import package_file


def line_for(name):
    family, _, subtype = name.rpartition("/")
    makers = {"system": system, "request": request, "block": lambda t: assistant({"type": t})}
    return makers[family](subtype) if family else {"type": name}


def test_all_that_the_installed_sdk_tells_apart_has_a_fate():
    folder = Path(package_file("claude_agent_sdk", "_internal"))
    need(folder.is_dir(), "claude-agent-sdk")
    parsing, routing = ((folder / f"{name}.py").read_text() for name in ("message_parser", "query"))
    cases = (node for node in ast.walk(ast.parse(parsing)) if isinstance(node, ast.MatchValue))
    names = {case.value.value for case in cases}
    names |= set(re.findall(r'(?:msg_type|subtype"?\)?) == "(\w+)"', routing))
    known = {name.rpartition("/")[2] for name in FATES} | {"system", "error"}
    assert len(names) > 25 and names <= known


def test_no_recorded_line_is_unknown():
    names = [name for name in NAMES if name.startswith("claude/")]
    assert [event for name in names for event in events_of(name, Unknown)] == []


def test_what_is_ignored_leaves_no_trace_and_what_is_unlisted_is_unknown():
    parser = ClaudeParser()
    ignored = [line_for(name) for name, fate in FATES.items() if fate.kind == "ignored"]
    assert in_a_turn(*ignored, parser=parser) == [Done()] and not parser.data_to_send()
    for name in ("new", "system/new", "block/new"):
        assert [type(event) for event in in_a_turn(line_for(name))] == [Unknown, Done]


@pytest.mark.parametrize("subtype", ["hook_callback", "mcp_message", "from_the_future"])
def test_a_request_that_we_cannot_serve_is_refused_by_name(subtype):
    parser = ClaudeParser()
    (warning,) = only(AgentWarning, in_a_turn(request(subtype), parser=parser))
    (refusal,) = sent(parser.data_to_send())
    assert subtype in warning.message and refusal["response"]["subtype"] == "error"


def limit(**info):
    return {"type": "rate_limit_event", "rate_limit_info": info}


@pytest.mark.parametrize(
    ("line", "told"),
    [
        (limit(status="allowed"), None),
        (limit(status="allowed_warning", resetsAt=2**52), "is close to its usage limit."),
        (
            limit(status="rejected", rateLimitType="five_hour", resetsAt=1_800_000_000),
            "reached its usage limit (five hour). The limit resets at 2027-01-15 08:00 UTC.",
        ),
        (system("model_fallback", original_model="a", fallback_model="b"), "from a to b"),
        (system("model_refusal_fallback", content="Retried."), "Retried."),
        (system("model_refusal_no_fallback"), "refused"),
        (system("informational", level="warning", content="\x1b[31mBlocked\x1b[0m."), "Blocked."),
        (system("informational", level="info", content="Hint"), None),
        (system("notification", priority="immediate", text="Hook problem"), "Hook problem"),
        (system("notification", priority="low", text="Tip"), None),
        (system("status", compact_result="failed", compact_error="Too short."), "Too short."),
        (system("hook_response", outcome="error", hook_name="H", stderr="boom"), "H failed. boom"),
        (system("hook_response", outcome="success", output="fine"), None),
        (system("plugin_install", status="failed", name="P", error="gone"), "P was not installed"),
        (system("session_writes_lost"), "could not save"),
        (system("compact_boundary", compact_metadata={"trigger": "auto"}), "compacted"),
        (system("init", mcp_servers=[{"name": "notes", "status": "failed"}]), "servers: notes."),
        ({"type": "auth_status", "error": "expired"}, "expired"),
    ],
)
def test_what_the_screen_shows_beside_the_answer_is_a_warning(line, told):
    warnings = [event.message for event in only(AgentWarning, in_a_turn(line))]
    assert [told in warning for warning in warnings] == ([True] if told else [])


def test_a_warning_between_turns_waits_for_the_next_and_outlives_a_checkpoint():
    parser = ClaudeParser()
    assert feed(parser, limit(status="rejected")) == []
    parser = ClaudeParser(checkpoint=parser.checkpoint())
    assert [len(only(AgentWarning, in_a_turn(parser=parser))) for _ in range(2)] == [1, 0]


def test_a_recorded_fallback_is_told():
    warnings = [event.message for event in events_of("claude/model-fallback", AgentWarning)]
    assert "Switched to Sonnet 5.6 due to high demand for Opus 5.6" in warnings


def test_a_tool_that_runs_on_the_server_is_a_call_like_any_other():
    call = {"type": "server_tool_use", "id": "s", "name": "advisor", "input": {}}
    result = {"type": "advisor_tool_result", "tool_use_id": "s", "content": {"text": "Do less."}}
    events = in_a_turn(assistant(call), assistant(result))
    assert events == [ToolUse("s", "advisor", "{}"), ToolResult("s", "Do less."), Done()]


@pytest.mark.parametrize(
    ("void", "answer"),
    [
        (["a"], "two\n\nthree\n\nnew"),
        (["b", "unheard-of"], "one\n\nthree\n\nnew"),
        (["a", "b", "c"], "new"),
        (["unheard-of"], "one\n\ntwo\n\nthree\n\nnew"),
    ],
)
def test_superseded_text_is_not_stored(tmp_path, void, answer):
    call = assistant({"type": "tool_use", "id": "t", "name": "Read", "input": {}})
    said = [assistant("one", uuid="a"), assistant("two", uuid="b"), assistant("three", uuid="c")]
    notice = system("model_refusal_fallback", retracted_message_uuids=void, scope="local")
    replacing = [delta("new"), assistant("new", uuid="d", supersedes=void)]
    for ending in (replacing, [*replacing, notice], [assistant("new", uuid="d"), notice]):
        with Store(Layout(tmp_path), "s", agent_name="main", provider="claude/a") as store:
            for event in in_a_turn(*said, call, *ending):
                store.apply(event)
        *_, turn = load_turns(Layout(tmp_path), "s")
        assert turn.text == answer
        assert all(event.text_offset <= len(answer) for event in turn.events)


def test_after_a_compaction_new_text_needs_no_deltas_and_old_text_is_not_repeated():
    kept = {"trigger": "auto", "preserved_messages": {"uuids": ["a", "r"]}}
    outcome = {"type": "tool_result", "tool_use_id": "t", "content": "x"}
    old = (
        assistant("before", uuid="a"),
        {"type": "user", "uuid": "r", "message": {"content": [outcome]}},
    )
    new = assistant("after", uuid="b")
    events = in_a_turn(*old, system("compact_boundary", compact_metadata=kept), *old, new)
    assert turns_of(events) == [("done", "before\n\nafter")] and len(only(ToolResult, events)) == 1
    events = in_a_turn(old[0], system("compact_boundary"), new)
    assert turns_of(events) == [("done", "before\n\nafter")]


def test_a_commands_output_is_its_answer_and_one_that_is_not_available_fails_by_name():
    assert turns_of(in_a_turn(system("local_command_output", content="42"))) == [("done", "42")]
    (refusal,) = events_of("claude/commands", AgentError)
    assert refusal.message == "/login isn't available in this environment."


def test_the_model_is_the_one_that_answered():
    parser = ClaudeParser()
    answers = [{"type": "assistant", "message": {"model": m}} for m in ("spare", "<synthetic>")]
    feed(parser, system("init", model="first", claude_code_version="3.0.0"), *answers, RESULT)
    parser = ClaudeParser(checkpoint=parser.checkpoint())
    assert (parser.model, parser.offer.version) == ("spare", "3.0.0")


def test_a_turns_cost_comes_from_the_running_total_where_claude_gives_no_other():
    (process,), parser = recorded("claude/version-2.1.222"), ClaudeParser()
    costs = [usage.cost_usd for usage in only(Usage, feed(parser, *process["stdout"]))]
    assert [cost for cost in costs if cost is not None] == [0.00075, 0.00075, 0.0, 0.00075]
