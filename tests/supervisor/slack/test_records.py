"""Stored records: released ones open, newer ones are refused, and damage stays in its thread."""

import json
import random

import pytest

from tests.supervisor.slack.threads import COLOUR, asking, heard, record_of, session_of
from tests.support.site import eventually


def status(site):
    return "\n".join(site.health("slack"))


def edit(path, change, *, as_released=False):
    """The first release wrote no checksum."""
    fields = json.loads(path.read_text())
    if as_released:
        del fields["checksum"]
    path.write_text(json.dumps(fields | change(fields)))


def flip_a_digit(path):
    data = bytearray(path.read_bytes())
    digits = [
        at for at, byte in enumerate(data) if chr(byte).isdigit() and at > len('{"version":1')
    ]
    data[random.Random(1).choice(digits)] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "cut in half": lambda path: path.write_bytes(path.read_bytes()[:90]),
    "not text": lambda path: path.write_bytes(b"\xff\0" * 50),
    "deleted": lambda path: path.unlink(),
    "a directory": lambda path: (path.unlink(), path.mkdir()),
    "a digit": flip_a_digit,
    "set back": lambda path: edit(path, lambda r: {"handled": [], "caught_up": r["ts"]}),
    "no zone": lambda p: edit(p, lambda r: {"cursor_ts": r["cursor_ts"][:-1]}, as_released=True),
    "no zone in aim": lambda path: edit(
        path, lambda r: {"aim": [r["ts"], "2026-01-01T00:00:00"]}, as_released=True
    ),
    "not a time": lambda path: edit(path, lambda _: {"joined": "x"}, as_released=True),
    "not an offset": lambda path: edit(path, lambda _: {"cursor": "-"}, as_released=True),
    "another's": lambda path: edit(path, lambda _: {"channel": "C77"}, as_released=True),
}


@pytest.mark.slow
def test_damaged_records_are_reported_and_nothing_is_lost_or_repeated(site, slack):
    slack.connect()
    channels = {f"C{number}": damage for number, damage in enumerate(DAMAGE.values(), 10)}
    threads = {channel: slack.mention("one", channel=channel) for channel in [*channels, "C1"]}
    for count, words in enumerate(["!new", "two", "!status"], 1):
        for channel, thread in threads.items():
            slack.answers(thread, count, channel)
            slack.mention(words, thread, channel=channel)
    before = {channel: slack.answers(thread, 4, channel) for channel, thread in threads.items()}
    site.shut_down()
    for channel, thread in threads.items():
        slack.say("missed", thread, channel=channel, deliver=False)
        channels.get(channel, lambda _: None)(record_of(site, thread, channel))

    slack.connect()
    for channel, thread in threads.items():
        slack.answers(thread, 5, channel)
        slack.say("live", thread, channel=channel)
    for channel, thread in threads.items():
        session = session_of(site, thread, channel)
        expected = [*before[channel], "You said: missed", "You said: live"]
        assert slack.answers(thread, 6, channel) == expected
        assert site.prompts_run(session) == ["one", "two", "missed", "live"]
        assert (session.id in status(site)) == (channel in channels)
    reported = {line["session"] for line in site.logs("repair") if "record" in line["action"]}
    assert len(reported) == len(DAMAGE)
    assert len([*site.state.glob("slack/T1/*.damaged")]) == len(DAMAGE) - 1


@pytest.mark.slow
def test_a_rebuilt_record_keeps_its_question_and_names_what_is_in_doubt(site, slack):
    thread = slack.connect().mention(asking(COLOUR))
    slack.card(thread)
    site.kill()
    slack.say("!new", thread, deliver=False)
    record_of(site, thread).write_text("")
    note = slack.connect().answers(thread, 1)[0]
    assert "damaged" in note and note.endswith("> !new")
    slack.say("red", thread)
    assert heard(slack, thread, 2) == {"Colour?": "Red"}
    assert len([post for post in slack.posts(thread) if "blocks" in post]) == 1


@pytest.mark.slow
def test_a_record_that_cannot_be_rebuilt_starts_from_now_and_says_so(site, slack):
    thread = slack.connect().mention("one")
    slack.answers(thread, 1)
    site.shut_down()
    record_of(site, thread).write_text("[]")
    slack.scopes -= {"channels:history"}
    assert "missing_scope" in slack.connect().answers(thread, 2)[1]
    slack.say("two", thread)
    assert slack.answers(thread, 3)[2:] == ["You said: two"]


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut in half", "set back"])
def test_damaged_watermarks_neither_lose_a_mention_nor_run_an_old_one(site, slack, damage):
    slack.mention("from before we were installed", deliver=False)
    slack.answers(slack.connect().mention("one"), 1)
    site.shut_down()
    path = site.state / "slack/T1/channels.json"
    if damage == "set back":
        edit(path, lambda _: {"channels": {"C1": "1.0"}})
    else:
        path.write_bytes(path.read_bytes()[:30])
    missed = slack.mention("missed", deliver=False)
    assert slack.connect().answers(missed, 1) == ["You said: missed"]
    assert len(site.get("/sessions")["sessions"]) == 2 and "channels.json" in status(site)


@pytest.mark.slow
def test_a_newer_record_is_refused_by_name_and_left_alone(site, slack):
    thread = slack.connect().mention("one")
    slack.answers(thread, 1)
    site.shut_down()
    edit(path := record_of(site, thread), lambda _: {"version": 2, "cursor": {"new": "shape"}})
    newer = path.read_bytes()
    slack.connect().mention("two", thread)
    slack.whispered("newer longwatch")
    assert slack.answers(slack.mention("other"), 1) == ["You said: other"]
    assert f"{path.name} has format version 2" in status(site) and path.read_bytes() == newer
    assert site.prompts_run(session_of(site, thread)) == ["one"]

    site.shut_down()
    edit(path := path.with_name("channels.json"), lambda _: {"version": 3})
    newer = path.read_bytes()
    assert site.start().session().ask("hi")["status"] == "answered"
    eventually(lambda: "channels.json has format version 3" in status(site))
    assert path.read_bytes() == newer


def test_records_as_the_first_release_wrote_them_open_whole(site, slack):
    thread = slack.mention("one", deliver=False)
    reply = slack.say("two", thread, deliver=False)
    file = slack.file("notes.txt", b"hello")
    record = {
        "version": 1,
        "channel": "C1",
        "ts": thread,
        "joined": thread,
        "caught_up": thread,
        "pending": [
            {"ts": reply, "thread_ts": thread, "user": "U1", "subtype": "file_share"}
            | {"text": "two", "files": [file]}
        ],
        "handled": [thread],
        "aim": [thread, "2026-01-01T00:00:00+00:00"],
        "sent": {"reply-1.1": 5},
        "notes": {"reply-1.1": "sent owed"},
    }
    for directory in (site.state, site.state / "slack", site.state / "slack/T1"):
        directory.mkdir(0o700)
    record_of(site, thread).write_text(json.dumps(record))
    marks = {"version": 1, "since": thread, "channels": {"C1": thread}}
    (directory / "channels.json").write_text(json.dumps(marks))
    assert slack.connect().answers(thread, 2) == ["owed", "You said: two"]
    assert session_of(site, thread).turns()[0]["attachments"][0]["name"] == "notes.txt"
    assert status(site) == "connected"
