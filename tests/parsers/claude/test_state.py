"""What the parser knows of a process between turns: its choices, its work and its version."""

import pytest

from longwatch.parsers import (
    Checkpoint,
    ChoiceChanged,
    Chosen,
    ClaudeParser,
    Options,
    Usage,
    Work,
)
from tests.parsers.claude.lines import RESULT, assistant, feed, in_a_turn, only, reply, sent, system
from tests.support.recordings import events_of, recorded

MODELS = [
    {"value": "default", "resolvedModel": "big-1"},
    {"value": "small", "resolvedModel": "s-1"},
]


def confirm(parser, data, outcome="success", **response):
    return feed(parser, *(reply(line["request_id"], outcome, **response) for line in sent(data)))


def converse(parser, data, **replies):
    """Answers each request by its subtype until none is left, and returns them."""
    asked = []
    while data:
        for line in sent(data):
            asked.append(line["request"])
            feed(parser, reply(line["request_id"], **replies.get(line["request"]["subtype"], {})))
        data = parser.data_to_send()
    return asked


def test_a_change_counts_once_confirmed_and_in_the_users_words():
    parser, wanted = ClaudeParser(), Chosen(model="sonnet", permission_mode="manual")
    in_a_turn(system("init", model="big-1", permissionMode="acceptEdits"), parser=parser)
    confirm(parser, parser.change(wanted), "error")
    assert parser.chosen == Chosen()
    assert confirm(parser, parser.change(wanted), model="sonnet-9", mode="default") == []
    late = system("status", permissionMode="default")
    events = in_a_turn(late, system("init", permissionMode="default"), parser=parser)
    parser = ClaudeParser(checkpoint=parser.checkpoint())
    assert parser.chosen == wanted and not only(ChoiceChanged, events) and not parser.change(wanted)

    assert parser.change(Chosen()) == b""
    (back,) = sent(data := parser.change(Chosen(model="sonnet")))
    assert back["request"] == {"subtype": "set_permission_mode", "mode": "acceptEdits"}
    confirm(parser, data)
    assert parser.chosen == Chosen(model="sonnet")


def test_a_change_inside_the_cli_is_a_choice_and_its_own_default_is_not():
    parser = ClaudeParser()
    lines = system("init", permissionMode="auto"), system("status", permissionMode="plan")
    assert only(ChoiceChanged, in_a_turn(*lines, parser=parser)) == [
        ChoiceChanged("permission_mode", "plan")
    ]
    assert events_of("claude/commands", ChoiceChanged) == [ChoiceChanged("model", "haiku")]
    for scope, choices in (("session", [ChoiceChanged("model", "b")]), ("local", [])):
        fallback = system("model_refusal_fallback", fallback_model="b", scope=scope)
        assert only(ChoiceChanged, in_a_turn(fallback)) == choices


def test_a_plan_that_was_approved_under_an_earlier_release_is_noticed():
    parser = ClaudeParser(Options(permission_mode="plan"), checkpoint=Checkpoint(offset=9))
    in_a_turn(system("init", permissionMode="default"), parser=parser)
    assert parser.chosen == Chosen(permission_mode="default")


@pytest.mark.parametrize(
    ("in_files", "applied", "default"),
    [
        ({}, "big-1", "default"),
        ({"model": "small"}, "s-1", "small"),
        ({"model": "small"}, "x", "x"),
    ],
)
def test_a_survey_finds_the_default_model(in_files, applied, default):
    parser, settings = ClaudeParser(), {"effective": in_files, "applied": {"model": applied}}
    converse(parser, parser.survey(), initialize={"models": MODELS}, get_settings=settings)
    assert parser.is_surveyed and parser.offer.defaults.model == default


@pytest.mark.parametrize(
    ("options", "default", "in_files", "told"),
    [
        ({}, "default", {}, ["default", "default"]),
        (
            {},
            "default",
            {"model": "small", "permissions": {"defaultMode": "auto"}},
            ["small", "auto"],
        ),
        ({"model": "old"}, "default", {}, ["default"]),
        ({"extra_args": ("--permission-mode=plan",)}, "old-1", {}, []),  # Flags chose both.
        ({"permission_mode": "plan"}, None, {}, []),
    ],
)
def test_a_resumed_process_is_reset_before_it_is_ready(options, default, in_files, told):
    parser = ClaudeParser(Options(resume="c", defaults=Chosen(model=default), **options))
    assert not parser.ready and parser.checkpoint() is None
    greeting = {"models": MODELS, "current_permission_mode": "plan"}
    settings = {"effective": in_files, "applied": {"model": "old-1"}}
    asked = converse(parser, parser.handshake(), initialize=greeting, get_settings=settings)
    changes = [r.get("model") or r["mode"] for r in asked if r["subtype"].startswith("set_")]
    feed(parser, *(system("status", permissionMode=mode) for mode in ("plan", "default")))
    assert changes == told and parser.ready and parser.chosen == parser.options.chosen
    assert ClaudeParser(parser.options, checkpoint=parser.checkpoint()).ready


def test_a_process_that_an_earlier_release_resumed_needs_no_handshake():
    assert ClaudeParser(Options(resume="c")).ready


def test_a_running_cost_that_was_resumed_is_not_counted_again():
    def first_cost(parser):
        return [usage.cost_usd for usage in feed(parser, result) if isinstance(usage, Usage)]

    result = RESULT | {"total_cost_usd": 2.5, "usage": {"output_tokens": 1}}
    parser = ClaudeParser(Options(resume="c"))
    converse(parser, parser.handshake(), get_session_cost={"text": "Total cost:    $2.00\n"})
    assert first_cost(parser) == [0.5]
    assert first_cost(ClaudeParser(checkpoint=Checkpoint(offset=9))) == [None]


def test_a_version_that_acknowledges_nothing_is_refused_before_its_silence_counts():
    (process,), found = recorded("claude/version-2.1.176"), ClaudeParser()
    parser = ClaudeParser()
    feed(parser, *process["stdout"])
    assert "2.1.176 is too old" in parser.fatal.message and "2.1.206" in parser.fatal.message
    converse(found, found.probe("p"), get_binary_version={"version": "2.1.205"})
    for old in (parser, found):
        # The runtime sends a message again after a failure to start, so this must not be one.
        assert old.fatal.kind == "provider" and not old.capabilities.acknowledges


def test_a_version_whose_stop_leaves_its_queue_is_not_steered():
    parser = ClaudeParser()
    feed(parser, system("init", claude_code_version="2.1.206", capabilities=["msg_lifecycle_v1"]))
    assert not parser.fatal and not parser.capabilities.steers


def test_background_tasks_are_work_unless_ambient():
    tasks = [
        {"task_id": "a", "task_type": "local_bash", "description": "sleep\n9000"},
        {"task_id": "b", "task_type": "local_agent", "description": "Tidy up"},
        {"task_id": "c", "task_type": "dream", "description": "Memory", "ambient": True},
    ]
    parser = ClaudeParser(checkpoint=Checkpoint(background_tasks=5))
    feed(parser, system("background_tasks_changed", tasks=tasks))
    assert list(parser.work.values()) == [
        Work("command", "sleep 9000"),
        Work("sub-agent", "Tidy up"),
    ]


@pytest.mark.parametrize("lists_timers", [True, False])
def test_a_timer_is_work_until_it_fires(lists_timers):
    (process,), parser, held = recorded("claude/timers"), ClaudeParser(), []
    for line in process["stdout"]:
        if lists_timers or line["type"] != "control_response":
            feed(parser, line)
        if (subjects := [work.subject for work in parser.work.values()]) not in held[-1:]:
            held.append(subjects)
    assert held == [[], ["say tick"], ["say tick", "say woke"], ["say woke"], []]


def test_a_timer_that_is_deleted_or_refused_is_no_work():
    def call(name, fields, is_error=False, **outcome):
        used = assistant({"type": "tool_use", "id": "t", "name": name, "input": fields})
        block = {"type": "tool_result", "tool_use_id": "t", "is_error": is_error}
        feed(
            parser,
            used,
            {"type": "user", "message": {"content": [block]}, "tool_use_result": outcome},
        )
        return [work.subject for work in parser.work.values()]

    parser = ClaudeParser()
    assert call("CronCreate", {"prompt": "never"}, is_error=True) == []
    assert call("CronCreate", {"prompt": "daily"}, id="1", recurring=True) == ["daily"]
    assert call("ScheduleWakeup", {"prompt": "soon"}) == ["daily", "soon"]
    assert call("ScheduleWakeup", {"prompt": "later"}) == ["daily", "later"]
    assert call("CronDelete", {"id": "1"}) == ["later"]
    assert call("ScheduleWakeup", {"stop": True}) == []
    call("CronCreate", {"prompt": "kept"}, id="2", durable=True)
    feed(parser, reply("work", work_in_flight={"session_cron_list": []}))
    assert len(parser.work) == 1 and call("CronDelete", {"id": "2"}) == []


def test_a_sub_agents_timer_is_found_by_asking():
    parser = ClaudeParser()
    in_a_turn(parser=parser)
    assert not parser.data_to_send()
    call = assistant({"type": "tool_use", "name": "CronCreate"}, parent_tool_use_id="p")
    in_a_turn(call, parser=parser)
    listed = {"session_cron_list": [{"id": "1", "prompt": "Check"}]}
    converse(parser, parser.data_to_send(), initialize={"work_in_flight": listed})
    assert list(parser.work.values()) == [Work("timer", "Check")]
