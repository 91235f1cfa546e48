"""An edit of a schedule changes what it names, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

PATH = "/schedules/nightly"


def added(site, **job):
    assert site.http.put(PATH, json={"cron": "0 2 * * *", "text": "Old", **job}).is_success


@pytest.mark.usefixtures("git")
def test_edits_at_once_all_hold(site):
    added(site.start(), cwd=str(site.work), worktree=True)
    edits = [{"text": "New"}, {"timeout": 60}, {"worktree": False}]
    with ThreadPoolExecutor() as threads:
        assert all(threads.map(lambda edit: site.http.patch(PATH, json=edit).is_success, edits))
    now = site.get(PATH)
    assert (now["text"], now["timeout"], now["worktree"], now["base"]) == ("New", 60, False, None)


def test_an_edit_does_not_turn_it_to_a_later_session_of_that_name(site):
    site.start().session(id="s"), added(site, session="s")
    site.cli("rm", "s", "--force"), site.session(id="s")
    assert site.http.patch(PATH, json={"catch_up": False}).is_success
    assert "made again" in site.http.post(f"{PATH}/run", json={}).text
