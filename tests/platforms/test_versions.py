"""A tour that uses every library, with no real agent.

`make test-newest` takes it on the newest Python, and `make test-lowest` on the lowest versions that
pyproject.toml declares.
"""

import json
import os
from importlib.metadata import requires, version

import httpx2
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.supervisor.slack.conftest import fake, slack  # noqa: F401
from tests.supervisor.web.browsers import sign_in
from tests.support.terminal import CTRL_D, Terminal

MARKDOWN = "A **bold** needle\n\n```python\nprint(1)\n```\n\n| a |\n|---|\n| b |\n\nThe end"


@pytest.fixture(autouse=True)
def deprecations_are_errors(site):
    """What Python deprecates in our own code today, a later one removes."""
    (hooks := site.root / "hooks").mkdir()
    rule = 'filterwarnings("error", category=DeprecationWarning, module="longwatch")'
    (hooks / "sitecustomize.py").write_text(f"import warnings; warnings.{rule}")
    site.env["PYTHONPATH"] = str(hooks)


def test_no_library_asks_for_more_than_we_declare():
    """httpcore2 names the trio that it needs only in an extra, which no installer checks for us."""
    ours = {need.name: need for need in map(Requirement, requires("longwatch"))}
    (theirs,) = [need for need in map(Requirement, requires("httpcore2")) if need.name == "trio"]
    floors = {
        name: next(Version(rule.version) for rule in need.specifier if rule.operator == ">=")
        for name, need in ours.items()
    }
    assert floors["trio"] in theirs.specifier
    if os.environ.get("LONGWATCH_TEST_LOWEST"):
        assert {name: Version(version(name)) for name in floors} == floors


@pytest.mark.slow
def test_a_turn_lives_through_a_restart_and_a_crash_and_shutdown_is_clean(site):
    session = site.start().session()
    message = session.send(f"gate {site.work}/go")
    pid = session.until_text("before")["pid"]
    site.cli("restart")
    site.crash_and_start()
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before after" and session.get()["pid"] == pid
    assert "longwatch_turns_total" in site.http.get("http://localhost/metrics").text
    assert site.get("/status")["counts"]["memory_bytes"] > 0
    assert "/v1/sessions" in site.get("/openapi.json")["paths"]
    assert session.try_post("messages", text=1).status_code == 400
    assert "already running" in site.cli("serve", ok=False).stderr
    with session.events():
        site.shut_down()
    assert site.processes() == []


@pytest.mark.slow
def test_the_commands_on_history(site):
    assert site.cli("ask", "-s", "s", MARKDOWN).stdout == f"You said: {MARKDOWN}\n"
    assert "needle" in site.cli("search", "needle").stdout
    assert json.loads(site.cli("usage", "--json").stdout)
    assert "idle" in site.cli("ls").stdout
    page = site.cli("export", "s", "--format", "html").stdout
    assert "<strong>bold</strong>" in page and "<table>" in page
    site.cli("shutdown")
    assert "needle" in site.cli("search", "needle").stdout  # with no daemon
    site.cli("fsck")


@pytest.mark.slow
def test_a_chat(site):
    site.start().session(id="talk").ask(MARKDOWN)
    chat = Terminal(site, "chat", "talk").sees("A bold needle").sees("/help").sees(">")
    chat.type("hello\r").sees("You said: hello").type(CTRL_D)
    assert chat.exit_status() == 0 and b"\x1b[1mbold" in chat.raw


def test_the_console(site):
    session = site.start().session()
    link = site.cli("web").stdout.strip()
    address = link.partition("/login")[0]
    with httpx2.Client(base_url=address, trust_env=False, verify=False) as browser:
        assert browser.get("/v1/status").status_code == 401
        assert "<script" in sign_in(browser, link)[0].text
        assert browser.get("/static/main.js").is_success
        upload = site.http.post(f"{session.path}/uploads?name=a.txt", content=b"text").json()
        assert browser.get(upload["url"]).content == b"text"
    (html,) = site.post("/render", texts=[MARKDOWN])["html"]
    assert "<strong>bold</strong>" in html


@pytest.mark.slow
def test_slack(site, slack):  # noqa: F811
    thread = slack.connect().mention("hello")
    assert slack.answers(thread, 1) == ["You said: hello"]
    site.shut_down()
