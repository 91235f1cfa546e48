"""An answer ends with what it changed, and `!diff` uploads the patch. Each arrives once."""

import pytest

from tests.supervisor.slack import conftest
from tests.supervisor.slack.threads import escaped, once, record_of, session_of
from tests.support.fake_slack import OUTSIDER
from tests.support.site import PATIENCE, counted, eventually

fake, slack = conftest.fake, conftest.slack

EDIT, LINE = escaped("sh seq 3 > file"), "1 file, +3 \N{MINUS SIGN}1"


@pytest.fixture(autouse=True)
def project(site, slack, git):
    del site.settings["slack"]["cwd"]
    app = {"cwd": str(site.work), "worktree": True}
    plain, bare = {"cwd": str(site.work)}, {"cwd": str(site.home)}
    site.configure(slack={"project": "app"}, projects={"app": app, "plain": plain, "bare": bare})


def begun(slack):
    """A thread whose first answer has its line."""
    thread = slack.connect().mention(EDIT)
    eventually(lambda: slack.answers(thread) == [f"done\n\n{LINE}"])
    return thread


def test_the_line_is_added_when_the_snapshot_is_done_and_delays_nothing(slack, held_snapshots):
    thread = slack.connect().mention(escaped("sh seq 3 > held; echo '```'"))
    assert held_snapshots.wait() and slack.answers(thread, 1) == ["```\n```"]
    held_snapshots.release()
    slack.say("no change", thread)
    assert slack.answers(thread, 2) == [
        "```\n```\n\n1 file, +3 \N{MINUS SIGN}0",
        "You said: no change",
    ]


def test_only_the_last_post_of_a_long_answer_gets_the_line(slack):
    thread = slack.connect().mention(escaped("sh seq 3 > file; seq -s ' ' 3000"))
    eventually(lambda: slack.answers(thread, 2)[1].endswith(LINE))
    assert "".join(slack.answers(thread)) == f"{counted(3000)}\n\n{LINE}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "is_refused", "loses_record"),
    [
        ("after", False, True),
        ("after", True, False),
        *(
            pytest.param(*case, marks=pytest.mark.torture)
            for case in (
                ("after", False, False),
                ("after", True, True),
                *(("before", refused, lost) for refused in (False, True) for lost in (False, True)),
            )
        ),
    ],
)
def test_the_line_arrives_once_through_a_kill(site, slack, moment, is_refused, loses_record):
    def carries_it(method, arguments):
        wanted = "chat.postMessage" if is_refused else "chat.update"
        return method == wanted and LINE in arguments.get("markdown_text", "")

    if is_refused:
        slack.fail("chat.update", "edit_window_closed")
    setattr(slack, moment, hook := once(site.kill, carries_it))
    thread = slack.connect().mention(EDIT)
    assert hook.done.wait(PATIENCE)
    if loses_record:
        record_of(site, thread).write_text("damaged")
    slack.connect().say("next", thread)
    eventually(lambda: "You said: next" in slack.answers(thread))
    assert slack.answers(thread)[:-1] == (["done", LINE] if is_refused else [f"done\n\n{LINE}"])


@pytest.mark.slow
def test_diff_uploads_a_patch_that_applies_or_says_why_not(site, slack, git):
    thread = begun(slack)
    slack.say("!diff", thread, user=OUTSIDER)
    slack.say(escaped("sh seq 400000 > large; echo new > other"), thread)
    slack.answers(thread, 2)
    slack.say("!diff 1", thread), slack.say("!diff", thread)
    (_, of_turn), (_, of_all) = slack.texts(thread, 4)[2:]
    git("apply", "--check", input=of_turn), git("apply", input=of_all)
    assert "other" not in of_turn and (site.work / "other").read_text() == "new\n"
    first, second = (post for post in slack.posts(thread) if "files" in post)
    assert (first["files"][0]["name"], first["text"]) == ("turn-1.patch", f"Turn 1: {LINE}")
    assert "lacks 1 file" in second["text"] and second["text"].endswith("--full")

    slack.scopes -= {"files:write"}
    slack.say("!diff 1", thread), slack.say("!diff 9", thread)
    no_scope, no_turn = slack.answers(thread, 4)[2:]
    assert "Add the scope `files:write`" in no_scope and "no turn 9" in no_turn
    assert f"`longwatch diff {session_of(site, thread).id} --turn 1`" in no_scope
    assert len(slack.uploads) == 2


@pytest.mark.slow
def test_diff_with_nothing_to_show(site, slack):
    def reply(command, start=None, channel="C1"):
        thread = slack.mention(start or command, channel=channel)
        if start:
            slack.answers(thread, 1, channel)
            slack.say(command, thread, channel=channel)
        return slack.answers(thread, 1 + bool(start), channel)[-1]

    slack.connect()
    assert "has no session" in reply("!diff") and not site.get("/sessions")["sessions"]
    assert "!diff N" in reply("!diff 0", channel="C2")
    assert reply("!diff", "hi", "C3") == "No files have changed."
    assert "may not all be the agent's" in reply("!diff", "!project plain hi", "C4")
    assert "needs a git repository" in reply("!diff", "!project bare hi", "C5")
    assert not slack.uploads


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "method"),
    [
        ("after", "files.completeUploadExternal"),
        pytest.param("before", "files.completeUploadExternal", marks=pytest.mark.torture),
        pytest.param("after", "files.getUploadURLExternal", marks=pytest.mark.torture),
    ],
)
def test_a_patch_arrives_once_through_a_kill(site, slack, moment, method):
    thread = begun(slack)
    setattr(slack, moment, hook := once(site.kill, lambda called, _: called == method))
    slack.say("!diff", thread)
    assert hook.done.wait(PATIENCE)
    slack.connect().say("next", thread)
    eventually(lambda: "You said: next" in slack.answers(thread))
    assert [form for form, _ in slack.texts(thread)] == ["markdown", "file", "markdown"]
