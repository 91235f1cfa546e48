"""A real daemon whose schedules read their clock from a file, and that dies at a chosen step."""

import json
import sys
from datetime import datetime

from tests.support.site import Session, eventually

DAEMON = """
import os, signal, sys
from datetime import datetime
from pathlib import Path
from longwatch.store.ledger import Ledger
from longwatch.supervisor.automation.schedules import files, scheduler
from longwatch.supervisor.cli import main
from longwatch.supervisor.sessions import refusals

root = Path(sys.argv.pop(1))
scheduler.LONGEST_SLEEP_SECONDS = 0.02
scheduler.Scheduler.__init__.__defaults__ = (
    lambda: datetime.fromisoformat((root / "clock").read_text()),
)

def step():
    if (fuse := root / "fuse").exists():
        os.truncate(fuse, left := fuse.stat().st_size - 1)
        if not left:
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

def stepping(original):
    def call(*arguments, **options):
        step()
        result = original(*arguments, **options)
        step()
        return result
    return call

files.Files.write = stepping(files.Files.write)
Ledger.accept = stepping(Ledger.accept)
Ledger._record = stepping(Ledger._record)
refusals._write = stepping(refusals._write)
main()
"""
OPEN = ("starting", "running", "waiting")


def set_clock(site, time):
    moment = datetime.fromisoformat(time)
    (site.root / "clock.new").write_text(moment.isoformat() + ("" if moment.tzinfo else "+00:00"))
    (site.root / "clock.new").replace(site.root / "clock")


def start_at(site, time):
    set_clock(site, time)
    return site.start(command=(sys.executable, "-c", DAEMON, str(site.root)))


def try_put(site, name, **body):
    where = {} if {"session", "project"} & body.keys() else {"cwd": str(site.work)}
    return site.http.put(f"/schedules/{name}", json={"text": "hello", "tz": "UTC"} | where | body)


class Schedule:
    def __init__(self, site, name="job", **body):
        self.site, self.name, self.path = site, name, f"/schedules/{name}"
        self.put(**body)

    def put(self, **body):
        response = try_put(self.site, self.name, **body)
        assert response.is_success, response.text
        return response.json()

    def get(self):
        return self.site.get(self.path)

    def post(self, route, **body):
        return self.site.post(f"{self.path}/{route}", **body)

    def until(self, check):
        return eventually(lambda: (found := self.get()) and check(found) and found)

    def ended(self, count):
        """Wait until it has had this many runs, and the last has ended. It returns that one."""
        found = self.until(
            lambda s: s["totals"]["runs"] >= count and s["last"]["status"] not in OPEN
        )
        assert found["totals"]["runs"] == count, found
        return found["last"]

    def history(self):
        return [(run["due"][5:16], run["status"], run["count"]) for run in self.get()["runs"]]

    def session(self):
        found = self.until(lambda s: s["last"] and s["last"]["status"] != "starting")
        return Session(self.site, found["last"]["session"])


def prompts(site):
    """What the quick agent has begun in all sessions, as pairs of a session and a prompt."""
    path = site.root / "quick.log"
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


def light_fuse(site, steps):
    """Its length is the count. It appears whole, since the daemon may be in a step just now."""
    (site.root / "unlit").write_bytes(b"-" * steps)
    (site.root / "unlit").rename(site.root / "fuse")
