import json
import random
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longwatch.parsers import (
    AgentError,
    AgentEvent,
    AgentWarning,
    ApprovalClosed,
    ApprovalRequest,
    ClaudeParser,
    CodexParser,
    Decision,
    Done,
    MessageRefused,
    MessageTaken,
    NotSupportedError,
    Options,
    SessionStart,
    TextDelta,
    Thinking,
    ToolResult,
    ToolUse,
    Unknown,
    Usage,
)
from tests.support.recordings import (
    NAMES,
    PARSERS,
    delta,
    events_of,
    lines,
    new_parser,
    recorded,
    turns_of,
)

# Each turn's ending and the start of its text. "open" is a turn that the recording cuts off.
RESULT, NOTED = ("done", "Result: "), ("done", "Noted.")
BOTH = {
    "text": [("done", "Hello there")],
    "thinking": [("done", "Thought done.")],
    "image": [("done", "Seen")],
    "api-401": [("login", "")],
    "api-429": [("provider", "")],
    "api-500": [("provider", "")],
    "resume-unknown": [("conversation_lost", "")],
    "interrupt": [("interrupted", "1 2 3"), ("done", '["user: count 50 100"')],
    **{name: [("done", "one"), ("done", '["user: say one"')] for name in ("resume", "two-turns")},
    **{name: [RESULT] for name in ("tool", "tool-failing", "tools-parallel", "question")},
    **{
        name: [RESULT] for name in ("permission-allowed", "permission-denied", "readopt-permission")
    },
}
EXPECTED = {f"{cli}/{name}": turns for cli in PARSERS for name, turns in BOTH.items()} | {
    "claude/background-task": [RESULT, NOTED],
    "claude/subagent": [RESULT, NOTED],
    "claude/timers": [RESULT, RESULT, ("done", "tick"), ("done", "woke")],
    "claude/model-fallback": [("provider", "")],
    "claude/commands": [
        ("done", "one"),
        ("done", "Set model to `Haiku 5.5` for this session only"),
        ("done", "The conversation was compacted."),
        ("provider", ""),
    ],
    "claude/version-2.1.176": [("done", "hi")],
    "claude/version-2.1.222": [
        ("done", text) for text in ("one", "two", "The conversation starts afresh.", "three")
    ],
    "claude/duplicate-uuid": [("done", "once")],
    "claude/mid-turn-text": [("done", "1 2 3 4"), ("done", "third")],
    "claude/mid-turn-tool": [("done", "second")],
    "claude/not-logged-in": [("login", "")],
    "claude/permission-interrupted": [("interrupted", "")],
    "codex-app-server/background-command": [RESULT],
    "codex-app-server/file-change": [RESULT],
    "codex-app-server/subagent": [RESULT],
    "codex-app-server/interrupt-tool": [("interrupted", "")],
    "codex-app-server/killed-then-resumed": [("open", "1 2 3"), ("done", '["user: count 30')],
    "codex-app-server/mid-turn-steer": [("done", '1\n\n["user: count 8 150"]')],
}


def said(text, response_id="m"):
    message = {"id": response_id, "content": [{"type": "text", "text": text}]}
    return {"type": "assistant", "message": message}


RESULT_LINE = {"type": "result", "is_error": False}


@pytest.mark.parametrize("name", NAMES)
def test_every_recording_gives_its_turns_with_the_text_once(name):
    turns = []
    for process in recorded(name):
        events = new_parser(name).feed(lines(*process["stdout"]))
        assert msgspec.json.decode(msgspec.json.encode(events), type=list[AgentEvent]) == events
        turns += turns_of(events)
    assert [ending for ending, _ in turns] == [ending for ending, _ in EXPECTED[name]]
    for (_, text), (_, start) in zip(turns, EXPECTED[name], strict=True):
        is_whole = not start.startswith(("Result: ", "["))
        assert text == start if is_whole else text.startswith(start) and text.count(start) == 1


@pytest.mark.parametrize("name", NAMES)
def test_cutting_the_bytes_anywhere_gives_the_same_events(name):
    for process in recorded(name):
        data = lines(*process["stdout"])
        expected = new_parser(name).feed_positioned(data)
        positions = [position for position, _ in expected]
        assert positions == sorted(set(positions))
        for size in (1, 7, 1000):
            parser, pieces = new_parser(name), range(0, len(data), size)
            assert [
                e for n in pieces for e in parser.feed_positioned(data[n : n + size])
            ] == expected


@pytest.mark.parametrize("name", NAMES)
def test_a_parser_from_any_checkpoint_goes_on_alike(name):
    for process in recorded(name):
        data, parser = lines(*process["stdout"]), new_parser(name)
        expected = new_parser(name).feed_positioned(data)
        for message in process["stdout"]:
            parser.feed(lines(message))
            if checkpoint := parser.checkpoint():
                rest = new_parser(name, checkpoint=checkpoint).feed_positioned(
                    data[checkpoint.offset :]
                )
                assert rest == [pair for pair in expected if pair[0] >= checkpoint.offset]


@pytest.mark.parametrize("cli", PARSERS)
def test_the_events_carry_what_the_cli_said(cli):
    assert events_of(f"{cli}/thinking", Thinking) == [Thinking("Let me think.")]
    assert len(events_of(f"{cli}/two-turns", SessionStart)) == 1
    calls, results = (events_of(f"{cli}/tools-parallel", kind) for kind in (ToolUse, ToolResult))
    commands = {call.tool_use_id: json.loads(call.tool_input)["command"] for call in calls}
    assert [result.text.strip() for result in results] == ["fast", "slow"]
    assert all(result.text.strip() in commands[result.tool_use_id] for result in results)
    assert [result.is_error for result in events_of(f"{cli}/tool-failing", ToolResult)] == [True]
    used = events_of(f"{cli}/tool", Usage)[-1]
    assert used == Usage(200, 20, cost_usd=0.0012 if cli == "claude" else None)
    assert "429" in events_of(f"{cli}/api-429", AgentError)[0].message
    assert any("401" in event.message for event in events_of(f"{cli}/api-401", AgentWarning))


@pytest.mark.parametrize("cli", PARSERS)
@pytest.mark.parametrize(
    ("case", "decision"),
    [
        ("permission-allowed", Decision(True)),
        ("question", Decision(True, "", {"Which colour?": "Blue"})),
    ],
)
def test_our_answer_is_the_one_that_the_cli_accepted(cli, case, decision):
    (process,) = recorded(f"{cli}/{case}")
    parser, answers = new_parser(cli), []
    for message in process["stdout"]:
        for event in parser.feed(lines(message)):
            if isinstance(event, ApprovalRequest):
                answers.append(json.loads(parser.answer(event.approval_id, decision)))
    assert len(answers) == 1 and answers[0] in process["stdin"] and not parser.approvals


@pytest.mark.parametrize("name", ["claude/tool", "codex-app-server/tool"])
def test_noise_between_the_lines_does_no_harm(name):
    noise = (
        b'banner\n\xff\xfe{"a":\n{"type":"new","method":"new"}\n[]\n\n' + b'{"a":' * 50_000 + b"\n"
    )
    messages = recorded(name)[0]["stdout"]
    events = new_parser(name).feed(b"".join(noise + lines(message) for message in messages))
    assert [event for event in events if not isinstance(event, Unknown)] == events_of(name)
    assert events[0] == Unknown("banner")


JUNK = st.sampled_from([None, 7, -1.5, True, "", "x", [], [None], [{}], {}, {"type": []}])


@settings(max_examples=300)
@given(st.sampled_from(NAMES), st.integers(), JUNK)
def test_a_field_of_the_wrong_type_never_raises(name, seed, junk):
    def spoil(value):
        if chooser.random() < 0.06:
            return junk
        if isinstance(value, dict):
            return {key: spoil(item) for key, item in value.items()}
        return [spoil(item) for item in value] if isinstance(value, list) else value

    chooser = random.Random(seed)
    parser = new_parser(name)
    for message in recorded(name)[0]["stdout"]:
        events = parser.feed(lines(spoil(message)))
        assert msgspec.json.decode(msgspec.json.encode(events), type=list[AgentEvent]) == events
        for approval_id in parser.approvals:
            assert parser.answer(approval_id, Decision(False, "no")).endswith(b"\n")


def test_the_text_of_a_broken_stream_is_withdrawn():
    start = {"type": "stream_event", "event": {"type": "message_start"}}
    data = lines(delta("kept"), said("kept"), start, delta("lo"), delta("st"), start, delta("new"))
    assert turns_of(ClaudeParser().feed(data + lines(said("new"), RESULT_LINE))) == [
        ("done", "kept\n\nnew")
    ]


def test_an_emoji_that_is_split_between_deltas_is_mended():
    data = lines(delta("a\ud83d"), delta("\ude00 \\ud83d"), said("a😀 \\ud83d"), RESULT_LINE)
    assert turns_of(ClaudeParser().feed(data)) == [("done", "a😀 \\ud83d")]


def test_history_that_compaction_prints_again_is_no_answer():
    boundary = {"type": "system", "subtype": "compact_boundary"}
    assert turns_of(ClaudeParser().feed(lines(boundary, said("old"), RESULT_LINE))) == [
        ("done", "")
    ]


def test_a_sub_agents_request_outlives_its_parents_turn():
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "rm x"}}
    asks = {"type": "control_request", "request_id": "r", "request": request}
    answered = {"type": "control_response", "response": {"request_id": "r"}}
    events = ClaudeParser().feed(lines(delta("hi"), asks, RESULT_LINE, answered))
    kinds = [TextDelta, ApprovalRequest, Done, ApprovalRequest, ApprovalClosed, Done]
    assert [type(event) for event in events] == kinds


def test_codex_replies_are_understood_without_their_requests():
    parser = CodexParser()
    events = parser.feed(
        lines(
            {"id": "thread", "result": {"thread": {"id": "T"}}},
            {"id": "start:a", "result": {"turn": {"id": "1"}}},
            {"id": "steer:b", "result": {"turnId": "1"}},
            {"id": 0, "method": "item/tool/call", "params": {}},
            {"method": "turn/completed", "params": {"turn": {"status": "interrupted"}}},
        )
    )
    assert events[:2] == [SessionStart("T"), MessageTaken("a")]
    assert events[3:] == [MessageRefused("b", "the turn ended first"), Done(interrupted=True)]
    assert [json.loads(refusal)["id"] for refusal in parser.refusals] == [0]


def test_a_line_over_the_limit_fails_only_its_turn():
    taken = {"type": "command_lifecycle", "command_uuid": "next", "state": "started"}
    for lost_result in ([], [RESULT_LINE]):
        data = lines(delta("so far"), delta("x" * 500), delta("unseen"), *lost_result)
        events = ClaudeParser(max_line_bytes=400).feed(
            data + lines(taken, delta("ok"), RESULT_LINE)
        )
        assert turns_of(events) == [("line_too_long", "so far"), ("done", "ok")]


def test_a_long_line_costs_linear_time():
    def seconds(megabytes):
        data, parser = lines(delta("x" * ((megabytes << 20) - 200))), ClaudeParser()
        started = time.process_time()
        events = [e for n in range(0, len(data), 4096) for e in parser.feed(data[n : n + 4096])]
        assert len(events[0].text) == (megabytes << 20) - 200
        return time.process_time() - started

    assert seconds(64) < 60 * max(seconds(4), 0.01)  # 16 if linear, 256 if quadratic


def test_an_option_that_a_cli_lacks_is_one_defined_error():
    with pytest.raises(NotSupportedError, match="sandbox"):
        ClaudeParser(Options(sandbox="read-only")).arguments()
