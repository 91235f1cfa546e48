"""A thread's model, mode, project and background work, and what Slack may not loosen."""

import pytest

from longwatch.parsers import PARSERS
from longwatch.supervisor.slack import commands
from tests.supervisor.slack.threads import once, session_of
from tests.support.site import PATIENCE


def talker(slack, thread):
    """A function that says something in the thread, and gives the next post."""

    def talk(words, **fields):
        count = len(slack.answers(thread))
        slack.mention(words, thread, **fields)
        return slack.answers(thread, count + 1)[count]

    return talk


def add_quick(site, name, **settings):
    site.provider(name, **site.settings["providers"]["quick"] | settings)


@pytest.mark.slow
def test_model_plan_and_compact_are_messages_that_carry_nothing_else(site, slack):
    thread = slack.connect().say("the oldest")
    talk, session = talker(slack, thread), session_of(site, thread)
    assert talk("!plan") == "Plan mode is on. `!plan off` ends it."
    assert "large, small" in talk("!model")
    assert "`large`" in talk("!Model large", attachments=[{"text": "a preview"}])
    assert "not done" not in talk("!compact")
    assert "Model `large` · mode `plan` · approvals `ask`" in talk("!status")
    assert talk("chosen") == '["large", "plan"]'
    assert talk("/plan off") == "Plan mode is off."
    assert "\n!plan takes `on`, `off` or nothing" in talk("!plan the move")
    assert "!model takes no files" in talk("!model small", files=[slack.file("a.txt", b"a")])
    assert talk("/planet `/plan off`") == "You said: /planet `/plan off`"
    talk("!clear")

    turns = session.turns("user")
    sent = ["/plan", "/model", "/model large", "/compact", "chosen", "/plan off"]
    assert [turn["text"] for turn in turns[:6]] == sent
    assert [turn["text"] for turn in turns if "the oldest" in turn.get("context", "")] == ["chosen"]
    assert site.prompts_run(session) == ["/compact", "chosen", "/planet `/plan off`", "/clear"]


@pytest.mark.slow
def test_a_command_that_is_found_late_does_not_undo_a_later_one(site, slack):
    thread = slack.connect().mention("!model small")
    slack.answers(thread, 1)
    slack.say("!plan off", thread, deliver=False)
    missed = slack.messages["C1"][-1]
    assert "is on" in talker(slack, thread)("!plan")
    slack.announce("C1", missed)
    assert "!plan arrived after later messages" in slack.answers(thread, 3)[2]
    assert session_of(site, thread).get()["settings"]["permission_mode"] == "plan"


@pytest.mark.slow
def test_a_thread_starts_in_the_project_that_it_names(site, slack):
    add_quick(site, "other")
    projects = {"app": {"cwd": "home"}, "docs": {"cwd": "work", "provider": "other"}}
    site.configure(projects=projects)
    thread = slack.connect().mention("!project")
    talk, session = talker(slack, thread), session_of(site, thread)
    assert "`app`, `docs`" in slack.answers(thread, 1)[0]
    assert "no project is named 'ap'; the config has app, docs" in talk("!project ap cwd")
    assert site.get("/sessions")["sessions"] == []
    assert talk("!project app\ncwd") == str(site.home)
    assert "first message of a new thread" in talk("!project docs cwd")
    assert site.prompts_run(session) == ["cwd"]

    assert site.http.delete(session.path).is_success
    assert talk("cwd") == str(site.home)

    second = slack.mention("!project docs")
    assert slack.answers(second, 1) == ["This thread works in the project `docs`."]
    assert session_of(site, second).get()["agent"] == "other"
    assert "Plan mode is on" in slack.answers(slack.mention("!project docs !plan"), 1)[0]


@pytest.mark.slow
def test_a_crash_after_the_projects_session_is_made_still_runs_its_text_once(site, slack):
    site.configure(projects={"app": {"cwd": "home"}})
    thread = slack.say("the oldest")
    session = session_of(site, thread)

    def is_reading_the_thread(method, arguments):
        return method == "conversations.replies" and "latest" in arguments

    slack.before = hook = once(site.kill, is_reading_the_thread)
    slack.connect().mention("!project app cwd", thread)
    assert hook.done.wait(PATIENCE) and session.directory.exists()
    assert slack.connect().answers(thread, 1) == [str(site.home)]
    assert talker(slack, thread)("next") == "You said: next"
    assert site.prompts_run(session) == ["cwd", "next"]


@pytest.mark.slow
def test_nobody_loosens_a_session_from_slack(site, slack):
    add_quick(site, "trusting", approvals="allow")
    add_quick(site, "strict", approvals="deny")
    projects = {
        "open": {"cwd": "home", "approvals": "allow"},
        "wild": {"cwd": "home", "provider": "quick", "permission_mode": "bypassPermissions"},
    }
    site.configure(projects=projects, slack={"channels": {"C2": {"project": "wild"}}})
    thread = slack.connect().mention("!project open hello")
    talk, session = talker(slack, thread), session_of(site, thread)
    refusal = "a message from Slack cannot loosen a session's settings: "
    assert f"{refusal}approvals allow is looser than ask" in slack.answers(thread, 1)[0]
    assert f"{refusal}permission mode bypassPermissions" in talk("!project wild")
    assert site.get("/sessions")["sessions"] == []
    assert talk("cwd") == str(site.work)
    assert f"{refusal}approvals allow" in talk("!agent trusting")
    assert session.get()["agent"] == "quick"
    assert "go to `strict`" in talk("!agent strict")

    # The config may give a channel a loose project. Slack may undo its own plan mode there.
    thread = slack.mention("!plan", channel="C2")
    session = session_of(site, thread, "C2")
    slack.say("!plan off", thread, channel="C2")
    assert "`bypassPermissions`" in slack.answers(thread, 2, "C2")[1]
    assert site.http.patch(session.path, json={"settings": {"permission_mode": "plan"}}).is_success
    for count, words in enumerate(["!plan off", "/plan off", "!steer /plan off"], 3):
        slack.say(words, thread, channel="C2")
        assert refusal in slack.answers(thread, count, "C2")[-1]
    assert session.get()["settings"]["permission_mode"] == "plan"


@pytest.mark.slow
def test_background_work_is_shown_and_ended_and_an_unknown_cost_is_told(site, slack):
    site.configure(limits={"session_cost_usd": 5})
    thread = slack.connect().mention("work serve [a](b) &lt;!here&gt;")
    talk, named = talker(slack, thread), "command: serve [a](b) <\u200b!here>\n```"
    assert "reported no cost" in slack.answers(thread, 2)[1]
    assert f"`!stop all` ends it:\n```\n{named}" in talk("!status")
    reply = talk("!stop")
    assert reply.startswith("No turn is running.") and "`!stop all`" in reply and named in reply
    reply = talk("!stop all")
    assert reply.startswith("```\nBackground work was ended (stopped by member 1")
    assert reply.endswith(named)
    assert talk("!stop") == "Nothing is running."
    assert len(slack.answers(thread)) == 6


def test_what_an_agent_lacks_is_refused_by_name_or_with_the_choices(site, slack):
    site.scripted_acp(name="plain").configure(slack={"provider": "plain"})
    thread = slack.connect().mention("!model huge")
    assert "plain has no model 'huge'; the choices are small, large" in slack.answers(thread, 1)[0]
    assert "plain cannot be steered" in talker(slack, thread)("!steer left")
    assert session_of(site, thread).turns() == []


def test_the_help_has_every_command_and_no_vendor():
    for name in (*commands.QUEUED, *commands.AT_ONCE):
        assert f"- `!{name}" in commands.HELP
    assert not any(vendor in commands.HELP.lower() for vendor in PARSERS)
