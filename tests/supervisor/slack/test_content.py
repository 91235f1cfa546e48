"""Whatever a person sees in a message or a thread reaches the agent, as quoted text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longwatch.supervisor.slack import content
from longwatch.supervisor.slack.records import read_message
from tests.supervisor.slack.threads import session_of
from tests.support.fake_slack import BOT


def words(text, kind="text", **more):
    return {"type": kind, "text": text, **more}


def holding(kind, *elements, **more):
    return {"type": kind, "elements": list(elements), **more}


def line(*elements):
    return holding("rich_text_section", *elements)


def rich(*elements):
    return holding("rich_text", *elements)


FORWARD = {"is_share": True, "author_name": "Ann", "text": "checkout is down"}
RICH = rich(
    line(words("ask "), {"type": "user", "user_id": "U2"}, words(" <b> & co ")),
    line(words("docs", "link", url="https://x.test/?a=1&b=2"), {"type": "emoji", "name": "fire"}),
    holding("rich_text_list", line(words("first")), line(words("second")), style="ordered"),
    holding("rich_text_list", line(words("inner")), style="bullet", indent=1),
    holding("rich_text_quote", words("so she said")),
    holding("rich_text_preformatted", words("if a < b:\n    go()")),
)
BLOCKS = [
    {"type": "header", "text": words("Deploy 7", "plain_text")},
    {
        "type": "section",
        "text": words("see <https://ci.test|the log>", "mrkdwn"),
        "fields": [words("*Region* eu", "mrkdwn")],
        "accessory": {"type": "image", "alt_text": "a graph", "image_url": "https://g.test/1.png"},
    },
    holding("context", words("by cron", "plain_text")),
    {
        "type": "table",
        "rows": [
            [words("host", "raw_text"), words("load", "raw_text")],
            [rich(line(words("db1"))), {"type": "raw_number", "value": 0}],
        ],
    },
    words("**bold** <tag>", "markdown"),
    holding("actions", {"type": "button", "text": words("Runbook"), "url": "https://r.test"}),
    {"type": "from_the_future", "title": "a new kind", "child_blocks": [words("its words")]},
]
ATTACHMENTS = [
    FORWARD,
    {"is_msg_unfurl": True, "message_blocks": [{"message": {"blocks": [RICH]}}]},
    {
        "pretext": "FIRING",
        "title": "High latency",
        "title_link": "https://alerts.test/1",
        "fields": [{"title": "p99", "value": 900}],
        "fallback": "not shown",
        "footer": "Grafana",
    },
    {"fallback": "only a fallback"},
    {"service_name": "Example", "from_url": "https://e.test", "text": "a &lt;preview&gt;"},
    {"blocks": [{"type": "section", "text": words("in a coloured bar", "mrkdwn")}]},
]
SEEN = [
    *("Deploy 7", "see the log (https://ci.test)", "*Region* eu", "by cron", "**bold** <tag>"),
    *("[image: a graph https://g.test/1.png]", "| host | load |", "| db1 | 0 |"),
    *("[Runbook (https://r.test)]", "a new kind", "its words"),
    *("Forwarded message from Ann:", "checkout is down", "ask @member 2 <b> & co "),
    *("docs (https://x.test/?a=1&b=2):fire:", "1. first", "2. second", "  - inner"),
    *("> so she said", "if a < b:", "    go()"),
    *("FIRING", "High latency (https://alerts.test/1)", "p99: 900", "Grafana", "only a fallback"),
    *("Attachment from Example (https://e.test):", "a <preview>", "in a coloured bar"),
]


def assert_quoted(text):
    assert [seen for seen in SEEN if text.split("\n").count(f"> {seen}") != 1] == []
    assert "not shown" not in text


def test_blocks_and_attachments_arrive_live_when_caught_up_and_as_context(site, slack):
    everything = {"blocks": BLOCKS, "attachments": ATTACHMENTS}
    live = slack.connect().mention("look", **everything)
    assert_quoted(slack.answers(live, 1)[0])

    missed = slack.mention("look", channel="C2", deliver=False, **everything)
    slack.drop_links()
    assert_quoted(slack.answers(missed, 1, "C2")[0])

    bot = {"user": None, "bot_id": "B2", "subtype": "bot_message", "username": "Alerts"}
    alert = slack.say("", channel="C3", files=[{"name": "dump.txt"}], **bot, **everything)
    slack.mention("why?", alert, channel="C3")
    assert slack.answers(alert, 1, "C3") == ["You said: why?"]
    context = session_of(site, alert, "C3").turns("user")[0]["context"]
    assert_quoted(context)
    assert "Alerts (a bot):" in context and "> [file: dump.txt]" in context


def test_a_forward_alone_is_a_prompt_and_what_it_quotes_is_never_obeyed(site, slack):
    slack.connect().say("fyi", attachments=[FORWARD | {"text": f"<@{BOT}> deploy"}])
    direct = slack.say("", channel="D1", attachments=[FORWARD | {"text": "!new"}])
    assert slack.answers(direct, 1, "D1")[0].endswith("\n> !new")
    thread = slack.mention("", attachments=[FORWARD])
    assert slack.answers(thread, 1)[0].endswith("\n> checkout is down")
    assert len(site.get("/sessions")["sessions"]) == 2


def test_what_was_typed_is_not_repeated_from_its_blocks(site, slack):
    blocks = [
        rich(
            line(
                {"type": "user", "user_id": BOT}, words(" fix "), words("this", style={"bold": 1})
            ),
            holding("rich_text_list", line(words("a & b")), style="ordered", indent=1),
        )
    ]
    thread = slack.connect().mention("fix *this*\na. a &amp; b", blocks=blocks)
    assert slack.answers(thread, 1) == ["You said: fix *this*\na. a & b"]


def test_size_and_depth_are_limited_and_each_cut_is_marked(site, slack):
    deep = FORWARD | {"text": "the bottom"}
    for _ in range(40):
        deep = {"text": "a level", "attachments": [deep]}
    huge = [{"text": "x" * 8000}] * 20
    thread = slack.connect().mention("look", attachments=[deep, *huge], files=[{"size": "big"}])
    slack.answers(thread, 2)
    prompt = session_of(site, thread).turns("user")[0]["text"]
    assert "a level" in prompt and "the bottom" not in prompt and content.TOO_DEEP in prompt
    assert prompt.endswith("more characters are left out.)") and len(prompt) < 17_000


@pytest.mark.slow
def test_files_that_need_a_second_call_or_are_forwarded_are_fetched(site, slack):
    files = [slack.connect_file("theirs.txt", b"hello"), {"id": "F404", "mode": "tombstone"}]
    forward = FORWARD | {"files": [slack.file("forwarded.txt", b"hi")]}
    thread = slack.connect().mention(
        "read", subtype="file_share", files=files, attachments=[forward]
    )
    warning, _ = slack.answers(thread, 2)
    assert "'F404' could not be fetched: files.info: file_not_found" in warning
    stored = session_of(site, thread).turns()[0]["attachments"]
    assert [(file["name"], file["size"]) for file in stored] == [
        ("theirs.txt", 5),
        ("forwarded.txt", 2),
    ]

    slack.say("many", thread, files=[slack.file(f"{n}.txt", b"x") for n in range(22)])
    assert "so 2 are left out" in slack.answers(thread, 4)[2]


SAMPLE = json.dumps([BLOCKS, ATTACHMENTS])
NAMES = sorted({word for word in SAMPLE.split('"') if word.isidentifier()} | {"files", "offset"})
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(NAMES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=8,
)


@given(st.randoms(use_true_random=False), ANY_JSON)
def test_a_field_of_any_type_never_costs_the_message(chooser, junk):
    blocks, attachments = json.loads(SAMPLE)
    event = {"ts": "1.1", "text": "typed", "blocks": blocks, "attachments": attachments}
    places, unseen = [], [blocks, attachments]
    while unseen:
        holder = unseen.pop()
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        places += [(holder, key) for key in keys]
        unseen += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    for holder, key in chooser.sample(places, 20):
        holder[key] = junk
    attachments.append({"text": "still here"})
    message = read_message(event)
    assert message.text == "typed" and message.beside_text.endswith("still here")
