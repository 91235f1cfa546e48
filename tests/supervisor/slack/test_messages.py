"""One Slack message is one turn, and one answer."""

import json
import re
import time

import pytest

from longwatch.supervisor.slack import mrkdwn
from tests.supervisor.slack.threads import escaped, session_of
from tests.support.fake_slack import BOT, OTHER_MEMBER, OUTSIDER, FakeSlack
from tests.support.needs import chiefly
from tests.support.sessions import PIXEL
from tests.support.site import eventually


@pytest.mark.slow
@chiefly("claude")
def test_mention_approval_and_answer(site, slack, cli, model_server_log):
    site.configure(slack={"provider": cli})
    thread = slack.connect().mention("run touch made.txt &amp;&amp; echo done")
    card = slack.card(thread)
    assert "touch made.txt && echo done" in json.dumps(card["blocks"])
    eventually(lambda: slack.messages["C1"][0].get("status") == "suspended")

    slack.click(card, "Allow", user=OUTSIDER)
    assert "allowlist" in eventually(lambda: slack.called("chat.postEphemeral"))[0]["text"]
    assert session_of(site, thread).get()["state"] == "waiting"
    site.kill()
    slack.connect().click(card, "Allow", user=OTHER_MEMBER)
    assert "done" in slack.answers(thread, 1)[0] and (site.work / "made.txt").exists()
    eventually(lambda: "Allowed by member 2 (Slack U2)" in slack.card(thread)["text"])
    shown = json.dumps(slack.card(thread))
    assert "button" not in shown and "touch made.txt" in shown

    slack.click(card, "Deny")
    eventually(lambda: "already decided" in slack.called("chat.postEphemeral")[-1]["text"])
    slack.say("say again", thread, user=OTHER_MEMBER)
    assert slack.answers(thread, 2)[1:] == ["again"]
    eventually(lambda: not session_of(site, thread).get()["unseen"])
    assert "from member 2 (Slack U2)" in json.dumps(model_server_log()[-1])
    eventually(lambda: slack.messages["C1"][0]["status"] == "active")
    assert slack.messages["C1"][0]["reactions"] == ["eyes"] and not slack.rate_limited
    assert len([post for post in slack.posts(thread) if "blocks" in post]) == 1


def test_only_peoples_messages_to_us_start_a_turn_and_each_only_one(site, slack):
    thread = slack.connect().mention("first")
    slack.answers(thread, 1)
    original = dict(slack.messages["C1"][0])
    slack.announce("C1", original)  # as a retry would
    edit = {"type": "message", "subtype": "message_changed", "channel": "C1", "ts": "9.9"}
    slack.send_event(edit | {"message": original | {"text": "edited"}})
    slack.say("just chatting")
    slack.mention("from a bot", thread, bot_id="B2")
    slack.say("joined", thread, subtype="channel_join")
    slack.mention("let me in", user=OUTSIDER)
    slack.say("and me", thread, user=OUTSIDER)
    slack.send_event(
        {"type": "message", "channel": "../..", "ts": "1.1", "user": "U1", "text": f"<@{BOT}> x"}
    )
    slack.say("also to the channel", thread, subtype="thread_broadcast")
    direct = slack.say("directly", channel="D1")
    assert slack.answers(direct, 1, "D1") == ["You said: directly"]
    assert slack.answers(thread, 2) == ["You said: first", "You said: also to the channel"]
    eventually(lambda: not slack.unacknowledged)
    assert (
        len(site.get("/sessions")["sessions"]) == 2 and len(session_of(site, thread).turns()) == 4
    )


def test_an_empty_allowlist_admits_nobody(site, slack):
    site.configure(slack={"allow_users": []})
    slack.connect().mention("hello")
    eventually(lambda: slack.called("chat.postEphemeral") and not slack.unacknowledged)
    assert site.get("/sessions")["sessions"] == []


def test_markup_is_decoded():
    typed = "<@U1> <@U7|seven> <#C1|dev> <!here> <!subteam^S1|@ops> <http://a.py|a.py> "
    typed += "<https://x.test/?a=1&amp;b=2|docs> <https://y.test> &lt;@U1&gt; &amp;lt;"
    expected = (
        "@one @seven #dev @here @ops a.py docs (https://x.test/?a=1&b=2) https://y.test <@U1> &lt;"
    )
    assert mrkdwn.decode(typed, {"U1": "one"}) == expected


def test_a_first_mention_partway_down_brings_the_earlier_messages_once(site, slack):
    thread = slack.connect().say("the oldest")
    for number in range(20):
        slack.say(f"number {number}\n" + "x" * 1000, thread, user=OUTSIDER)
    slack.mention("what now?", thread)
    slack.answers(thread, 1)
    slack.announce("C1", slack.messages["C1"][0])  # late, as a retry or catching up may be
    slack.mention("and now?", thread)
    slack.answers(thread, 2)
    first, second = session_of(site, thread).turns("user")
    assert (
        "member 9 (Slack U9):\n> number 19" in first["context"] and len(first["context"]) < 17_000
    )
    assert "left out" in first["context"] and "what now" not in first["context"]
    assert (first["text"], first["source"], second.get("context")) == ("what now?", "slack", None)


def test_a_channel_is_mapped_to_a_project(site, slack):
    site.configure(
        projects={"app": {"cwd": "home"}}, slack={"channels": {"C2": {"project": "app"}}}
    )
    slack.connect()
    threads = {channel: slack.mention("hi", channel=channel) for channel in ("C1", "C2")}
    for channel, directory in (("C1", site.work), ("C2", site.home)):
        slack.answers(threads[channel], 1, channel)
        assert session_of(site, threads[channel], channel).get()["cwd"] == str(directory)


def test_a_file_with_no_text_is_a_prompt(site, slack):
    site.configure(slack={"provider": "claude"})
    files = [slack.file("shot.png", PIXEL, "image/png"), slack.file("a.html", b"<p>", "text/html")]
    thread = slack.connect().say("", channel="D1", subtype="file_share", files=files)
    slack.answers(thread, 1, "D1")
    attachments = session_of(site, thread, "D1").turns()[0]["attachments"]
    assert [(item["name"], item["size"]) for item in attachments] == [
        ("shot.png", len(PIXEL)),
        ("a.html", 3),
    ]


@pytest.mark.parametrize("fault", ["no scope", "other host", "redirect"])
def test_a_failed_download_is_named_the_text_runs_and_the_token_stays_home(site, slack, fault):
    elsewhere = FakeSlack()
    file = {
        "no scope": slack.file("notes.txt", b"hello"),
        "other host": elsewhere.file("notes.txt", b"hello"),
        "redirect": slack.file("notes.txt", f"{elsewhere.url}/files/1".encode(), "redirect"),
    }[fault]
    slack.scopes -= {"files:read"} if fault == "no scope" else set()
    thread = slack.connect().mention("read it", subtype="file_share", files=[file])
    warning, answer = slack.answers(thread, 2)
    elsewhere.close()
    assert "notes.txt" in warning and ("files:read" in warning or fault == "other host")
    assert answer == "You said: read it" and elsewhere.calls == []
    assert "attachments" not in session_of(site, thread).turns()[0]


@pytest.mark.slow
@pytest.mark.parametrize("limit", [12_000, 7_000])
def test_a_long_answer_arrives_whole_with_its_fences_and_tables_mended(site, slack, limit):
    slack.markdown_limit, scale = limit, 1 if limit == 12_000 else 4
    code = "```python\n" + "".join(f"code_{n} = '😀'\n" for n in range(2000 // scale)) + "```"
    table = "| a | b |\n|---|---|\n" + "".join(f"| row_{n} | é |\n" for n in range(2000 // scale))
    prose = " ".join(f"word_{n}" for n in range(3000 // scale))
    whole = f"start\n\n{code}\n\n{table}\n{prose} end_0"
    assert len(whole.encode()) > 95_000 // scale - 3000
    thread = slack.connect().mention(whole)
    eventually(lambda: any(piece.endswith("end_0") for piece in slack.answers(thread)))
    pieces = slack.answers(thread)
    assert re.findall(r"\w+_\d+", "\n".join(pieces)) == re.findall(r"\w+_\d+", whole)
    for piece in pieces:
        assert piece.count("```") % 2 == 0 and ("code_" in piece) == ("```python" in piece)
        assert "row_" not in piece or "|---|---|" in piece
    assert not slack.rate_limited


@pytest.mark.slow
def test_mentions_from_an_agent_are_inert_on_every_path(site, slack):
    pings = "<!channel> <@U1> <!subteam^S1> @here"
    site.configure(slack={"provider": "claude"})
    thread = slack.connect().mention(escaped(f"run sleep 4; touch x; echo '{pings} <!DOCTYPE x>'"))
    slack.click(slack.card(thread), "Allow for this session")
    (answer,) = slack.answers(thread, 1)
    assert pings in answer.replace("\u200b", "") and "<!DOCTYPE" in answer
    progress = [call["text"] for _, call in slack.calls if "Working" in call.get("text", "")]
    assert "sleep 4" in progress[-1] and "Allowed for this session" in slack.card(thread)["text"]
    eventually(lambda: len(slack.posts(thread)) == 2)  # the progress message is taken away


@pytest.mark.slow
def test_a_long_command_is_shown_whole_and_questions_get_buttons(site, slack):
    site.configure(slack={"provider": "claude"})
    command = "touch x # " + "``` " * 900 + "the end"
    thread = slack.connect().mention(f"run {command}")
    slack.click(slack.card(thread), "Deny")
    assert command in slack.answers(thread, 2)[0] and not (site.work / "x").exists()
    slack.say("ask", thread)
    slack.click(slack.card(thread, 1), "Blue")
    assert '"Blue"' in slack.answers(thread, 3)[2]
    slack.say("ask", thread)
    slack.card(thread, 2)
    slack.say("!answer Mauve", thread)
    assert '"Mauve"' in slack.answers(thread, 4)[3]


@pytest.mark.slow
def test_commands_pass_the_queue(site, slack):
    thread = slack.connect().mention("gate /never")
    session = session_of(site, thread)
    eventually(session.directory.exists)
    session.until_text("before")
    slack.say("queued", thread)
    slack.say("!stop", thread, user=OUTSIDER)
    slack.say("!status", thread)
    assert "**running** · agent `quick` · 1 queued" in slack.answers(thread, 1)[0]
    slack.say("!stop", thread)
    stopped, queued = slack.answers(thread, 3)[1:]
    assert "interrupted" in stopped and "member 1" in stopped and stopped.endswith("before")
    assert queued == "You said: queued"

    replies = {
        "!help": "`!steer TEXT`",
        "!agent gpt": "no provider",
        "!agent claude": "claude/claude",
    }
    replies |= {"!new": "afresh", "!steer recall": '["user: [longwatch] The next message is from'}
    for count, (command, expected) in enumerate(replies.items(), 4):
        slack.say(command, thread)
        assert expected in slack.answers(thread, count)[-1]


def test_slacks_stop_button_stops_and_passes_the_allowlist(site, slack):
    thread = slack.connect().mention("gate /never")
    eventually(lambda: slack.messages["C1"][0].get("status") == "processing")
    session_of(site, thread).until_text("before")
    for user in (OUTSIDER, OTHER_MEMBER):
        stop = {"type": "agent_session_stopped", "channel": "C1", "thread_ts": thread, "user": user}
        slack.send_event(stop | {"event_ts": f"{time.time():.6f}"})
    assert "stopped by member 2" in slack.answers(thread, 1)[0]
    eventually(lambda: slack.messages["C1"][0]["status"] == "active")


def test_without_agent_features_reactions_show_the_outcome(site, slack):
    slack.has_agent_features = False
    thread = slack.connect().mention("count 5 100")
    eventually(lambda: slack.messages["C1"][0].get("reactions") == ["eyes", "white_check_mark"])
    assert (
        slack.answers(thread) == ["1 2 3 4 5"]
        and len(slack.called("agents.sessions.setStatus")) == 1
    )


@pytest.mark.slow
def test_unprompted_failed_and_recovered_turns_are_marked(site, slack):
    site.configure(slack={"provider": "claude"}).provider("claude", approvals="allow")
    thread = slack.connect().mention("background while [ ! -e go ]; do sleep 0.05; done")
    slack.answers(thread, 1)
    (site.work / "go").touch()
    assert re.fullmatch(r"_Unprompted.*Noted\.", slack.answers(thread, 2)[1], re.DOTALL)
    slack.say("fail 400", thread)
    assert re.search(r"failed.*400", slack.answers(thread, 3)[2], re.DOTALL)
    failed = session_of(site, thread).turns()[-1]["id"]
    assert session_of(site, thread).get()["unseen"] == failed
    slack.say("count 1000 30", thread)
    session_of(site, thread).until_text("1 2 3")
    site.end_processes()
    slack.connect()
    assert re.search(r"interrupted.*recovered.*1 2 3", slack.answers(thread, 4)[3], re.DOTALL)


@pytest.mark.slow
def test_a_thread_whose_session_was_removed_starts_anew(site, slack):
    thread = slack.connect().mention("a long first message, so that its offsets are out of reach")
    slack.answers(thread, 1)
    site.cli("rm", "slack")
    slack.say("again", thread)
    assert slack.answers(thread, 2)[1] == "You said: again"


@pytest.mark.slow
def test_the_manifest_and_the_check(site, slack):
    manifest = json.loads(site.cli("slack", "manifest").stdout)
    slack.scopes = set(manifest["oauth_config"]["scopes"]["bot"])
    assert manifest["settings"]["socket_mode_enabled"]
    report = site.cli("slack", "check").stdout
    assert "failed" not in report and "socket: opens" in report
    eventually(lambda: not slack.links)

    slack.scopes -= {"files:read"}
    site.env["SLACK_APP_TOKEN"] = "xapp-wrong"
    site.configure(slack={"channels": {"C404": {}}, "allow_users": ["U404"]})
    checks = json.loads(site.cli("slack", "check", "--json", ok=False).stdout)
    failed = [check["name"] for check in checks if check["result"] == "failed" and check["remedy"]]
    assert failed == ["app token", "scope files:read", "user U404", "channel C404"]
    del site.env["SLACK_BOT_TOKEN"]
    assert "slack.bot_token_file" in site.cli("slack", "check", ok=False).stdout


def test_a_thread_is_told_once_of_a_limit_and_then_gets_its_answer(site, slack):
    site.trouble(3600)
    thread = slack.connect().mention("count 2")
    when = r"(\w{3} \d\d \w{3} )?\d\d:\d\d"  # Late in the evening, it is on another day.
    assert re.search(f"goes on by itself.*The limit resets at {when}", slack.answers(thread, 1)[0])
    session = session_of(site, thread)
    session.post("resume")
    eventually(lambda: len(session.turns("assistant")) == 2)
    site.trouble(0), slack.say("!resume", thread)
    assert sorted(slack.answers(thread, 3)[1:]) == ["1 2", "Trying again now."]


def test_a_report_has_only_the_channels_own_work(site, slack):
    thread = slack.connect().mention("Mine &lt;!channel&gt;\ndie 3")
    site.session().ask("A secret")
    session_of(site, thread).until(lambda found: found["stage"] == "failed")
    slack.say("!report 2h", thread)
    (said,) = eventually(lambda: [text for text in slack.answers(thread) if "Since " in text])
    assert ": 1 failed\n1 turn, " in said and "Mine" in said
    assert "secret" not in said and "<!channel>" not in said
