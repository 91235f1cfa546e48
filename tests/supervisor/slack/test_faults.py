"""Kills, dead links, lost replies, limits and outages."""

import random
import threading
import time

import pytest
import trio
from trio.testing import MockClock

from longwatch.supervisor.slack.rate_limits import Priority, Scheduler
from tests.supervisor.slack.threads import is_answer, once, session_of
from tests.support.site import PATIENCE, eventually, trace


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("daemon", ["is killed", "lives"])
def test_a_post_whose_outcome_is_unknown_arrives_once(site, slack, moment, daemon):
    hook = once(site.kill if daemon == "is killed" else lambda: None)
    setattr(slack, moment, hook)
    thread = slack.connect().mention("one")
    assert hook.done.wait(30)
    if daemon == "is killed":
        slack.connect()
    slack.say("two", thread)
    assert slack.answers(thread, 2) == ["You said: one", "You said: two"]


@pytest.mark.slow
def test_a_kill_between_the_pieces_of_an_answer(site, slack):
    slack.after = once(
        site.kill, lambda method, call: "word_2000 " in call.get("markdown_text", "")
    )
    words = [f"word_{number}" for number in range(4000)]
    thread = slack.connect().mention(" ".join(words))
    assert slack.after.done.wait(30)
    slack.connect()
    eventually(lambda: words[-1] in slack.answers(thread)[-1])
    assert " ".join(slack.answers(thread)).split()[2:] == words


@pytest.mark.slow
def test_a_message_is_on_disk_before_it_is_acknowledged(site, slack):
    is_held, is_killed = threading.Event(), threading.Event()

    def hold():  # the sender's name is looked up before the message enters the session's inbox
        is_held.set()
        is_killed.wait(PATIENCE)

    slack.before = once(hold, lambda method, _: method == "users.info")
    thread = slack.connect().mention("hello")
    assert is_held.wait(PATIENCE)
    eventually(lambda: not slack.unacknowledged)
    site.kill()
    is_killed.set()
    assert site.prompts_run(session_of(site, thread)) == []
    slack.scopes -= {"channels:history"}  # so that no catching up can hide a loss
    assert slack.connect().answers(thread, 1) == ["You said: hello"]


@pytest.mark.slow
def test_what_was_missed_is_fetched_and_runs_once_in_order(site, slack):
    slack.say("from before we were installed <@UBOT>", deliver=False)
    known = slack.connect().mention("first")
    slack.answers(known, 1)
    strangers = slack.say("a thread that we are not in")
    site.shut_down()
    for words in ("second", "!status", "third"):
        slack.say(words, known, deliver=False)
    slack.mention("inside", strangers, deliver=False)
    new = slack.mention("new thread", channel="C2", deliver=False)
    slack.say("its reply", new, channel="C2", deliver=False)
    slack.connect()
    assert slack.answers(new, 2, "C2") == ["You said: new thread", "You said: its reply"]
    assert slack.answers(strangers, 1) == ["You said: inside"]
    slack.answers(known, 4)
    site.kill()
    slack.connect().say("last", known)
    assert slack.answers(known, 5)[4:] == ["You said: last"]
    assert site.prompts_run(session_of(site, known)) == ["first", "second", "third", "last"]
    assert len(site.get("/sessions")["sessions"]) == 3


@pytest.mark.slow
def test_a_stop_that_a_crash_repeats_spares_the_next_turn(site, slack):
    thread = slack.connect().mention("deaf")
    session = session_of(site, thread)
    eventually(session.directory.exists)
    session.until_text("going deaf")
    slack.say(f"gate {site.work}/go", thread)
    slack.say("!stop", thread)
    session.until(lambda snapshot: trace(snapshot, "stop"))
    site.kill()
    next_has_begun = threading.Event()
    slack.before = lambda method, _: method == "auth.test" and not next_has_begun.wait(PATIENCE)
    site.start()
    session.until_text("before")
    next_has_begun.set()
    slack.say("!status", thread)
    assert any("**running**" in answer for answer in slack.answers(thread, 2))


@pytest.mark.slow
@pytest.mark.parametrize("damaged_line", [2, 4])
def test_answers_go_on_after_a_repair_has_moved_the_lines(site, slack, damaged_line):
    thread = slack.connect().mention("x" * 3000)
    slack.say("y" * 3000, thread)
    slack.answers(thread, 2)
    slack.say("!status", thread)  # by its reply, the cursor is saved
    slack.answers(thread, 3)
    site.shut_down()
    path = session_of(site, thread).directory / "conversation.jsonl"
    lines = path.read_bytes().split(b"\n")
    lines[damaged_line] = b"#" + lines[damaged_line][1:]
    path.write_bytes(b"\n".join(lines))
    site.cli("fsck", "--repair")
    slack.connect().say("three", thread)
    assert slack.answers(thread, 4)[3:] == ["You said: three"]


def test_a_session_that_is_removed_during_a_post_and_made_anew_is_answered(site, slack):
    is_posting, may_post = threading.Event(), threading.Event()
    slack.before = lambda *call: (
        is_answer(*call) and not (is_posting.set() or may_post.wait(PATIENCE))
    )
    thread = slack.connect().mention("x" * 3000)
    assert is_posting.wait(PATIENCE)
    site.cli("rm", (session := session_of(site, thread)).id)
    slack.say("two", thread)
    eventually(lambda: "two" in site.prompts_run(session))
    may_post.set()
    assert slack.answers(thread, 2)[1:] == ["You said: two"]


def test_a_link_that_loses_events_is_covered_by_the_timer(site, slack):
    site.configure(slack={"catch_up_interval": "1s"})
    slack.connect()
    eventually(lambda: slack.called("users.conversations"))
    assert slack.answers(slack.mention("lost", deliver=False), 1) == ["You said: lost"]


@pytest.mark.slow
def test_a_silent_link_is_replaced_within_30_seconds(site, slack):
    (link,) = slack.connect().links
    eventually(lambda: slack.called("users.conversations"))
    link.silent, started = True, time.monotonic()
    thread = slack.mention("anyone there?")
    assert slack.answers(thread, 1) == ["You said: anyone there?"]
    assert time.monotonic() - started < 30 and link not in slack.links


def test_on_a_warning_the_new_link_opens_before_the_old_closes(site, slack):
    (old,) = slack.connect().links
    old.send_json({"type": "disconnect", "reason": "warning"})
    eventually(lambda: len(slack.links) == 2)
    old.drop()
    assert slack.answers(slack.mention("hi"), 1) == ["You said: hi"]
    assert not site.logs("another daemon may be using this Slack app")


@pytest.mark.slow
def test_retry_after_is_obeyed(site, slack):
    def limit(method, _):
        if method == "chat.postMessage":
            slack.limited_until.setdefault(method, time.monotonic() + 2.5)

    slack.connect().before = limit
    assert slack.answers(slack.mention("hi"), 1) == ["You said: hi"]
    assert len(slack.called("429 chat.postMessage")) == 1


def test_the_scheduler_sends_answers_first_and_keeps_to_the_limit():
    order = []

    async def call(scheduler, name, priority):
        await scheduler.wait("chat.update", "C1", priority)
        order.append((name, trio.current_time()))

    async def main():
        scheduler = Scheduler()
        async with trio.open_nursery() as nursery:
            for _ in range(120):
                nursery.start_soon(call, scheduler, "background", Priority.BACKGROUND)
            await trio.sleep(1)
            assert not scheduler.has_spare("chat.update", "C2")
            nursery.start_soon(call, scheduler, "answer", Priority.NEEDED)

    trio.run(main, clock=MockClock(autojump_threshold=0))
    assert order[50][0] == "answer" and len(order) == 121
    assert all(late[1] - early[1] >= 60 for early, late in zip(order, order[50:], strict=False))


@pytest.mark.slow
def test_an_archived_channel_is_reported_blocks_no_other_and_loses_nothing(site, slack):
    slack.connect().archived.add("C2")
    stuck = slack.mention("one", channel="C2")
    eventually(lambda: "is_archived" in site.cli("status").stdout)
    assert slack.answers(slack.mention("fine"), 1) == ["You said: fine"]
    slack.archived.clear()
    slack.say("two", stuck, channel="C2")
    assert slack.answers(stuck, 2, "C2") == ["You said: one", "You said: two"]


@pytest.mark.slow
def test_an_outage_or_a_bad_token_affects_no_other_client(site, slack):
    slack.is_down = True
    assert site.start().session().ask("hi")["status"] == "answered"
    eventually(lambda: "reconnecting" in site.cli("status").stdout)
    slack.is_down = False
    eventually(lambda: slack.links)
    site.shut_down()
    site.env["SLACK_APP_TOKEN"] = "xapp-wrong"
    assert site.start().session().ask("hi")["status"] == "answered"
    eventually(lambda: "invalid_auth" in site.cli("status").stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threads", "messages"),
    [(4, 12), pytest.param(50, 500, marks=[pytest.mark.torture, pytest.mark.timeout(1800)])],
)
def test_random_kills_and_link_faults_lose_and_repeat_nothing(site, slack, threads, messages):
    chooser, faults = random.Random(1), {"kills": 0, "dropped links": 0, "lost events": 0}
    unlucky = random.Random(2)
    slack.before = lambda method, _: method == "chat.postMessage" and unlucky.random() < 0.03
    slack.after = lambda method, _: method == "chat.postMessage" and unlucky.random() < 0.03
    site.configure(slack={"catch_up_interval": "20s"})
    slack.connect()
    sent = {}
    for number in range(messages):
        deliver = chooser.random() > 0.05
        faults["lost events"] += not deliver
        if number < threads:
            channel = f"C{number % 10}"
            sent[channel, slack.mention(f"m{number}", channel=channel, deliver=deliver)] = [
                f"m{number}"
            ]
        else:
            channel, thread = chooser.choice(list(sent))
            slack.say(f"m{number}", thread, channel=channel, deliver=deliver)
            sent[channel, thread].append(f"m{number}")
        time.sleep(chooser.uniform(0, 0.3))
        if (luck := chooser.random()) < 0.06 or number == 5:
            site.kill()
            site.launch()
            faults["kills"] += 1
        elif luck < 0.12:
            slack.drop_links()
            faults["dropped links"] += 1

    deadline = time.monotonic() + 20 + 2 * messages  # Slack's rate limits set the pace
    while sum(len(slack.answers(thread, 0, channel)) for channel, thread in sent) < messages:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    eventually(lambda: not slack.unacknowledged)
    for (channel, thread), prompts in sent.items():
        # One whose event was lost runs when it is found, which may be after a later one.
        ran = site.prompts_run(session_of(site, thread, channel))
        assert sorted(ran) == sorted(prompts)
        assert slack.answers(thread, 0, channel) == [f"You said: {prompt}" for prompt in ran]
    print(f"\nSlack: {messages} messages, {faults}, {slack.rate_limited} calls rate-limited")
