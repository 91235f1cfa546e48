"""Search, usage, export, titles and paging."""

import csv
import json
import re
import shutil
import sys
from datetime import UTC, datetime
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from longwatch.parsers import Done, TextDelta, ToolResult, ToolUse, Usage
from longwatch.store import Layout, Store
from tests.support.site import Session, eventually

HOSTILE = (
    "<script>alert(1)</script><img src=x onerror=alert(1)> ![pixel](http://127.0.0.1:9/p.png) "
    "[click](javascript:alert(1)) </pre></details></title><!--\n```html\n<b>unclosed"
)


def write(site, name, prompt, answer, *events, day=1, provider="claude/work", source="cli"):
    def now():
        return datetime(2030, 1, day, 12, tzinfo=UTC)

    with Store(Layout(site.state), name, agent_name="main", provider=provider, now=now) as store:
        store.append_user_turn("user", source, prompt)
        for event in (*events, TextDelta(answer), Done()):
            store.apply(event)


def found(site, words, **filters):
    page = site.get("/search", q=words, **filters)
    assert page["indexing"] is None
    return [hit["session"] for hit in page["hits"]]


@pytest.mark.slow
def test_status_shows_how_far_the_index_is_built_and_then_says_no_more(site):
    write(site, "model", "a question", "an answer")
    for number in range(3000):
        shutil.copytree(site.state / "sessions/model", site.state / f"sessions/s{number}")
    site.start()
    [progress] = eventually(lambda: site.health("index"))
    assert re.fullmatch(r"being built, [\d,]+ of 3,001 sessions", progress)
    eventually(lambda: not site.get("/search", q="answer")["indexing"])
    assert not site.health("index")
    assert len(found(site, "answer", limit=1000)) == 1000
    assert found(site, "question", session="s2999") == ["s2999"]


def test_what_people_type_is_text_and_finds_what_it_should(site):
    texts = {
        "dash": "use foo-bar here",
        "apart": "bar comes before foo, and py before a",
        "file": "see src/a.py:12",
        "accents": "Un café à Zürich, Straße",
        "chinese": "我们需要修复数据库连接的问题",
        "operators": 'this AND that OR NOT "quoted" (x*) text: NEAR',
        "emoji": "shipped🚀today, don't wait",
        "long": "filler " * 10_000 + "needle",
    }
    for name, text in texts.items():
        write(site, name, "prompt", text)
    write(site, "tool", "prompt", "ok", ToolUse("t", "Bash", '{"command":"make\\ndeploy"}'))
    site.start()
    expected = {
        "dash": ["foo-bar", "FOO-BAR", '"use foo"', "“foo bar”"],
        "file": ["a.py", "src/a.py"],
        "accents": ["cafe", "CAFÉ", "cafe\u0301", "zurich", "strasse"],
        "chinese": ["数据库", "修复", "库"],
        "operators": ["NOT that", '"quoted', "(x*)", "text:", "NEAR", "^this OR"],
        "emoji": ["🚀", "shipped", "don't", "don\u2019t"],
        "long": ["needle"],
        "tool": ["deploy"],
    }
    for name, queries in expected.items():
        for query in queries:
            assert found(site, query) == [name], query
            (hit,) = site.get("/search", q=query)["hits"]
            assert hit["marks"] and len(hit["snippet"]) < 200, query
    assert sorted(found(site, "foo bar")) == ["apart", "dash"] and not found(site, "库据 command")
    (hit,) = site.get("/search", q="zurich")["hits"]
    assert [hit["snippet"][start:end] for start, end in hit["marks"]] == ["Zürich"]
    for bad in (
        {"q": '"*'},
        {"q": "x" * 1001},
        {"q": "x", "since": "soon"},
        {"q": "x", "after": "x"},
    ):
        assert site.http.get("/search", params=bad).status_code == 400


def test_filters_and_pages(site):
    write(site, "a", "word", "word", day=1)
    write(site, "b", "word", "other", day=2, provider="codex/home", source="slack")
    site.configure(projects={"app": {"cwd": "work"}}).start().cli(
        "ask", "-p", "app", "-s", "c", "word"
    )
    assert found(site, "word", project="app") == ["c", "c"]
    assert found(site, "word", provider="codex") == found(site, "other", provider="home") == ["b"]
    assert found(site, "word", source="slack") == found(site, "other", source="slack") == ["b"]
    assert found(site, "word", since="2030-01-01", until="2030-01-01") == ["a", "a"]
    first = site.cli("search", "word", "-n", "3")
    rest = site.cli("search", "word", "--json", "--after", first.stderr.split()[-1])
    assert first.stdout.startswith("b user") and [
        h["session"] for h in json.loads(rest.stdout)
    ] == ["c", "c"]


@pytest.mark.slow
def test_the_index_follows_new_turns_crashes_removal_and_damage(site):
    session, index = site.start().session(id="s"), site.state / "index.sqlite"
    session.ask("apples")
    assert found(site, "apples") == ["s", "s"]
    session.ask("pears")
    site.crash_and_start()
    assert found(site, "pears") == ["s", "s"]

    site.shut_down()
    for path in site.state.glob("index.sqlite*"):
        path.write_bytes(b"rubbish" * 1000)
    site.start()
    assert found(site, "pears") == ["s", "s"] and "index is damaged" in site.repairs()[0]
    index.unlink()
    assert found(site, "apples") == ["s", "s"] and index.exists()

    site.cli("rm", "s")
    site.session(id="s").ask("plums, and more words than there were before " * 50)
    assert not found(site, "apples") and found(site, "plums") == ["s", "s"]
    site.cli("rm", "s")
    assert not found(site, "plums") and site.get("/usage")["rows"][0]["turns"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("daemon", [True, False])
def test_a_missing_index_is_built_with_a_progress_bar(site, daemon):
    write(site, "s", "prompt", "word " * 200)
    path = Layout(site.state).conversation("s")
    header, *turns = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(
        header
        + b"".join(
            t.replace(b":00Z", b":00.%06dZ" % (2 * n + k))
            for n in range(5000)
            for k, t in enumerate(turns)
        )
    )
    # However quick the machine is, the first answer then comes before the index is whole.
    impatient = "from longwatch.store.search import indexer; indexer.PATIENCE_SECONDS = 0\n"
    impatient += "indexer.BATCH_SECONDS = 0.001\nfrom longwatch.supervisor.cli import main; main()"
    command = sys.executable, "-c", impatient
    if daemon:
        site.start(command)
    result = site.cli("usage", "--json", command=command)
    assert "Indexing" in result.stderr and json.loads(result.stdout)[0]["turns"] == 5000
    assert bool(site.processes()) == daemon


def test_usage_keeps_unknown_costs_unknown_and_csv_inert(site):
    write(
        site, "a", "p", "x", Usage(100, 10, 5, 1, 0.25), TextDelta("x"), Usage(100, 10, 5, 1, 0.25)
    )
    write(site, "b", "p", "x", TextDelta("x"), Usage(7, 3), provider="=cmd|x", day=2)
    write(site, "a", "p", "x", TextDelta("x"), Usage(1, 1, cost_usd=0.5), day=2)
    days = json.loads(site.cli("usage", "--json").stdout)
    summary = [(d["key"], d["input_tokens"], d["cost_usd"], d["unpriced_turns"]) for d in days]
    assert summary == [("2030-01-01", 100, 0.25, 0), ("2030-01-02", 8, 0.5, 1)]
    table = site.start().cli("usage", "--by", "session").stdout.splitlines()
    assert (
        table[1].endswith("$0.7500") and table[2].endswith(" unknown") and "+ 1 unknown" in table[3]
    )
    rows = list(csv.DictReader(site.cli("usage", "--by", "provider", "--csv").stdout.splitlines()))
    assert [(r["provider"], r["cost_usd"]) for r in rows] == [
        ("'=cmd|x", "unknown"),
        ("claude/work", "0.750000"),
    ]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
@pytest.mark.parametrize("daemon", [True, False])
def test_export_keeps_text_as_text(site, daemon):
    calls = [ToolUse("t", "<script>", HOSTILE), ToolResult("t", HOSTILE)]
    write(site, "s", HOSTILE, HOSTILE, *calls)
    write(site, "s", "second", "**bold** " + "x" * 40_000 + "\n\n```python\ndef f(): pass\n```")
    if daemon:
        site.start()
    site.cli("export", "s", "-o", "out.html")
    html = Page((site.work / "out.html").read_text())
    markdown = Page(MarkdownIt().render(site.cli("export", "s").stdout))
    for page in (html, markdown):
        assert not page.tags & {"script", "img", "b", "link"} and "strong" in page.tags
        assert page.text.count("<script>alert(1)</script>") >= 4 and "x" * 40_000 in page.text
        assert not any("javascript" in str(value) for _, value in page.attributes)
    assert "details" in html.tags and ("class", "k") in html.attributes
    exported = json.loads(site.cli("export", "s", "-f", "json").stdout)
    assert [turn["text"] for turn in exported["turns"][:3]] == [HOSTILE, HOSTILE, "second"]
    assert "cannot write" in site.cli("export", "s", "-o", "no/where.md", ok=False).stderr


@pytest.mark.slow
def test_titles_and_the_paging_and_filters_of_ls_and_show(site):
    for number in range(5):
        write(
            site,
            f"s{number}",
            f"Prompt\n{number}",
            "answer",
            source="slack" if number % 2 else "cli",
        )
    write(site, "s0", "later", "last answer")
    site.start().session(id="busy").send("gate /never")
    Session(site, "busy").until_text("before")

    def listed(*arguments):
        return [item["id"] for item in json.loads(site.cli("ls", "--json", *arguments).stdout)]

    assert listed("--state", "running") == listed("--provider", "quick") == ["busy"]
    assert sorted(listed("--source", "slack")) == ["s1", "s3"]
    more = site.cli("ls", "-n", "2").stderr.split()[-1]
    assert listed("-n", "2") + listed("--after", more) == listed()

    assert site.cli("title", "s1", "A", "better", "name").stdout == "A better name\n"
    assert (
        "A better name" in site.cli("ls").stdout and site.cli("title", "s1").stdout == "Prompt 1\n"
    )
    newest = site.cli("show", "s0", "-n", "2")
    assert (
        "last answer" in newest.stdout
        and "Prompt" not in newest.stdout
        and "--skip 2" in newest.stderr
    )
    earlier = json.loads(site.cli("show", "s0", "--skip", "1", "--role", "user", "--json").stdout)
    assert [turn["text"] for turn in earlier["turns"]] == ["Prompt\n0"]
    eventually((site.state / "index.sqlite").exists)  # with nobody having searched


@pytest.mark.slow
def test_a_session_that_cannot_be_indexed_harms_no_other(site):
    odd, plain = site.start().session(), site.session()
    odd.ask("needle"), plain.ask("needle")
    site.shut_down()
    path = odd.directory / "conversation.jsonl"
    path.write_text(re.sub(r'"ts":"[^"]+"', '"ts":"0001-01-01T00:00:00+07:00"', path.read_text()))
    (site.state / "index.sqlite").unlink(missing_ok=True)
    assert {hit["session"] for hit in site.start().get("/search", q="needle")["hits"]} == {plain.id}
    assert site.logs("session not indexed")[0]["session"] == odd.id
