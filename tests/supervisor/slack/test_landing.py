"""`!land` puts a thread's work into the merge queue, and the thread hears what came of it."""

from tests.supervisor.slack.threads import session_of
from tests.supervisor.teams.team_kit import reviewer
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


def test_a_thread_hears_how_the_projects_review_has_ended(site, slack, git):
    project = {"cwd": "work", "worktree": True, "review": "judge", "check": "true"}
    reviewer(site).configure(projects={"app": project})
    site.provider("quick", env={"QUICK_MEND": "rm bad"})
    thread = slack.connect().mention("sh touch bad good")
    eventually(lambda: "a review by judge, approved" in str(slack.posts(thread)))
    assert str(slack.posts(thread)).count("The check passed") == 1
