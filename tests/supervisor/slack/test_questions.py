"""A question is answered as a person would answer it, once. Words never decide an approval."""

import json
import threading

import pytest

from longwatch.parsers import Question
from longwatch.supervisor.slack import choices
from tests.supervisor.slack.threads import COLOUR, EXTRAS, SIZE, asking, heard, once, session_of
from tests.support.fake_slack import OUTSIDER
from tests.support.site import PATIENCE, eventually

WORKERS = Question("Workers?", ("2", "4", "1"))


def is_card(method, arguments):
    return method == "chat.postMessage" and "blocks" in arguments


@pytest.mark.parametrize(
    ("questions", "typed", "expected"),
    [
        ([COLOUR], "dark  BLUE.", ["Dark blue"]),
        ([COLOUR], "*red*", ["Red"]),
        ([COLOUR], "2", ["Dark blue"]),
        ([COLOUR], "1. red", ["Red"]),
        ([COLOUR], "3", ["3"]),
        ([COLOUR], "not red", ["not red"]),
        ([WORKERS], "2", ["2"]),
        ([EXTRAS], "1 3", ["Ham, Egg"]),
        ([EXTRAS], "egg and ham", ["Egg, Ham"]),
        ([EXTRAS], "salt and pepper", ["Salt and pepper"]),
        ([EXTRAS], "salt and pepper, 1", ["Salt and pepper, Ham"]),
        ([EXTRAS], "ham, but no egg", ["ham, but no egg"]),
        ([COLOUR, SIZE], "2", ["Dark blue", None]),
        ([COLOUR, SIZE], "large", [None, "Large"]),
        ([COLOUR, SIZE], "red, large", ["Red", "Large"]),
        ([COLOUR, SIZE], "red\nas big as it gets", ["Red", "as big as it gets"]),
        ([COLOUR, SIZE], "2) small\n1) mauve", ["mauve", "Small"]),
        ([COLOUR, SIZE], "q2: 2", [None, "Large"]),
        ([COLOUR, SIZE], "well, mauve", ["well, mauve", None]),
        ([COLOUR, SIZE], "mauve\nor pink", ["mauve\nor pink", None]),
        ([EXTRAS, SIZE], "1, 2", ["Ham, Salt and pepper", None]),
    ],
)
def test_how_a_reply_is_read(questions, typed, expected):
    answers = choices.read_reply(questions, (), typed)
    assert [answers.get(question.text) for question in questions] == expected


@pytest.mark.slow
def test_a_typed_reply_answers_a_real_agent(site, slack, cli):
    site.configure(slack={"provider": cli}).provider(cli, permission_mode="plan")
    thread = slack.connect().mention("ask")
    assert "2. Blue: Use blue" in json.dumps(slack.card(thread))
    slack.say("blue", thread)
    assert '"Blue"' in slack.answers(thread, 1)[0]
    eventually(lambda: "Answered “Blue” by member 1" in slack.card(thread)["text"])
    assert len(session_of(site, thread).turns("user")) == 1


@pytest.mark.slow
def test_several_questions_are_answered_by_ticks_and_words_through_a_kill(site, slack):
    many = Question("Which?", tuple(f"item {n}" for n in range(12)), multiple=True)
    thread = slack.connect().mention(asking(COLOUR, many, SIZE))
    card = slack.card(thread)
    slack.click(card, "Submit")
    slack.whispered("Tick at least one")
    slack.click(card, "Submit", ticks=["item 11", "item 0"])
    slack.whispered("Noted: Which? item 0, item 11")
    slack.say("red", thread, user=OUTSIDER)
    slack.say("1 2", thread)
    assert "choose only one" in slack.answers(thread, 1)[0]
    slack.say("2", thread)
    slack.whispered("Next: Size?")
    site.kill()
    slack.say("whatever fits", thread, deliver=False)
    assert heard(slack.connect(), thread, 2) == {
        "Colour?": "Dark blue",
        "Which?": "item 0, item 11",
        "Size?": "whatever fits",
    }
    assert len(site.prompts_run(session_of(site, thread))) == 1


def test_a_forward_is_part_of_the_answer_that_it_comes_with(site, slack):
    thread = slack.connect().mention(asking(COLOUR, SIZE))
    slack.card(thread)
    for words in ("red", "!answer as Ann says"):
        slack.say(words, thread, attachments=[{"is_share": True, "text": "go big"}])
    colour, size = heard(slack, thread).values()
    assert colour.startswith("Red\n") and size.startswith("as Ann says\n")
    assert colour.endswith("> go big") and size.endswith("> go big")


@pytest.mark.slow
def test_words_never_decide_a_tools_approval(site, slack):
    thread = slack.connect().mention('use Bash {"command": "deploy"}')
    card, typed = slack.card(thread), ["Allow", "1", "no need to"]
    for words in (*typed, "!answer Allow"):
        slack.say(words, thread)
    assert "no question" in slack.answers(thread, 1)[0]
    slack.whispered("only a button")
    assert session_of(site, thread).get()["state"] == "waiting"
    slack.click(card, "Deny")
    assert slack.answers(thread, 5)[1:] == ['"deny"', *(f"You said: {words}" for words in typed)]


@pytest.mark.slow
def test_a_reply_from_before_the_question_does_not_answer_it(site, slack):
    is_asked, may_show = threading.Event(), threading.Event()
    slack.before = lambda *call: is_card(*call) and not (is_asked.set() or may_show.wait(PATIENCE))
    thread = slack.connect().mention(asking(COLOUR))
    assert is_asked.wait(PATIENCE)
    slack.say("Red", thread)
    slack.say("1", thread, deliver=False)
    may_show.set()
    slack.card(thread)
    slack.drop_links()
    session_of(site, thread).until(lambda snapshot: snapshot["queued"] == 2)
    slack.say("dark blue", thread)
    assert heard(slack, thread) == {"Colour?": "Dark blue"}
    assert slack.answers(thread, 3)[1:] == ["You said: Red", "You said: 1"]


@pytest.mark.slow
def test_a_reply_to_a_card_whose_posting_was_cut_off_answers_it(site, slack):
    slack.after = once(site.kill, is_card)
    thread = slack.connect().mention(asking(COLOUR))
    assert slack.after.done.wait(PATIENCE)
    slack.say("red", thread, deliver=False)
    assert heard(slack.connect(), thread) == {"Colour?": "Red"}
    assert len([post for post in slack.posts(thread) if "blocks" in post]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("questions", [[COLOUR], [COLOUR, SIZE]])
def test_a_reply_that_a_crash_repeats_is_not_a_prompt_or_the_next_answer(site, slack, questions):
    thread = slack.connect().mention(asking(*questions))
    slack.card(thread)
    reply = slack.say("mauve", thread)
    path = site.state / "slack/T1" / f"{session_of(site, thread).id}.json"
    eventually(lambda: reply in json.loads(path.read_text()).get("handled", ()))
    if len(questions) == 1:
        slack.answers(thread, 1)
    site.kill()
    # This is the record that a kill leaves between giving the answer and noting that it is given.
    record = json.loads(path.read_text())
    del record["checksum"]
    record["handled"].remove(reply)
    record["pending"] = [{"ts": reply, "thread_ts": thread, "user": "U1", "text": "mauve"}]
    path.write_text(json.dumps(record))
    slack.connect().say("vast", thread)
    if len(questions) == 1:
        assert slack.answers(thread, 2)[1:] == ["You said: vast"]
    else:
        assert heard(slack, thread) == {"Colour?": "mauve", "Size?": "vast"}


@pytest.mark.slow
def test_a_question_too_large_for_a_card_is_shown_whole_and_can_be_answered(site, slack):
    huge = Question("Which?", tuple(f"option {n} " + "x" * 60 for n in range(30)))
    thread = slack.connect().mention(asking(huge))
    slack.card(thread)
    assert f"30. {huge.options[29]}: About" in slack.answers(thread, 1)[0]
    slack.say("30", thread)
    assert heard(slack, thread, 2) == {"Which?": huge.options[29]}
