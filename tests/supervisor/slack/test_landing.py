"""`!land` puts a thread's work into the merge queue, and the thread hears what came of it."""

from tests.supervisor.slack.threads import session_of
from tests.supervisor.workspaces.landing_kit import commit, subjects
from tests.support.site import eventually


def test_work_lands_from_its_thread(site, slack, git):
    project = {"cwd": "work", "worktree": True, "check": "! test -e red"}
    site.configure(projects={"app": project})
    thread = slack.connect().mention("sh touch new")
    slack.answers(thread, 1), session_of(site, thread).finished()

    def hear(words):
        eventually(lambda: any(words in str(post) for post in slack.posts(thread)), words)

    commit(git, site.work, {"red": ""}), slack.say("!land Add a file", thread)
    hear("in the queue to land on"), hear("by itself")
    git("rm", "-q", "red"), git("commit", "-qm", "mended")
    hear("has landed on main")
    assert subjects(git)[:2] == ["Add a file", "mended"]
