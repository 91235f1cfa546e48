"""Records a release: `python -m tests.releases.record COMMIT`.

It installs that commit and uses it. Then it kills the daemon and its agents in the middle of their
work, as a power cut would. It writes three files:

    surface.json   the routes, events, metrics, commands, config keys and Python names
    state.tar.gz   the state directory
    shown.json     what the release showed of that directory, and what was in Slack
"""

import getpass
import io
import json
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

from tests.releases import observation, recorded
from tests.releases.installation import PROJECT, Installation, build
from tests.support import fake_slack, model_server
from tests.support.site import Session, Site, eventually

UPLOAD = "Résumé of the outage\n"
ANYWHERE = "/"  # the directory of the sessions that must go on working on another machine


def write_history(site):
    """Finished turns of both real CLIs. Returns the events that claude's caused."""
    seen = observation.converse(site.session("claude", id="claude"))
    session = site.session("codex", id="codex")
    message = session.send("run touch made.txt")
    session.decide(session.approval(), "allow_session")
    session.answer(message)
    session.ask("big 40")  # too long for a line, so it has a blob
    site.http.patch(session.path, json={"title": "With codex"}).raise_for_status()
    return seen


def leave_work_open(site):
    session = site.session(id="busy", cwd=ANYWHERE)
    upload = site.http.post(f"{session.path}/uploads?name=notes.txt", content=UPLOAD).json()
    session.ask("Read this", id="answered", attachments=[upload])
    session.send("gate never", id="open")
    session.until_text("before")
    for name in ("queued-1", "cancelled", "queued-2"):
        session.send(f"Do {name}", id=name)
    site.http.delete(f"{session.path}/messages/cancelled").raise_for_status()
    return upload


def leave_an_answer_unposted(site, slack):
    eventually(lambda: slack.links)
    thread = slack.mention("first")
    slack.answers(thread, 1)
    refused = threading.Event()

    def lose_the_post(method, arguments):
        if is_lost := method == "chat.postMessage" and "second" in json.dumps(arguments):
            refused.set()
        return is_lost

    slack.before = lose_the_post
    slack.say("second", thread)
    eventually(refused.is_set)
    return thread


def anonymous(data, site):
    """The stand-in has the path's length, because cursors are offsets into these files."""
    root = bytes(site.root)
    data = data.replace(root, b"/srv/longwatch".ljust(len(root), b"_")[: len(root)])
    data = re.sub(rb'"boot": "[^"]*"', b'"boot": "an earlier one"', data)
    for private in (socket.gethostname(), getpass.getuser(), PROJECT, Path.home(), sys.prefix):
        assert not re.search(rb"\b%b\b" % re.escape(str(private).encode()), data), private
    return data


def pack(site, target):
    """A tar file keeps what git cannot: FIFOs, modes and empty directories."""
    with tarfile.open(target, "w:gz") as archive:
        for path in sorted(site.state.rglob("*")):
            if path.is_socket():
                continue
            entry = archive.gettarinfo(path, path.relative_to(site.state).as_posix())
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            data = anonymous(path.read_bytes(), site) if entry.isfile() else b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def as_json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def record(installation, site, slack, target):
    introspect = [installation.python, "-m", "tests.releases.introspection"]
    surface = json.loads(subprocess.check_output(introspect, cwd=PROJECT))
    site.start(installation.command)
    surface["routes"] = observation.routes(site.get("/openapi.json"))
    surface["metrics"] = observation.metrics(site)
    surface["events"] = observation.events(write_history(site))
    site.get("/search", q="made")
    site.shut_down()

    site.env["SLACK_BOT_TOKEN"] = fake_slack.BOT_TOKEN
    site.env["SLACK_APP_TOKEN"] = fake_slack.APP_TOKEN
    users = [fake_slack.MEMBER]
    site.configure(slack={"allow_users": users, "cwd": ANYWHERE, "api_url": f"{slack.url}/api/"})
    site.start(installation.command)
    upload, thread = leave_work_open(site), leave_an_answer_unposted(site, slack)
    sessions = [Session(site, entry["id"]) for entry in site.get("/sessions")["sessions"]]
    shown = {
        "sessions": {session.id: session.get() for session in sessions},
        "turns": {session.id: session.turns() for session in sessions},
        "events": observation.stored_events(Session(site, "claude")),
        "upload": upload | {"content": UPLOAD},
        "slack": {"thread": thread, "messages": slack.messages},
    }
    site.kill()
    site.end_processes()

    target.mkdir(parents=True, exist_ok=True)
    pack(site, target / "state.tar.gz")
    (target / "surface.json").write_bytes(as_json(surface))
    (target / "shown.json").write_bytes(anonymous(as_json(shown), site))


def main(commit):
    with (
        tempfile.TemporaryDirectory() as scratch,
        model_server.Server(("127.0.0.1", 0), model_server.Handler) as model,
    ):
        model.handle_error = lambda *_: None  # its clients are cut off on purpose
        threading.Thread(target=model.serve_forever, daemon=True).start()
        installation = Installation(build(commit, Path(scratch)), Path(scratch, "venv"))
        site, slack = Site(f"http://127.0.0.1:{model.server_port}"), fake_slack.FakeSlack()
        try:
            record(installation, site, slack, recorded(commit))
        finally:
            site.close()
            slack.close()
            model.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
