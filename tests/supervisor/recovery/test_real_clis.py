"""Each real CLI meets a usage limit and an outage, and its work goes on."""

import threading

import httpx2
import pytest

from tests.supervisor.recovery.helpers import HOUR, causes, paused
from tests.support import model_server
from tests.support.needs import chiefly
from tests.support.site import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def model():
    """A limit holds for a whole server, so each test has its own."""
    with model_server.Server(("127.0.0.1", 0), model_server.Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def limit(site, cli, seconds, **more):
    body = {"cli": cli, "seconds": seconds, **more}
    httpx2.post(f"{site.model_url}/limit", json=body, trust_env=False).raise_for_status()


def session_of(site, cli):
    if cli == "claude":  # Only a subscription is told when its limit resets.
        env = site.settings["providers"][cli]["env"]
        env["CLAUDE_CODE_OAUTH_TOKEN"] = env.pop("ANTHROPIC_API_KEY")
    elif cli != "codex":
        site.real_acp(cli)
    return site.provider(cli, approvals="allow").start().session(cli)


@pytest.mark.parametrize(
    "cli",
    [
        "claude",
        "codex",
        *(pytest.param(name, marks=pytest.mark.torture) for name in ("gemini", "opencode")),
    ],
)
def test_a_limit_before_a_turn_and_one_in_the_middle_of_it(site, cli):
    session = session_of(site, cli)
    limit(site, cli, HOUR)
    session.send("run echo once >> ran; while ! test -e go; do sleep 0.05; done")
    assert paused(session)["paused"]["is_reset"] == (cli in ("claude", "codex"))
    limit(site, cli, 0), site.post("/resume")

    eventually((site.work / "ran").exists)
    limit(site, cli, HOUR), (site.work / "go").touch(), paused(session)
    limit(site, cli, 0), site.post("/resume")
    assert session.finished()["last_status"] == "answered"
    assert set(causes(session)[:-1]) == {"usage_limit"}
    assert "Please carry on" in session.turns()[-1]["text"]
    assert (site.work / "ran").read_text() == "once\n"
    assert "echo once" in session.ask("recall")["text"]


@chiefly("codex")
def test_an_outage(site, cli):
    session = session_of(site, cli)
    limit(site, cli, HOUR, status=529)
    session.send("say back")
    assert paused(session)["paused"]["cause"] == "outage"
    limit(site, cli, 0), session.finished()
    assert session.turns()[-1]["text"] == "back"
