"""Records a release: `python -m tests.releases.record COMMIT`.

It installs that commit and uses it. Then it kills the daemon and its agents in the middle of their
work, as a power cut would. It needs Linux, and writes these files:

    surface.json   the routes, events, metrics, commands, config keys and Python names
    manual.json    the names that its user docs show
    state.tar.gz   the state directory
    shown.json     what the release showed of that directory, and what was in Slack
    work.tar.gz    a second state directory with its repository, which work.py describes
    work.json      what the release showed of that one
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.releases import manual, observation, recorded, work
from tests.releases.archives import anonymous, pack
from tests.releases.installation import PROJECT, Installation, build
from tests.supervisor.fleet.rig import Rig
from tests.support import fake_slack, model_server
from tests.support.receiver import Receiver
from tests.support.site import Session, Site, eventually

PLACE = "/srv"  # The recording has an empty one of its own, so its paths are those of no machine.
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
    pack(target / "state.tar.gz", {".": site.state})
    (target / "surface.json").write_bytes(as_json(surface))
    (target / "shown.json").write_bytes(anonymous(as_json(shown)))


def record_work(installation, model_url, target):
    rig = Rig(model_url)
    try:
        with Receiver() as receiver:
            shown = work.record(
                installation.command, rig.start_server(), receiver, target / "work.tar.gz"
            )
    finally:
        rig.close()
    (target / "work.json").write_bytes(anonymous(as_json(shown)))


def main(commit):
    """The checkout must be at that commit, apart from its tests, since it serves the fleet."""
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", PLACE], check=True)
    tempfile.tempdir, target = PLACE, recorded(commit)
    with (
        tempfile.TemporaryDirectory() as scratch,
        model_server.Server(("127.0.0.1", 0), model_server.Handler) as model,
    ):
        model.handle_error = lambda *_: None  # its clients are cut off on purpose
        threading.Thread(target=model.serve_forever, daemon=True).start()
        installation = Installation(build(commit, Path(scratch)), Path(scratch, "venv"))
        url = f"http://127.0.0.1:{model.server_port}"
        site, slack = Site(url).for_a_release(), fake_slack.FakeSlack()
        try:
            record(installation, site, slack, target)
            record_work(installation, url, target)
        finally:
            site.close()
            slack.close()
            model.shutdown()
    (target / "manual.json").write_bytes(as_json(manual.read(commit)))


if __name__ == "__main__":
    code = "import sys; from tests.releases.record import main; main(*sys.argv[1:])"
    alone = ["unshare", "--map-root-user", "--mount"]
    os.execvp("unshare", [*alone, sys.executable, "-c", code, *sys.argv[1:]])
