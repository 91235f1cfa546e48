"""`slack_channel`: notices, and the threads that they begin for sessions from elsewhere."""

import random
import time

import pytest

from longwatch.supervisor.slack import loader
from longwatch.supervisor.slack.records import MARKS_FILE
from tests.supervisor.slack.threads import USE_BASH, notices, once
from tests.support.fake_slack import OUTSIDER
from tests.support.site import PATIENCE, Session, eventually

KILLS = 30


@pytest.fixture
def slack(slack, site):
    site.configure(notify={"team": {"slack_channel": "C1"}})
    slack.messages["C1"] = []
    return slack


def is_notice(method, arguments):
    return method == "chat.postMessage" and '"notice:' in arguments["metadata"]


def headlines(slack, count=0):
    return [notice["text"].partition("\n")[0] for notice in notices(slack, count)]


@pytest.mark.slow
def test_a_session_from_a_terminal_is_approved_and_answered_in_its_thread(site, slack):
    site.provider("trusting", **site.settings["providers"]["quick"], approvals="allow")
    own = slack.connect().mention("in a thread of its own")
    slack.answers(own, 1)
    Session(site, f"slack-C1-{own}").send("fix it", until={"command": "false", "rounds": 2})
    assert "The last check failed" in slack.answers(own, 4)[3]
    session = site.session()
    site.http.patch(session.path, json={"title": "<!channel> job"})
    session.send(USE_BASH)
    thread = notices(slack, 1)[0]["ts"]
    slack.click(card := slack.card(thread), "Allow", user=OUTSIDER)
    slack.whispered("allowlist")
    slack.say("not allowed", thread, user=OUTSIDER)
    assert session.get()["approvals"]
    slack.click(card, "Allow")
    assert notices(slack, 2)[1]["thread_ts"] == thread

    slack.say(USE_BASH, thread)
    slack.click(slack.card(thread, 1), "Deny")
    assert "deny" in slack.answers(thread, 1)[0]
    session.ask("from the terminal")
    assert "You said: from the terminal" in notices(slack, 3)[2]["text"]
    outcomes = [line.partition(":")[0] for line in headlines(slack)]
    assert outcomes == ["Waiting for you", "Answered", "Answered"]
    assert len(slack.answers(thread)) == 1 and len(site.prompts_run(session)) == 3

    slack.say("!agent trusting", thread)
    assert "approvals allow is looser" in slack.answers(thread, 2)[1]
    assert session.get()["agent"] == "quick"
    assert site.http.delete(session.path).is_success
    slack.say("anyone there?", thread)
    assert "was removed" in slack.answers(thread, 3)[2]
    assert len(site.get("/sessions")["sessions"]) == 1

    namesake = site.session(id=session.id)
    namesake.send(USE_BASH)
    assert notices(slack, 4)[3].get("thread_ts") != thread
    slack.say("!stop", thread)
    assert "was removed" in slack.answers(thread, 4)[3]
    slack.click(card, "Allow")
    slack.whispered("no longer needed")
    assert namesake.get()["approvals"]


@pytest.mark.slow
def test_old_threads_cost_no_call_and_a_locked_one_is_replaced(site, slack):
    slack.connect()
    (session := site.session()).ask("one")
    locked = notices(slack, 1)[0]["ts"]
    is_there = lambda arguments: arguments.get("thread_ts") == locked  # noqa: E731
    slack.fail("chat.postMessage", "restricted_action_thread_locked", matches=is_there)
    session.send(f"gate {site.root}/never")
    session.until_text("before")
    site.shut_down()
    assert headlines(slack) == ["Answered: one", "Interrupted: one"]

    slack.say("missed", thread := notices(slack)[1]["ts"], deliver=False)
    for _ in range(10):
        slack.say("chatter", deliver=False)
    (marks,) = site.state.glob("slack/*/channels.json")
    last = slack.say("chatter", deliver=False)
    stored = loader.load(marks.parent, last).marks  # Both notices are now pages before the mark.
    stored.channels["C1"] = last
    MARKS_FILE.write(marks, stored)
    assert slack.connect().answers(thread, 1) == ["You said: missed"]
    assert locked not in [call["ts"] for call in slack.called("conversations.replies")]


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_at_a_notice_repeats_nothing_and_loses_no_reply(site, slack, moment):
    slack.connect()
    session, replies = site.session(), []
    for number in (1, 2):  # The first begins the thread, and the second is posted in it.
        setattr(slack, moment, hook := once(site.kill, is_notice))
        session.send(f"turn {number}")
        assert hook.done.wait(PATIENCE)
        if moment == "before":
            slack.connect()
        thread = notices(slack, number)[0]["ts"]
        slack.mention(f"reply {number}", thread, deliver=moment == "before")
        if moment == "after":
            slack.connect()
        replies.append(f"You said: reply {number}")
        assert slack.answers(thread, number) == replies
    session.ask("turn 3")
    assert [notice["text"].split("\n")[1] for notice in notices(slack, 3)] == [
        f"You said: turn {number}" for number in (1, 2, 3)
    ]
    assert len(site.get("/sessions")["sessions"]) == 1 and len(site.prompts_run(session)) == 5


@pytest.mark.slow
def test_an_outage_ends_in_one_summary_and_a_thread_for_what_still_waits(site, slack):
    slack.connect().is_down = True
    done, decided, asking = site.session(), site.session(), site.session()
    done.ask("one")
    eventually(lambda: site.health("notify")[1:])
    message = decided.send(USE_BASH)
    decided.decide(decided.approval())
    decided.answer(message)
    asking.send(USE_BASH)
    asking.approval()
    done.ask("two")
    site.kill()
    slack.is_down, slack.after = False, (hook := once(site.kill, is_notice))
    site.launch()
    assert hook.done.wait(PATIENCE)
    slack.connect()
    assert headlines(slack, 2) == [f"Waiting for you: {USE_BASH}", "longwatch: 3 answered"]
    slack.click(slack.card(notices(slack)[0]["ts"]), "Allow")
    assert headlines(slack, 3)[2:] == [f"Answered: {USE_BASH}"]
    assert "Slack C1 took the notice" in site.cli("notify", "test").stdout


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["damaged", "missing"])
def test_a_lost_record_is_rebuilt_for_the_same_session(site, slack, harm):
    slack.connect()
    (session := site.session()).ask("begun elsewhere")
    thread = notices(slack, 1)[0]["ts"]
    slack.say("one", thread)
    slack.answers(thread, 1)
    site.kill()
    (record,) = site.state.glob("slack/*/slack-*.json")
    record.write_text("{") if harm == "damaged" else record.unlink()
    slack.connect().say("two", thread)
    assert slack.answers(thread, 2) == ["You said: one", "You said: two"]
    assert len(site.prompts_run(session)) == 3 and len(notices(slack)) == 1


@pytest.mark.torture
@pytest.mark.timeout(900)
def test_random_kills_lose_and_repeat_no_notice_and_no_reply(site, slack):
    slack.connect()
    chance, sessions = random.Random(1), [site.session() for _ in range(3)]
    threads, replies = {}, {session.id: [] for session in sessions}
    for number in range(KILLS):
        session = sessions[number % len(sessions)]
        session.send(f"turn {number}")
        if thread := threads.get(session.id):
            slack.say(f"reply {number}", thread)
            replies[session.id].append(f"You said: reply {number}")
        time.sleep(chance.uniform(0, 1) ** 3)
        site.kill()
        slack.connect()
        threads.setdefault(session.id, notices(slack, number + 1)[-1]["ts"])
    for key, thread in threads.items():
        assert sorted(slack.answers(thread, len(replies[key]))) == sorted(replies[key])
    told = [notice["text"].split("\n")[1] for notice in notices(slack)]
    assert told == [f"You said: turn {number}" for number in range(KILLS)]


def test_a_thread_cannot_direct_a_session_that_is_looser_than_its_channel(site, slack):
    slack.connect()
    (loose := site.session(settings={"approvals": "allow"})).ask("one")
    thread = notices(slack, 1)[0]["ts"]
    for number, text in enumerate(("sh touch made", "!new", "!diff", "!model small"), 1):
        slack.say(text, thread)
        assert "is looser than this channel's own" in slack.answers(thread, number)[-1]
    slack.say("!status", thread)
    assert "approvals `allow`" in slack.answers(thread, 5)[-1]
    assert site.prompts_run(loose) == ["one"] and len(loose.turns()) == 2


def test_a_thread_is_told_of_held_messages_and_can_release_them(site, slack):
    thread = slack.connect().mention(f"gate {site.work}/never")
    session = Session(site, f"slack-C1-{thread}")
    eventually(lambda: site.prompts_run(session))
    slack.say("next", thread)
    session.until(lambda snapshot: snapshot["queued"])
    session.kill_agent()
    assert "1 message held" in slack.answers(thread, 1)[0]
    slack.say("!resume", thread)
    assert {*slack.answers(thread, 3)[1:]} == {"Released 1 message.", "You said: next"}
