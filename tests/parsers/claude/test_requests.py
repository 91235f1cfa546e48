"""A request shows its whole effect, and a grant covers no wider one."""

import itertools

import pytest

from longwatch.parsers import ClaudeParser, Decision
from longwatch.parsers.descriptions import OUTSIDE_SANDBOX
from longwatch.parsers.elicitation import LEAVE_OUT
from tests.parsers.claude.lines import asks, feed, request, sent, system

TOUCH = {"command": "touch a"}
EDIT = {"old_string": "one", "new_string": "1"}


def shown(asked):
    described = asked.description
    return "\n".join([described.label, described.subject, described.diff, *described.risks])


def test_a_plan_is_markdown_and_no_grant_covers_it():
    asked = asks("ExitPlanMode", {"plan": "# Plan\n\n1. Do it", "planFilePath": "/p.md"})
    assert asked.description.kind == "plan" and "ends plan mode" in shown(asked)
    assert (asked.description.subject, asked.detail, asked.scope) == (
        *["# Plan\n\n1. Do it"] * 2,
        "",
    )


def test_options_keep_their_descriptions_and_previews():
    options = [{"label": "A", "description": "First", "preview": "a()"}, {"label": "B"}]
    asked = asks("AskUserQuestion", {"questions": [{"question": "Which?", "options": options}]})
    assert asked.questions[0].descriptions == ("First\na()", "")


def test_an_mcp_tool_shows_its_server_and_every_argument():
    fields = {"command": "ls", "file_path": "a", "content": "x\nhost: fake", "host": ["prod", 1]}
    asked = asks("mcp__my_notes__run", fields)
    described = asked.description
    assert (described.kind, described.label, described.diff) == ("other", "my_notes: run", "")
    whole = 'command: ls\nfile_path: a\ncontent: x\n    host: fake\nhost: ["prod",1]'
    assert described.subject == asked.detail == whole


@pytest.mark.parametrize(
    ("tool", "fields", "more", "parts"),
    [
        ("WebFetch", {"url": "https://a.test", "prompt": "Sum up"}, {}, ["a.test", "Sum up"]),
        ("Grep", {"pattern": "key", "path": "/etc"}, {}, ["key", "/etc"]),
        ("Monitor", {"command": "tail -f x", "description": "d"}, {}, ["tail", "background"]),
        ("SandboxNetworkAccess", {"host": "a.test"}, {}, ["It connects to a.test."]),
        ("Bash", TOUCH | {"allowed_domains": ["a.test"]}, {}, ["It connects to a.test."]),
        ("Bash", TOUCH | {"dangerouslyDisableSandbox": True}, {}, [OUTSIDE_SANDBOX]),
        ("Bash", TOUCH, {"decision_reason": "\x1b[1mOdd\x1b[0m path"}, ["asking: Odd path."]),
        ("Bash", TOUCH, {"auto_mode_unchecked": True}, ["did not run"]),
        (
            "NotebookEdit",
            {"notebook_path": "n.ipynb", "cell_id": "c1", "new_source": "x = 1"},
            {},
            ["n.ipynb", "+x = 1", "replaces all of the cell c1"],
        ),
        (
            "NotebookEdit",
            {"notebook_path": "n.ipynb", "cell_id": "c1", "edit_mode": "delete"},
            {},
            ["deletes the cell c1"],
        ),
        (
            "MultiEdit",
            {"file_path": "a", "edits": [EDIT, {"old_string": "two", "new_string": "2"}]},
            {},
            ["-one\n+1\n", "-two\n+2\n"],
        ),
    ],
)
def test_a_request_shows(tool, fields, more, parts):
    text = shown(asks(tool, fields, **more))
    assert [part for part in parts if part not in text] == []


def test_a_sub_agents_request_names_its_task():
    parser, task = ClaudeParser(), {"task_id": "a1", "description": "Tidy up"}
    feed(parser, system("background_tasks_changed", tasks=[task]))
    assert "A sub-agent asks this, for the task “Tidy up”." in shown(
        asks("Bash", TOUCH, parser, agent_id="a1")
    )


def test_a_wider_request_has_another_scope():
    plain = asks("Bash", TOUCH, blocked_path="/project/a")
    assert (
        plain.scope == asks("Bash", TOUCH | {"description": "Other words"}).scope == "Bash touch a"
    )
    others = [
        asks("Bash", TOUCH | {"dangerouslyDisableSandbox": True}),
        asks("Bash", {"command": "unsandboxed touch a"}),
        asks("Bash", TOUCH | {"allowed_domains": ["a.test"]}),
        asks("Bash", TOUCH | {"allowed_domains": ["a.test", "b.test"]}),
        asks("Bash", TOUCH | {"run_in_background": True}),
        asks("Bash", TOUCH, blocked_path="/elsewhere/a"),
        asks("Bash", TOUCH, blocked_path="/project/sub/a"),
        asks("Bash", TOUCH, decision_reason_type="safetyCheck", decision_reason="A link"),
        asks("mcp__a__b", {"file_path": "a", "content": "x"}),
        asks("mcp__a__b", {"file_path": "a", "content": "y"}),
    ]
    pairs = itertools.combinations([plain, *others], 2)
    assert all(one.scope and other.scope and one.scope != other.scope for one, other in pairs)
    for flag in ({"suppress_always_allow_rule": True}, {"classifier_approvable": False}):
        assert asks("Bash", TOUCH, **flag).scope == ""


def test_several_passages_are_replaced_in_turn():
    parser, edits = ClaudeParser(), [EDIT, {"old_string": "1 two", "new_string": ""}]
    asked = asks("MultiEdit", {"file_path": "a", "edits": edits}, parser)
    (change,) = parser.file_edit(asked.approval_id)
    assert change.result("one two\r\nthree\r\n") == "three\r\n"
    assert parser.file_edit("closed") is None


def elicit(**fields):
    parser = ClaudeParser()
    (asked,) = feed(parser, request("elicitation", mcp_server_name="notes", message="Hi", **fields))

    def answer(*answers, allow=True):
        given = {q.text: text for q, text in zip(asked.questions, answers, strict=False)}
        (line,) = sent(parser.answer(asked.approval_id, Decision(allow, "", given)))
        return line["response"]["response"]

    return asked, answer


def test_a_form_becomes_questions_and_the_answers_get_their_types():
    properties = {
        "size": {"type": "integer", "title": "Same"},
        "ratio": {"type": "number", "title": "Same"},
        "sure": {"type": "boolean"},
        "tone": {"type": "string", "oneOf": [{"const": "d", "title": "Dark"}]},
        "tags": {"type": "array", "items": {"enum": ["a, b", "c", "d"]}},
        "note": {"type": "string", "description": "Anything else"},
    }
    schema = {"properties": properties, "required": list(properties)[:-1]}
    asked, answer = elicit(requested_schema=schema)
    assert asked.questions[0].text == "The MCP server notes asks: Hi\nSame (size)"
    assert [q.options for q in asked.questions[2:]] == [
        ("Yes", "No"),
        ("Dark",),
        ("a, b", "c", "d"),
        (LEAVE_OUT,),
    ]
    content = {"size": 3, "ratio": 0.5, "sure": False, "tone": "d", "tags": ["a, b", "d"]}
    assert answer("3", "0.5", "no", "Dark", "a, b, d", LEAVE_OUT) == {
        "action": "accept",
        "content": content,
    }
    assert answer("many", "nan")["content"] == {"size": "many", "ratio": "nan"}
    assert answer(allow=False) == {"action": "decline"}


def test_an_address_to_open_is_an_approval():
    asked, answer = elicit(mode="url", url="https://a.test/login")
    assert "https://a.test/login" in asked.description.subject
    assert (asked.questions, asked.scope, answer()) == ((), "", {"action": "accept"})
