"""What the tests look at on a forge, and in the sessions that it directs."""

import pytest

from tests.supervisor.forges.worlds import connect
from tests.supervisor.merge_queue.queue_kit import MEND
from tests.support.site import Session, eventually

OR_GITHUB = pytest.mark.parametrize(
    "world", ["gitea", pytest.param("github", marks=pytest.mark.torture)], indirect=True
)


def session_of(site, name):
    eventually(lambda: site.http.get(f"/sessions/{name}").is_success, name)
    return Session(site, name)


def asked(session):
    return [turn["text"] for turn in session.turns("user") if turn["source"] == "forge"]


def answers(world, number, count):
    def found():
        return [each for each in world.comments(number) if each.startswith("<!-- longwatch answer")]

    eventually(lambda: len(found()) >= count, f"{count} answers")
    return found()


def status(world, number, words):
    def found():
        return [each for each in world.comments(number) if each.startswith("<!-- longwatch status")]

    eventually(lambda: words in str(found()), words)
    (only,) = found()
    return only


def opened(site, git, world, *flags, **forge):
    site.provider("quick", env={"QUICK_MEND": MEND})
    connect(site, git, world, **forge).configure(projects={"app": {"approvals": "ask"}}).start()
    site.cli("ask", "-s", "one", "Change the file\nsh echo ours >file; echo Done, @dev.")
    said = site.cli("land", "one", "--pr", *flags).stdout
    (pull,) = world.pulls()
    assert said.startswith(f"opened {world.url}/{world.repo}/pull")
    return Session(site, "one"), pull


def has_in_history(git, world, commit):
    git("fetch", "-q", world.clone_url, "longwatch/one")
    return commit in git("rev-list", "FETCH_HEAD")
