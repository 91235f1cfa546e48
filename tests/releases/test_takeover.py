"""Today's code takes over the live agents of a release."""

import json

import pytest

from tests.releases.installation import Installation, build, is_in_history
from tests.support.needs import need
from tests.support.site import eventually, trace

pytestmark = pytest.mark.torture

WAIT_FOR_GO = "run touch began; while [ ! -e go ]; do sleep 0.05; done; echo went | cat >>log"


@pytest.fixture(scope="session")
def package(release, tmp_path_factory):
    need(is_in_history(release), f"commit {release} in the git history")
    return build(release, tmp_path_factory.mktemp(release))


@pytest.mark.parametrize("how", ["restart", "crash"])
def test_a_live_turn_and_a_pending_approval_outlive_an_upgrade(site, package, tmp_path, cli, how):
    installation = Installation(package, tmp_path / "venv")
    site.for_a_release().start(installation.command)
    sessions = working, waiting, idle = [site.session(cli) for _ in range(3)]
    idle.ask("big 1100")  # enough output for the daemon to save its parser's state
    idle.ask("say one")
    work = working.send(WAIT_FOR_GO)
    working.decide(working.approval())
    eventually((site.work / "began").exists)
    queued = working.send("say next in line")
    request, approval = waiting.send("run touch made.txt"), waiting.approval()
    pids, instance = [session.get()["pid"] for session in sessions], site.get("/ready")

    if how == "restart":
        installation.upgrade()
        site.cli("restart")
    else:
        site.crash_and_start()
    assert site.get("/ready") != instance and site.get("/status")["faults"] == {}
    assert all(pids) and [session.get()["pid"] for session in sessions] == pids

    assert waiting.approval()["id"] == approval["id"] and not (site.work / "made.txt").exists()
    waiting.decide(approval)
    assert waiting.answer(request)["status"] == "answered" and (site.work / "made.txt").exists()

    (site.work / "go").touch()
    turn = working.answer(work)
    assert turn["status"] == "answered" and len(trace(turn, "tool_result")) == 1
    assert (site.work / "log").read_text() == "went\n"
    assert working.answer(queued)["text"] == "next in line"

    assert json.loads(idle.ask("recall")["text"])[-2:] == ["user: say one", "assistant: one"]
    assert waiting.ask("x" * 100_000 + "\nsay a long one")["text"] == "a long one"
    assert [session.get()["pid"] for session in sessions] == pids  # none was taken for outdated
    assert [len(session.turns("assistant")) for session in sessions] == [2, 2, 3]

    released_client = Installation(package, tmp_path / "client").command
    assert site.cli("ask", "-s", idle.id, "say hi", command=released_client).stdout == "hi\n"
    site.shut_down()
    site.cli("fsck")
    assert site.processes() == []
