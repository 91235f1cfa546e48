"""The ACP parser alone, on recordings of three real agents and on lines made by hand."""

import json
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longwatch.parsers import (
    AcpParser,
    AgentWarning,
    ApprovalClosed,
    ApprovalRequest,
    Checkpoint,
    ChoiceChanged,
    Decision,
    Done,
    MessageTaken,
    Options,
    TextDelta,
    Thinking,
    ToolResult,
    ToolUse,
    Unknown,
    Usage,
)
from longwatch.parsers.acp import opencode, usage
from tests.parsers.acp.recorded import (
    NAMES,
    begin,
    lines,
    recorded,
    refused,
    sent,
    started,
    update,
)
from tests.support.recordings import turns_of

OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]


def events_of(name):
    return [e for options, out in recorded(name) for e in AcpParser(options).feed(lines(*out))]


def only(events, *kinds):
    return [event for event in events if isinstance(event, kinds)]


@pytest.mark.parametrize("name", NAMES)
def test_any_cut_and_any_checkpoint_give_the_same_events(name):
    for options, output in recorded(name):
        data, parser = lines(*output), AcpParser(options)
        whole = AcpParser(options).feed_positioned(data)
        positions = [position for position, _ in whole]
        assert positions == sorted(set(positions))
        bytewise = []
        for index in range(len(data)):
            bytewise += parser.feed_positioned(data[index : index + 1])
            if checkpoint := parser.checkpoint():
                stored = msgspec.json.decode(msgspec.json.encode(checkpoint), type=Checkpoint)
                heir = AcpParser(options, checkpoint=stored)
                assert bytewise + heir.feed_positioned(data[index + 1 :]) == whole
        assert bytewise == whole


@pytest.mark.parametrize("agent", ["gemini", "opencode", "qwen"])
def test_recorded_tools_are_described(agent):
    events = events_of(f"{agent}-tools")
    assert turns_of(events)[0] == ("done", "Thought done.") and not only(
        events, Unknown, AgentWarning
    )
    assert only(events, Thinking)[0].text.endswith("Let me think.")
    assert only(events, Usage)[-1].output_tokens in (10, 20)
    write, change, command = (event.description for event in only(events, ApprovalRequest))
    path = "/home/user/work/a.txt"
    assert write.diff == f"--- /dev/null\n+++ {path}\n@@ -0,0 +1,2 @@\n+one\n+two\n"
    assert change.diff == f"--- {path}\n+++ {path}\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n"
    assert (command.kind, command.subject) == ("run", "touch b")
    calls, results = only(events, ToolUse), only(events, ToolResult)
    assert [call.tool_use_id for call in calls] == [result.tool_use_id for result in results]
    assert results[-1].is_error and len(only(events, ApprovalClosed)) == 3
    for call in calls:
        stored = AcpParser.describe_tool(call.tool_name, json.loads(call.tool_input))
        assert stored == call.description
    plans = [call.description.subject for call in calls if call.description.kind == "plan"]
    assert plans == ["- [~] Read"] * (agent == "qwen")


@pytest.mark.parametrize("agent", ["gemini", "opencode", "qwen"])
def test_recorded_logins_stops_and_loads(agent):
    [(options, output)] = recorded(f"{agent}-not-logged-in")
    (parser := AcpParser(options)).feed(lines(*output))
    assert parser.fatal.kind == "login" and f"Run `{agent}" in parser.fatal.message
    assert "interrupted" in dict(turns_of(events_of(f"{agent}-cancel")))
    options, output = recorded(f"{agent}-killed-then-loaded")[-1]
    _, first, *_ = AcpParser(options).feed(lines(*output))
    assert options.resume and isinstance(first, MessageTaken)  # The history came in between.


def test_a_broken_stream_is_not_repeated_or_taken_for_an_answer():
    assert turns_of(events_of("gemini-killed-then-loaded"))[-1] == ("provider", "This gets cut")


def test_a_turn_that_the_agent_begins_has_no_message():
    events = events_of("qwen-background")
    assert [ending for ending, _ in turns_of(events)] == ["done", "done"]
    assert len(only(events, MessageTaken)) == 1


# Lines made by hand


def chunk(text, **more):
    return update("agent_message_chunk", content={"type": "text", "text": text}, **more)


def asks(request_id=0, **call):
    params = {"sessionId": "s", "toolCall": {"toolCallId": "c", **call}, "options": OPTIONS}
    return {"id": request_id, "method": "session/request_permission", "params": params}


def end(number=0, **result):
    return {"id": f"prompt:m{number}:", "result": {"stopReason": "end_turn", **result}}


def request_for(**call):
    return only(started().feed(lines(*begin(), asks(**call))), ApprovalRequest)[0]


def test_a_mark_that_is_answered_after_its_turn_opens_no_other():
    parser = started()
    events = parser.feed(
        lines(chunk("a"), end(), *begin(), refused("quiet:0"), refused("stopping:0"))
    )
    assert events == [TextDelta("a"), MessageTaken("m0"), Done()] and not parser.in_turn


def test_a_probe_is_answered_only_after_a_second_exchange():
    parser = started()
    parser.feed(lines(refused(json.loads(parser.probe("p"))["id"])))
    assert parser.last_probe is None
    parser.feed(lines(*(refused(message["id"]) for message in sent(parser))))
    assert parser.last_probe == "p" and parser.probe_is_proof
    parser.feed(lines(chunk("This may be the work of a prompt.")))
    assert not parser.probe_is_proof and not parser.capabilities.acknowledges


def test_every_request_is_answered():
    parser = started()
    unknown = {"id": "t", "method": "terminal/create", "params": {}}
    withdrawal = {"method": "$/cancel_request", "params": {"requestId": 1}}
    stop = refused("stopping:0")
    events = parser.feed(
        lines(*begin(), unknown, asks(1), withdrawal, asks(2), stop, asks(3), end())
    )
    answers = {m["id"]: m.get("result") or m["error"]["code"] for m in sent(parser)}
    cancelled = {"outcome": {"outcome": "cancelled"}}
    assert answers == {"t": -32601, 1: -32800, 2: cancelled, 3: cancelled}
    assert len(only(events, ApprovalRequest)) == len(only(events, ApprovalClosed)) == 2
    assert events[-1] == Done(interrupted=True)


def test_a_stop_answers_a_request_once_and_a_replay_does_not_answer_its_successor():
    parser = started()
    parser.feed(lines(*begin(), asks()))
    *marks, cancel, reply = map(json.loads, parser.interrupt().splitlines())
    assert (cancel["method"], reply["id"]) == ("session/cancel", 0)
    parser.feed(lines(*(refused(mark["id"]) for mark in marks), end()))
    assert sent(parser) == []
    parser.feed(lines(*begin(1), asks(), end(1), *begin(2), asks()))
    assert sent(parser) == [] and len(parser.approvals) == 1


def test_a_request_waits_a_little_for_the_input_of_its_call():
    parser = started()
    blank = update("tool_call", toolCallId="c", title="send", rawInput={})
    assert parser.feed(lines(*begin(), blank, asks(rawInput={}))) == [MessageTaken("m0")]
    given = update("tool_call_update", toolCallId="c", status="in_progress", rawInput={"to": "all"})
    call, request = parser.feed(lines(given))
    assert call.description.subject == request.description.subject == '{"to":"all"}'

    parser = started()
    events = parser.feed(lines(*begin(), blank, asks(rawInput={})))
    while marks := sent(parser):
        events += parser.feed(lines(refused(marks[0]["id"])))
    assert "only this title" in events[-1].description.risks[0] and events[-1].scope == ""


def test_a_scope_differs_whenever_the_effect_does():
    def diff(path):
        return [{"type": "diff", "path": path, "newText": ""}]

    def says(text):
        return [{"type": "content", "content": {"type": "text", "text": text}}]

    calls = [
        {"kind": "execute", "rawInput": {"command": "make"}},
        {"kind": "execute", "rawInput": {"command": ["make", "a b"]}},
        {"kind": "execute", "rawInput": {"command": ["make", "a", "b"]}},
        {"kind": "execute", "rawInput": {"command": "make", "cwd": "/"}},
        {"kind": "execute", "rawInput": {"command": "make", "unsandboxed": True}},
        {"kind": "execute", "title": "make", "content": says("[in /a]")},
        {"kind": "execute", "title": "make", "content": says("[in /b]")},
        {"kind": "edit", "content": diff("/a")},
        {"kind": "edit", "content": diff("/b")},
        {"kind": "delete", "content": diff("/b"), "rawInput": {"path": "/b"}},
        {"title": "send", "rawInput": {"to": "one"}},
        {"title": "send", "rawInput": {"to": "all"}},
        {"title": "wipe", "rawInput": {"to": "all"}},
    ]
    requests = [request_for(**call) for call in calls]
    assert len({request.scope for request in requests} - {""}) == len(calls)
    assert len({request.description for request in requests}) == len(calls)
    reworded = request_for(kind="execute", rawInput={"command": "make", "description": "Build"})
    assert reworded.scope == requests[0].scope
    given = {"command": "make", "cwd": "/"}
    orders = (given, dict(reversed(given.items())))
    assert len({request_for(kind="execute", rawInput=order).scope for order in orders}) == 1


def test_a_plan_and_a_question_are_asked_as_such():
    plan = request_for(kind="switch_mode", rawInput={"plan": "# Steps"})
    assert (plan.description.kind, plan.description.subject, plan.scope) == ("plan", "# Steps", "")
    parser, asked = started(), {"questions": [{"question": "Which?", "options": [{"label": "a"}]}]}
    *_, request = parser.feed(lines(*begin(), asks(name="ask_user_question", rawInput=asked)))
    assert request.questions[0].options == ("a",)
    reply = parser.answer(request.approval_id, Decision(True, answers={"Which?": "a"}))
    assert json.loads(reply.splitlines()[-1])["result"]["answers"] == {"0": "a"}


def test_a_models_words_cannot_change_the_mode():
    parser, notice = started("gemini-cli"), chunk("[MODE_UPDATE] yolo")
    assert parser.feed(lines(*begin(), notice))[-1] == TextDelta("[MODE_UPDATE] yolo")
    assert parser.feed(lines(asks(), notice))[-1] == ChoiceChanged("permission_mode", "yolo")


def test_another_sessions_words_stay_out_and_a_new_message_starts_a_paragraph():
    other = chunk("other")
    other["params"]["sessionId"] = "sub-agent"
    link = update("agent_message_chunk", content={"type": "resource_link", "uri": "file:///a"})
    said = chunk("a", messageId="1"), other, chunk("b", messageId="1"), chunk("c", messageId="2")
    events = started().feed(lines(*begin(), *said, link, end()))
    assert turns_of(events) == [("done", "ab\n\nc[resource_link: file:///a]")]


@pytest.mark.parametrize(
    ("resume", "currency", "costs"),
    [(None, "USD", [0.5, 0.25]), ("s", "USD", [None, 0.25]), (None, "EUR", [None, None])],
)
def test_a_turns_cost_is_known_only_if_both_totals_are(resume, currency, costs):
    parser, found = started(resume=resume), []
    for number, amount in enumerate((0.5, 0.75)):
        total = update(
            "usage_update", used=1, size=9, cost={"amount": amount, "currency": currency}
        )
        events = parser.feed(lines(*begin(number), total, end(number, usage={"inputTokens": 1})))
        found.append(only(events, Usage)[-1].cost_usd)
    assert found == costs


@pytest.mark.parametrize(
    ("total", "expected"),
    [(110, Usage(40, 10, 60)), (170, Usage(100, 10, 60)), (175, Usage(100, 15, 60))],
)
def test_no_token_is_counted_twice(total, expected):
    counts = {"inputTokens": 100, "outputTokens": 10, "cachedReadTokens": 60, "thoughtTokens": 5}
    assert usage.read_tokens(counts | {"totalTokens": total}) == expected


def test_many_open_calls_cost_linear_time_and_keep_positions_apart():
    def seconds(count):
        calls = (update("tool_call", toolCallId=str(n), rawInput={}) for n in range(count))
        data, parser = lines(*begin(), *calls, end(), chunk("next")), started()
        start = time.process_time()
        positions = [position for position, _ in parser.feed_positioned(data)]
        assert positions == sorted(set(positions)) and len(positions) == count + 3
        return time.process_time() - start

    assert seconds(20_000) < 30 * seconds(2_000)


def paths_in(value, path=()):
    children = value.items() if isinstance(value, dict) else ()
    for key, child in enumerate(value) if isinstance(value, list) else children:
        yield (*path, key)
        yield from paths_in(child, (*path, key))


@settings(max_examples=300)
@given(st.sampled_from(NAMES), st.randoms(use_true_random=False))
def test_no_field_of_the_wrong_type_breaks_it(name, chooser):
    options, output = recorded(name)[-1]
    for _ in range(8):
        holder = message = chooser.choice(output)
        *parents, key = chooser.choice([*paths_in(message)])
        for parent in parents:
            holder = holder[parent]
        holder[key] = chooser.choice([None, True, -1, 1.5, "", "x", [], [{}], {}, {"a": []}])
    parser = AcpParser(options)
    for message in output:
        parser.feed(lines(message))
        for approval_id in parser.approvals:
            parser.answer(approval_id, Decision(True)), parser.file_edit(approval_id)
        parser.data_to_send(), parser.interrupt(), msgspec.json.encode(parser.checkpoint())


def test_opencode_gets_a_password_and_keeps_the_users_config():
    def environment(given, **options):
        return AcpParser(Options(**options)).enforced_environment(given)

    first, second = environment({}, unattended=True), environment({opencode.PASSWORD: ""})
    assert opencode.RULES not in first and len(second[opencode.PASSWORD]) > 20
    assert first[opencode.PASSWORD] != second[opencode.PASSWORD]
    own = {"model": "m", "tools": {"bash": False}, "agent": {"plan": {"model": "n"}}}
    ours = environment({opencode.CONFIG: json.dumps(own), opencode.RULES: '{"edit":"deny"}'})
    config = json.loads(ours[opencode.CONFIG])
    assert (config["model"], config["agent"]["plan"]["model"]) == ("m", "n")
    assert [*config["tools"].items()][-1] == ("bash", False)
    assert [*json.loads(ours[opencode.RULES]).items()][-1] == ("edit", "deny")
    commented = environment({opencode.CONFIG: '{/* mine */"model":"m"}'})[opencode.CONFIG]
    assert json.loads(commented.replace("/* mine */", "")).keys() == {"tools", "agent", "model"}
