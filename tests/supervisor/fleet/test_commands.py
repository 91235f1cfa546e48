"""The commands for sessions, on another host."""

import json
import subprocess

import pytest

from longwatch.client import Client
from tests.supervisor.fleet.rig import PROJECT, bridge_of, remote_session
from tests.supervisor.teams.team_kit import reviewer
from tests.support.site import counted, eventually

pytestmark = pytest.mark.slow


def make_repository(site):
    (site.home / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.invalid\n")

    def git(*words):
        return subprocess.check_output(["git", *words], cwd=site.work, env=site.env, text=True)

    git("init", "-qb", "main"), git("commit", "-qm", "first", "--allow-empty")
    return git


def test_a_days_work_on_another_host(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    git = make_repository(box)
    assert "say where on box" in desk.cli("ask", "--host", "box", "hi", ok=False).stderr
    (desk.work / "note.txt").write_text("attached")
    where = ("--host", "box", "-s", "fix", "-p", "app", "--worktree")
    first = desk.cli("ask", *where, "-a", "note.txt", "--json", "sh echo new > file")
    assert json.loads(first.stdout)["session"] == "box:fix"
    [upload] = (box.state / "sessions/fix/uploads").glob("*.txt")
    assert upload.read_text() == "attached"
    shown = desk.cli("diff", "box:fi", "--full")
    assert "+new" in shown.stdout and "box:fi is short for session box:fix" in shown.stderr
    assert desk.cli("path", "box:fix").stdout == f"box:{box.state}/worktrees/fix\n"

    asking = desk.spawn("ask", "-s", "box:fix", 'use Bash {"command": "make"}')
    assert any(b"longwatch approve box:fix " in line for line in asking.stderr)
    desk.cli("approve", "box:fix")
    assert asking.communicate()[0] == b'"allow"\n'
    assert "as box:other" in desk.cli("fork", "box:fix", "other").stderr
    assert "landed on main" in desk.cli("land", "box:fix", "-m", "Fix it").stdout
    assert git("log", "--format=%s").split("\n")[0] == "Fix it"
    desk.cli("ask", "--detach", "--land", "-s", "box:a", "-p", "app", "sh touch a")
    desk.cli("ask", "--land", "-s", "box:b", "-p", "app", "--after", "box:a", "sh cp a b")
    landed = desk.cli("ls", "--all-hosts", "--stage", "landed").stdout
    assert (box.work / "b").exists() and "box:b" in landed
    assert "run `longwatch handoff fix` on box" in desk.cli("handoff", "box:fix", ok=False).stderr
    assert "archived session box:other" in desk.cli("archive", "box:other").stderr
    desk.session(id="fix")
    removed = json.loads(desk.cli("rm", "box:fix", "--json").stdout)
    assert [result["id"] for result in removed] == ["box:fix"] and desk.get("/sessions/fix")

    client = Client(desk.config, start_daemon=False)
    session = client.create("box:py", project="app", branch="from/python")
    assert session.branch == "from/python" and "from/python" in git("branch")
    assert client.result(client.send(session, "count 2")).answer.text == "1 2"


def test_an_answer_streams_on_through_every_cut(rig):
    desk, box = rig.host("desk", control=True), rig.host("box")
    asking = desk.spawn("ask", "--host", "box", "--cwd", "~", "count 400 20")
    seen = asking.stdout.read(10)
    bridge_of(box).kill()
    seen += asking.stdout.read(200)
    rig.kill_server(), rig.start_server()
    seen += asking.stdout.read(200)
    box.crash_and_start()
    assert (seen + asking.stdout.read()).decode() == counted(400) + "\n" and asking.wait() == 0


def test_lists_cover_all_hosts_and_name_the_silent(rig):
    desk, box, off = (rig.host(name, control=name == "desk") for name in ("desk", "box", "off"))
    off.shut_down()
    made = []
    for number in range(5):
        session = remote_session(desk, "box") if number % 3 else desk.session()
        session.ask(f"needle {number}")
        made.insert(0, session.id)

    def pages(path, key, **query):
        found, after = [], {}
        while after is not None:
            page = desk.get(path, all_hosts=True, limit=2, **query, **after)
            found, after = found + page[key], page["next"] and {"after": page["next"]}
        return found

    assert [each["id"] for each in pages("/sessions", "sessions", order="recent")] == made
    assert [*dict.fromkeys(hit["session"] for hit in pages("/search", "hits", q="needle"))] == made
    listed = desk.cli("ls", "--all-hosts")
    assert made[0] in listed.stdout and "of off: host off is not connected" in listed.stderr
    used = desk.cli("usage", "--all-hosts", "--json")
    assert sum(row["turns"] for row in json.loads(used.stdout)) == 5 and "of off" in used.stderr
    assert made[0] in desk.cli("search", "needle", "-s", made[0]).stdout
    desk.cli("wait", *made)

    turns = {each["id"]: each["unseen"] for each in pages("/sessions", "sessions")}
    assert all(turns.values())
    desk.post("/seen", turns=turns)
    assert not box.get("/sessions", unseen=True)["sessions"]

    rig.kill_server()
    eventually(lambda: not desk.get("/host")["is_connected"])
    listed = desk.cli("ls", "--all-hosts")
    assert made[1] in listed.stdout and "the fleet cannot be reached" in listed.stderr
    for command in (("show", made[0]), ("ask", "-s", made[0], "hi"), ("hosts",)):
        assert "the fleet cannot be reached" in desk.cli(*command, ok=False).stderr


def test_second_opinions_on_another_host(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    make_repository(box), reviewer(reviewer(box), "touch bad", name="other").crash_and_start()
    (desk.work / "schema").write_text('{"type": "integer"}')
    assert (
        desk.cli("ask", "--host", "box", "-p", "app", "--schema", "schema", "count 1").stdout
        == "1\n"
    )
    both = desk.cli(
        "ask", "-s", "box:try", "-p", "app", "--provider", "quick,other", "sh touch good"
    )
    assert "box:try-other" in both.stdout
    review = json.loads(
        desk.cli("review", "box:try-other", "--provider", "judge", "--json", ok=False).stdout
    )
    assert review["verdict"] == "changes_requested" and review["reviewer"].startswith("box:")
    shown = desk.cli("compare", "box:try-quick", "box:try-other", "--diff").stdout
    assert "rejected (1 finding)" in shown and "rename to bad" in shown
    family = json.loads(desk.cli("ls", "--family", "box:try-other", "--json").stdout)
    assert {each["id"] for each in family} == {"box:try-other", review["reviewer"]}
    rows = json.loads(desk.cli("usage", "--family", "box:try-other", "--json").stdout)
    assert {row["key"] for row in rows} == {each["id"] for each in family}
