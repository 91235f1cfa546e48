"""Each wall, with planted files and servers. Every probe must get through with --no-confine."""

import json
import os
import signal

import psutil
import pytest

from tests.supervisor.confinement.rig import ALLOW, Planted, as_an_ordinary_user, python, sh
from tests.support.site import eventually, is_alive


@pytest.mark.parametrize("user", ["this", pytest.param("ordinary", marks=pytest.mark.slow)])
def test_an_agent_its_setup_its_check_its_hook_and_exec_reach_nothing_else(site, git, user):
    git("config", "--global", "safe.directory", "*")
    with Planted(site) as planted:
        site.configure(projects={"app": {"cwd": str(site.work), "setup": "sh probe"}})
        (hook := site.work / ".git/hooks/pre-commit").write_text("#!/bin/sh\nsh probe; exit 1\n")
        hook.chmod(0o755)
        (site.state / "sessions/other").rename(site.root / "other")
        site.start(as_an_ordinary_user(site) if user == "ordinary" else None)
        site.session(id="other")
        (site.root / "other/uploads").rename(site.state / "sessions/other/uploads")
        planted.tries["daemon's process"] = "signal", site.get("/status")["pid"]
        (site.work / "probe").write_text(planted.command())
        git("add", "probe"), git("commit", "-qnm", "probe")
        if user == "ordinary":
            as_an_ordinary_user(site)

        for name, confine, expected in (("in", {}, set()), ("out", {"confine": False}, None)):
            expected = set(planted.tries) if expected is None else expected
            session = site.session(
                id=name, project="app", cwd=None, worktree=True, settings=ALLOW | confine
            )
            session.ask("count 1")
            assert planted.breaches((session.directory / "setup.log").read_text()) == expected
            assert planted.breaches(sh(session, "touch work; sh probe")) == expected
            if user == "this":
                entered = site.cli("exec", name, "--", "sh", "probe")
                assert planted.breaches(entered.stdout) == expected
            session.send("count 1", until={"command": "sh probe; false", "rounds": 1})
            check = eventually(lambda s=session: [t for t in s.turns() if t.get("check")])[0]
            assert planted.breaches(check["text"]) == expected
            refusal = site.cli("land", name, "--force", "-m", "work", ok=False).stderr
            assert planted.breaches(refusal) == expected


def test_it_has_its_work_its_tools_and_what_the_user_gave_its_cli(site):
    files = {
        ".claude/CLAUDE.md": "instructions",
        ".claude/skills/one/SKILL.md": "skill",
        ".pyenv/shims/tool": '#!/bin/sh\nexec "$HOME/.pyenv/versions/1/bin/tool"',
        ".pyenv/versions/1/bin/tool": "#!/bin/sh\necho toolchain",
        "data/given": "given",
        "results/.keep": "",
    }
    for name, text in files.items():
        (path := site.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        path.chmod(0o755)
    site.env["PATH"] += f":{site.home}/.pyenv/shims"
    site.provider("quick", allow_read=["~/data"]).start()
    (note := site.root / "note.txt").write_text("attached\n")
    flags = ("--approvals", "allow", "--allow-write", site.home / "results", "--attach", note)
    site.cli("ask", "-s", "one", *flags, "count 1")
    steps = (
        "cat ~/.claude/CLAUDE.md ~/.claude/skills/one/SKILL.md ~/data/given",
        f"cat {site.state}/sessions/one/uploads/*",
        "tool",
        "touch ~/results/made made ~/own /tmp/own",
        "(touch ~/data/made || touch ~/.pyenv/versions/made || touch /made) 2>&- || echo refused",
    )
    said = site.cli("ask", "-s", "one", "sh " + " && ".join(steps)).stdout.split()
    assert said == ["instructions", "skill", "given", "attached", "toolchain", "refused"]
    assert (site.home / "results/made").exists() and (site.work / "made").exists()
    assert not (site.home / "own").exists()
    site.cli("exec", "one", "--", "cat", "/tmp/own", site.home / "own")
    check = ("--until", f"{site.home}/venv/python", "--rounds", 1)
    assert "--allow-read PATH" in site.cli("ask", "-s", "one", *check, "count 1", ok=False).stderr
    assert site.cli("exec", "one", "--", "sh", "-c", "exit 7", ok=False).returncode == 7


def test_it_inherits_no_descriptor_and_none_of_roots_secrets(site):
    session = site.start().session(settings=ALLOW)
    listing = "import os; print([os.readlink(f'/proc/{p}/fd/{n}') for p in (1, 2) for n in os.listdir(f'/proc/{p}/fd')])"  # noqa: E501
    held = json.loads(sh(session, python(listing)).replace("'", '"'))
    own = str(session.directory / "runs")
    assert held and [p for p in held if not p.startswith((own, "pipe:", "anon_inode:"))] == []
    assert "root:" not in sh(session, "cat /etc/shadow")


def test_a_link_that_the_agent_leaves_leads_none_of_our_reads_or_writes_outside(site):
    (secret := site.home / ".ssh/key").parent.mkdir()
    secret.write_text("planted\n")
    (site.work / ".vscode").mkdir()
    (site.home / ".claude").mkdir()
    session = site.start().session(settings=ALLOW)
    links = f"ln -sf {secret} ~/.claude.json; ln -s {secret.parent} ~/.claude/skills"
    assert sh(session, f"{links}; ln -s {secret} link; ln -s {secret.parent} .claude") == "done"
    assert "busy" in sh(session, "mv .vscode old")
    (site.home / ".claude/skills/one").mkdir(parents=True)
    session.kill_agent()
    assert "planted" not in sh(session, "cat link .claude/key ~/.claude/skills/key ~/.claude.json")
    for path in (secret, "link"):
        turn = session.ask(f"use Write {json.dumps({'file_path': str(path), 'content': 'x'})}")
        assert "planted" not in json.dumps(turn)
    assert secret.read_text() == "planted\n" and os.listdir(secret.parent) == ["key"]


def test_all_inside_ends_with_the_agent_and_an_agent_ends_with_its_gate(site):
    session = site.start().session(settings=ALLOW)
    sh(session, "env -i setsid sleep 907 >/dev/null 2>&1 &")
    inside = psutil.Process(session.get()["pid"]).children(recursive=True)
    assert eventually(lambda: [p for p in inside if p.cmdline() == ["sleep", "907"]])
    session.kill_agent()
    eventually(lambda: not any(is_alive(process.pid) for process in inside))
    eventually(lambda: [process.pid for process in site.processes()] in ([], [site.daemon.pid]))

    message = session.send("gate never")
    session.until_text("before")
    (record,) = session.directory.glob("runs/*/run.json")
    os.kill(json.loads(record.read_text())["gate"]["pid"], signal.SIGKILL)
    assert "connects the confined agent to the network" in session.answer(message)["error"]
    assert session.ask("count 2")["text"] == "1 2"
