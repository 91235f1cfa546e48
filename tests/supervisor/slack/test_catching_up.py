"""What was missed runs once, whatever else has happened meanwhile."""

import threading

import pytest

from tests.supervisor.slack.threads import session_of
from tests.support.fake_slack import OUTSIDER
from tests.support.site import PATIENCE, eventually


def catch_up(slack):
    """Channels are read in order, so this one's answer shows that the others are done."""
    marker = slack.mention("marker", channel="C9", deliver=False)
    slack.drop_links()
    slack.answers(marker, 1, "C9")
    return slack


def hold_catching_up(slack):
    release = threading.Event()
    slack.before = lambda name, _: name == "users.conversations" and not release.wait(PATIENCE)
    return release


@pytest.mark.slow
def test_a_removed_sessions_messages_do_not_run_again(site, slack):
    thread = catch_up(slack.connect()).mention("deploy")
    slack.answers(thread, 1)
    session = session_of(site, thread)
    site.cli("rm", session.id)
    site.shut_down()
    catch_up(slack.connect()).say("next", thread)
    slack.answers(thread, 2)
    assert site.prompts_run(session) == ["deploy", "next"]


@pytest.mark.slow
def test_a_thread_that_only_asked_for_help_is_still_heard_after_a_restart(site, slack):
    thread = slack.connect().mention("")
    slack.answers(thread, 1)
    catch_up(slack)
    site.shut_down()
    slack.connect().say("do it", thread)
    assert slack.answers(thread, 2)[1] == "You said: do it"


@pytest.mark.slow
@pytest.mark.parametrize("channel", ["C1", "D1"])
def test_a_live_message_does_not_hide_the_missed_ones_before_it(site, slack, channel):
    missed = {"channel": channel, "deliver": False}
    may_catch_up = hold_catching_up(slack)
    slack.connect()
    root = slack.say("among people", **missed) if channel == "C1" else None
    first = slack.mention("first", root, **missed)
    slack.say("second", thread := root or first, **missed)
    slack.mention("third", thread, channel=channel)
    slack.answers(thread, 1, channel)
    may_catch_up.set()
    slack.answers(thread, 3, channel)
    assert site.prompts_run(session_of(site, thread, channel)) == ["third", "first", "second"]


@pytest.mark.slow
def test_a_stop_that_is_found_late_spares_later_work(site, slack):
    may_catch_up = hold_catching_up(slack)
    thread = slack.connect().mention("one")
    slack.answers(thread, 1)
    slack.say("!stop", thread, deliver=False)
    slack.say(f"gate {site.work}/go", thread)
    session_of(site, thread).until_text("before")
    may_catch_up.set()
    assert "arrived after later messages" in slack.answers(thread, 2)[1]
    (site.work / "go").touch()
    assert slack.answers(thread, 3)[2] == "before after"


@pytest.mark.slow
def test_odd_messages_and_a_failing_channel_hold_up_no_other(site, slack):
    slack.connect()
    site.shut_down()
    odd = {"user": OUTSIDER, "deliver": False}
    slack.say("x", subtype="file_share", files=[{"name": "a", "mimetype": None}], **odd)
    slack.say("x", files=[{"size": "big"}], **odd)
    slack.say("half of a pair: \ud83d", **odd)
    after_odd = slack.mention("one", deliver=False)
    in_failing = slack.mention("two", channel="C2", deliver=False)
    slack.before = lambda method, given: method.endswith("history") and given["channel"] == "C2"
    catch_up(slack.connect()).answers(after_odd, 1)
    eventually(lambda: "catch-up: conversations.history" in site.cli("status").stdout)
    slack.before = lambda *_: False
    assert slack.answers(in_failing, 1, "C2") == ["You said: two"]


def test_half_of_a_surrogate_pair_in_a_live_message_is_replaced(site, slack):
    thread = slack.connect().mention("cut \ud83d")
    assert slack.answers(thread, 1) == ["You said: cut \ufffd"]


@pytest.mark.slow
def test_the_mark_does_not_pass_what_is_said_while_history_is_read(site, slack):
    slack.connect()
    site.shut_down()
    old, made = [slack.say(f"chat {number}", deliver=False) for number in range(10)], []

    def between_pages(method, given):
        if method == "conversations.history" and given.get("cursor") and not made:
            made.append(slack.mention("missed", deliver=False))
            slack.say("reply", old[0], deliver=False)

    slack.before = between_pages
    site.configure(slack={"catch_up_interval": "1s"})
    slack.connect()
    assert slack.answers(eventually(lambda: made)[0], 1) == ["You said: missed"]
