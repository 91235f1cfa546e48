"""An undo or a landing that names what its sender saw is refused once that has changed."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.supervisor.workspaces.landing_kit import (
    commit,
    github_as_origin,
    hook,
    subjects,
    write,
)
from tests.support.site import eventually


@pytest.fixture
def forge(site, git):
    with github_as_origin(site, git):
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("forge")
def test_nothing_unseen_is_undone_or_landed_and_a_repeat_gets_the_first_answer(site, git):
    session = site.start().session(worktree=True)
    session.ask("sh echo ours > file")
    top = Path(session.get()["cwd"])

    def tree(**query):
        return site.get(f"{session.path}/changes", **query)["tree"]

    seen = tree()
    assert seen == tree(path=".gitignore") == session.post("undo?dry_run=true")["tree"]
    assert (top / "file").read_text() == "ours\n"
    write(top, {"unseen": "x\n"})
    for route, body in (("undo", {}), ("land", {}), ("land", {"pr": True})):
        refusal = session.try_post(route, if_tree=seen, **body)
        assert (refusal.status_code, refusal.json()["code"]) == (409, "changed")
    assert session.try_post("undo", if_turns=0).json()["code"] == "changed"
    assert (top / "unseen").exists() and subjects(git) == ["first"]

    commit(git, site.work, {"theirs": "x\n"})  # So the landing itself changes the session's files.
    runs, go = site.root / "runs", site.root / "go"
    hook(site, "pre-commit", f"echo >> {runs}; until [ -e {go} ]; do sleep 0.02; done")
    wish = {"message": "ours", "if_tree": tree()}
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(session.post, "land", id="one", **wish) for _ in range(2)]
        eventually(runs.exists)
        go.touch()
    first, second = (answer.result() for answer in both)
    site.crash_and_start()
    assert first == second == session.post("land", id="one", **wish)
    assert first["outcome"] == "landed" and runs.read_text() == "\n"
    assert session.post("land", id="two", **wish)["outcome"] == "already_landed"
