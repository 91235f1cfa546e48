"""A real fleet on loopback: `longwatch fleet serve`, and daemons that have joined it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import psutil

from longwatch.supervisor.fleet.admin.directory import FleetDirectory
from longwatch.supervisor.fleet.membership import invitation
from tests.support.needs import need
from tests.support.places import PROJECT
from tests.support.ports import free_address
from tests.support.site import Session, Site, eventually

TOOLS = PROJECT / ".tools/nats/usr/sbin"
SERVER = shutil.which("nats-server", path=TOOLS) or shutil.which("nats-server")
PROJECT = {"app": {"cwd": "work"}}


class Rig:
    """`owner` is the machine with the fleet's directory. It runs no daemon."""

    def __init__(self, model_url):
        need(SERVER, "nats-server")
        self.model_url, self.owner = model_url, Site(model_url)
        (self.owner.bin / "nats-server").symlink_to(SERVER)
        self.directory = FleetDirectory(self.owner.root / "fleet")
        self.hosts, self.memberships, self.server = {}, {}, None
        self.log = self.owner.root / "server.log"

    def start_server(self):
        if not self.directory.roll_file.exists():
            self.directory.create([free_address()], [])
        with self.log.open("wb") as log:
            where = {"stdout": log, "stderr": subprocess.STDOUT, "start_new_session": True}
            self.server = self.owner.spawn("fleet", "serve", self.directory.path, **where)
        return self._await_members()

    def _await_members(self):
        def is_ready():
            assert self.server.poll() is None, self.log.read_text()
            said = [line for line in self.log.read_text().splitlines() if "serving" in line]
            return said and said[-1].startswith(f"serving {len(self.directory.read().members)} ")

        eventually(is_ready, "the server")
        return self

    def signal_server(self, number):
        os.killpg(self.server.pid, number)

    def kill_server(self):
        [nats] = psutil.Process(self.server.pid).children()
        self.signal_server(signal.SIGKILL)
        self.server.wait()
        eventually(lambda: not nats.is_running() or nats.status() == psutil.STATUS_ZOMBIE)

    def lose_data(self):
        self.kill_server()
        shutil.rmtree(self.directory.data(1))
        return self.start_server()

    def invite(self, name, control=False, projects=("app", "lib")):
        named = () if control else projects
        self.memberships[name] = self.directory.invite(name, is_control=control, projects=named)
        self._await_members()
        return invitation(self.memberships[name])

    def site(self, name, **settings):
        self.hosts[name] = Site(self.model_url).configure(**settings)
        return self.hosts[name]

    def host(self, name, control=False, **settings):
        """A started daemon that is connected."""
        return self.join(self.site(name, **settings).start(), name, control)

    def join(self, site, name, control=False):
        assert site.http.put("/fleet", json={"invitation": self.invite(name, control)}).is_success
        return connected(site)

    def close(self):
        with contextlib.ExitStack() as stack:
            for site in (*self.hosts.values(), self.owner):
                stack.callback(site.close)


def connected(site):
    eventually(lambda: site.get("/host")["is_connected"], "the link")
    return site


def remote_session(control, host, **body):
    return Session(control, control.post(f"/hosts/{host}/sessions", **body)["id"])


def bridge_of(site):
    children = psutil.Process(site.daemon.pid).children()
    with contextlib.suppress(psutil.NoSuchProcess):  # The last one may just have been killed.
        return next((child for child in children if "fleet.bridge" in str(child.cmdline())), None)


def post(control, host, session, text, message_id=None, **fields):
    """It returns the answer to a letter."""
    message = {"id": message_id or text, "text": text}
    body = {"host": host, "session": {"id": session, **fields}, "message": message}
    return control.http.post("/outbox", json=body)


def task(control, name, text=None, **fields):
    response = post(control, "any", name, text or name, name, **{"project": "app"} | fields)
    assert response.is_success, response.text
    return response.json()


def arrival(control, letter):
    return control.get(f"/outbox/{letter['id']}", wait=30)


def prompts(site):
    """All that its agents began, with the session of each."""
    log = site.root / "quick.log"
    return (
        [tuple(json.loads(line)) for line in log.read_text().splitlines()] if log.exists() else []
    )
