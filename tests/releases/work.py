"""A state directory in which a release did work: worktrees, schedules, notices and a fleet.

work.tar.gz has a control host's `state` and its `repository`, a worker's state as `box`, and the
`fleet`'s own directory.
"""

import hashlib
import os
import shlex
import shutil
import subprocess

from tests.releases.archives import pack
from tests.supervisor.fleet.rig import arrival, connected, post, task
from tests.support.site import Session, eventually

IDENTITY = "[user]\nname = user\nemail = user@example.invalid\n"
LINES = "".join(f"line {number}\n" for number in range(1, 21))


def configure(desk, receiver):
    """The config is not part of the state, so a test gives today's daemon the same one."""
    (desk.home / ".gitconfig").write_text(IDENTITY)
    return desk.configure(
        projects={"app": {"cwd": str(desk.work), "worktree": True, "copy": [".env"]}},
        notify={name: {"webhook": f"{receiver.url}/{name}"} for name in ("told", "behind")},
    )


def configure_box(box):
    return box.configure(projects={"remote": {"cwd": "/"}})


def git(site, *arguments, cwd=None):
    command = ["git", *arguments]
    return subprocess.check_output(command, cwd=cwd or site.work, env=site.env, text=True)


def files(folder):
    """What each file is, but for those that the repository ignores."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_symlink():
            found[str(name)] = f"link to {os.readlink(path)}"
        elif path.is_file() and name.parts[0] not in (".git", ".env", "data"):
            kind = "program" if path.stat().st_mode & 0o100 else "file"
            found[str(name)] = f"{kind} {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
    return found


def patch(session, **query):
    response = session.site.http.get(f"{session.path}/diff", params=query)
    assert response.is_success, response.text
    return response.text


def make_repository(desk):
    for name, text in {"lines": LINES, "old": "old\n", ".gitignore": ".env\ndata/\n"}.items():
        (desk.work / name).write_text(text)
    (desk.work / ".env").write_text("KEY=the user's\n")
    git(desk, "init", "-q", "-b", "main", "--template=")
    git(desk, "add", "."), git(desk, "commit", "-qm", "first")


def work_in_worktrees(desk):
    """Returns each session's files after each turn, and its patches."""
    shown = {}

    def begin(name, *commands):
        session = Session(desk, desk.post("/sessions", id=name, project="app")["id"])
        shown[name] = {"after": []}
        go_on(session, *commands)
        return session

    def go_on(session, *commands):
        for command in commands:
            assert session.ask(f"sh {command}")["text"] == "done"
            patch(session, turn=len(shown[session.id]["after"]) + 1)  # It waits for the snapshot.
            shown[session.id]["after"].append(files(desk.state / "worktrees" / session.id))

    def rewrite(line, text):
        return f"""t=$(cat lines); echo "${{t%%line {line}*}}{text}${{t#*line {line}}}" >lines"""

    session = begin(
        "open",
        r"echo only a snapshot has this >passing; printf '\0\1\2' >picture",
        "rm passing; git mv old renamed; git commit -qm rename",
        f"{rewrite(19, 'open')}; mkdir data; echo results >data/results",
    )
    session.post("fork", id="forked", at=1)
    shown["forked"] = {"after": shown["open"]["after"][:1]}
    (desk.state / "worktrees/open/by-hand").write_text("The user wrote this.\n")
    begin("undone", "echo one >undone", "echo two >>undone").post("undo")

    stored = "echo true >run; chmod +x run; ln -s run link; echo uncommitted >>kept"
    begin("archived", "echo committed >kept; git add kept; git commit -qm kept", stored)
    begin("deleted", "echo by a deleted worktree >survivor")
    conflicted = begin("conflicted", rewrite(2, "ours"))
    landed = begin("landed", rewrite(2, "theirs"))
    assert landed.post("land")["outcome"] == "landed"
    go_on(landed, "echo later >later")
    conflicted.answer(conflicted.post("land", resolve=True)["message_id"])

    for name, facts in shown.items():
        session, turns = Session(desk, name), range(1, len(facts["after"]) + 1)
        facts["patches"] = [patch(session, turn=number) for number in turns]
        facts["patch"], facts["files"] = patch(session), files(desk.state / "worktrees" / name)
    Session(desk, "archived").post("archive")
    shutil.rmtree(desk.state / "worktrees/deleted")
    return shown


def add_schedules(desk, command):
    nightly = {"text": "sh echo $STAGE >report", "cron": "30 6 * * *", "tz": "Europe/Warsaw"}
    nightly |= {"project": "app", "until": {"command": "test -s report"}, "timeout": 3600}
    nightly |= {"settings": {"approvals": "deny", "env": {"STAGE": "night"}}}
    desk.http.put("/schedules/nightly", json=nightly).raise_for_status()
    desk.post("/schedules/nightly/pause")
    desk.post("/schedules/nightly/run", id="first")
    eventually(lambda: desk.get("/schedules/nightly")["last"]["status"] == "answered")

    (wrapper := desk.bin / "longwatch").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    wrapper.chmod(0o755)
    author = desk.session(id="author", cwd="/", settings={"approvals": "deny"})
    author.ask("sh longwatch schedule add by-agent --at '2099-01-01 12:00' --approvals deny Hello")
    return {name: desk.get(f"/schedules/{name}") for name in ("nightly", "by-agent")}


def leave_letters(rig, desk, command, receiver):
    """One letter has arrived. A message and a task wait on the server for a host that is off."""
    box = rig.join(configure_box(rig.site("box")).start(command), "box")
    rig.join(desk, "desk", control=True)
    eventually(lambda: [*desk.state.glob("fleet/followed/*")], "the desk to follow its events")
    letter = post(desk, "box", "far", "arrived", project="remote").json()
    assert arrival(desk, letter)["status"] == "accepted"
    Session(box, "far").answer("arrived")
    eventually(lambda: receiver.notices(path="/told")[-1]["session"] == "box:far")
    box.shut_down()
    eventually(lambda: not connected(desk).get("/hosts")["hosts"][0]["is_up"])
    assert post(desk, "box", "far", "kept").json()["status"] == "kept"
    assert task(desk, "task", project="remote")["status"] == "kept"
    return box


def record(command, rig, receiver, target):
    """Writes the archive, and returns what the release showed of it."""
    command, desk = [*map(str, command)], configure(rig.site("desk"), receiver)
    make_repository(desk)
    desk.start(command)
    shown = {"place": str(desk.root), "address": rig.directory.read().servers[0].address}
    shown["schedules"] = add_schedules(desk, command)
    receiver.notices(2, "/behind")
    receiver.answer = lambda post: 503 if post.path == "/behind" else 200
    shown["worktrees"] = work_in_worktrees(desk)
    box = leave_letters(rig, desk, command, receiver)
    shown["letters"] = desk.get("/outbox", all=True)["letters"]
    shown["sessions"] = desk.get("/sessions", include_archived=True)["sessions"]
    desk.shut_down()
    rig.kill_server()
    shown["unsent"] = receiver.notices(path="/told")[2:]
    (rig.directory.path / "server-1.conf").unlink(missing_ok=True)  # Each start writes it anew.
    folders = {"state": desk.state, "repository": desk.work, "box": box.state}
    pack(target, folders | {"fleet": rig.directory.path})
    return shown
