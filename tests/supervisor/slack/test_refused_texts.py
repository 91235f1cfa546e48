"""A text that is too long or is refused arrives once in another form, and the thread goes on."""

import json
import socket

import pytest

from tests.supervisor.slack.threads import COLOUR, asking, escaped, heard, once, session_of
from tests.support.site import PATIENCE, counted, eventually


def refuse(slack, words, field="markdown_text"):
    return slack.fail(
        "chat.postMessage", "invalid_blocks", matches=lambda c: words in c.get(field, "")
    )


def test_a_long_answer_is_one_file_that_holds_it_exactly(site, slack):
    long = "<@U1> é " + "x" * 150_000
    thread = slack.connect().mention(escaped(long))
    slack.say("next", thread)
    assert slack.texts(thread, 2) == [("file", f"You said: {long}"), ("markdown", "You said: next")]


def test_only_the_rest_of_an_answer_goes_as_a_file(site, slack):
    refuse(slack, " 3000 ")
    whole = "@here " * 50 + counted(4000)
    thread = slack.connect().mention(whole)
    (first, start), (second, rest) = slack.texts(thread, 2)
    assert (first, second) == ("markdown", "file")
    assert start.replace("\u200b", "") + rest == f"You said: {whole}"


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["no scope", "firewall"])
def test_when_no_file_can_be_sent_it_goes_as_plain_text(site, slack, obstacle):
    refuse(slack, "odd")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if obstacle == "no scope":
            slack.scopes -= {"files:write"}
        else:
            slack.upload_url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        thread = slack.connect().mention(escaped("odd <!here>"))
        slack.say("next", thread)
        assert slack.texts(thread, 2) == [
            ("plain", "You said: odd &lt;\u200b!here&gt;"),
            ("markdown", "You said: next"),
        ]


@pytest.mark.slow
def test_a_text_that_is_refused_in_every_form_is_named_and_the_thread_goes_on(site, slack):
    refuse(slack, "odd"), refuse(slack, "odd", "text")
    slack.scopes -= {"files:write"}
    thread = slack.connect().mention("odd")
    slack.say("next", thread)
    (_, notice), following = slack.texts(thread, 2)
    assert "invalid_blocks" in notice and f"longwatch show {session_of(site, thread).id}" in notice
    assert following == ("markdown", "You said: next")


@pytest.mark.slow
def test_an_unknown_error_that_refuses_everything_loses_nothing(site, slack):
    slack.scopes -= {"files:write"}
    fault = slack.fail("chat.postMessage", "from_the_future")
    thread = slack.connect().mention("one")
    eventually(lambda: "from_the_future" in str(site.get("/status")["health"]))
    fault.lift()
    slack.say("two", thread)
    assert [words for _, words in slack.texts(thread, 2)] == ["You said: one", "You said: two"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "method"),
    [
        pytest.param("after", "files.getUploadURLExternal", marks=pytest.mark.torture),
        pytest.param("before", "files.completeUploadExternal", marks=pytest.mark.torture),
        ("after", "files.completeUploadExternal"),
    ],
)
def test_a_file_arrives_once_through_a_kill(site, slack, moment, method):
    refuse(slack, "odd")
    slack.share_delay = 3.5 if (moment, method) == ("after", "files.completeUploadExternal") else 0
    setattr(slack, moment, hook := once(site.kill, lambda called, _: called == method))
    thread = slack.connect().mention("odd")
    assert hook.done.wait(PATIENCE)
    slack.connect().say("next", thread)
    assert slack.texts(thread, 2) == [("file", "You said: odd"), ("markdown", "You said: next")]
    assert sum("is_complete" in upload for upload in slack.uploads.values()) == 1


@pytest.mark.slow
def test_a_refused_card_is_asked_in_another_way(site, slack):
    refuse(slack, "deploy", "blocks"), refuse(slack, "Red", "blocks")
    thread = slack.connect().mention('use Bash {"command": "deploy"}')
    slack.click(slack.card(thread), "Allow")
    assert slack.answers(thread, 2) == ["```\ndeploy\n```", '"allow"']

    thread = slack.mention(asking(COLOUR))
    eventually(lambda: "has a question" in json.dumps(slack.posts(thread)))
    assert "1. Red: About Red" in slack.answers(thread)[0]
    slack.say("1", thread)
    assert heard(slack, thread, 2) == {"Colour?": "Red"}


@pytest.mark.slow
def test_a_request_that_cannot_be_shown_gets_no_buttons(site, slack):
    for field in ("blocks", "markdown_text", "text"):
        refuse(slack, "deploy", field)
    slack.scopes -= {"files:write"}
    thread = slack.connect().mention('use Bash {"command": "deploy"}')
    eventually(lambda: "longwatch approve" in json.dumps(slack.posts(thread)))
    assert not any("blocks" in post for post in slack.posts(thread))
