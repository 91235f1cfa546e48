"""A real nats-server on loopback, and daemons that have joined it."""

import asyncio
import contextlib
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from longwatch.supervisor.errors import FleetDownError
from longwatch.supervisor.fleet.admin.directory import FleetDirectory
from longwatch.supervisor.fleet.admin.provisioning import provision
from longwatch.supervisor.fleet.membership import invitation
from tests.support.needs import need
from tests.support.site import Site, eventually

TOOLS = Path(__file__).parents[2] / ".tools/nats/usr/sbin"
SERVER = shutil.which("nats-server", path=TOOLS) or shutil.which("nats-server")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return f"127.0.0.1:{listening.getsockname()[1]}"


class Rig:
    def __init__(self, model_url):
        need(SERVER, "nats-server")
        self.root, self.model_url = Path(tempfile.mkdtemp(prefix="lwfleet")), model_url
        self.directory = FleetDirectory(self.root / "fleet")
        self.directory.create(free_address())
        self.hosts, self.memberships, self.server = {}, {}, None

    def start_server(self):
        with (self.root / "server.log").open("ab") as log:
            command = [SERVER, "-c", self.directory.config]
            self.server = subprocess.Popen(command, env={}, stdout=log, stderr=log)
        eventually(self._provision, "the server")
        return self

    def _provision(self):
        assert self.server.poll() is None, (self.root / "server.log").read_text()
        with contextlib.suppress(FleetDownError):
            asyncio.run(provision(self.directory))
            return True

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def invite(self, name, control=False):
        self.memberships[name] = self.directory.invite(name, is_control=control)
        self.server.send_signal(signal.SIGHUP)
        eventually(self._provision, "the server")
        return invitation(self.memberships[name])

    def host(self, name, control=False, **settings):
        """A started daemon that is connected."""
        site = self.hosts[name] = Site(self.model_url).configure(**settings).start()
        assert site.http.put("/fleet", json={"invitation": self.invite(name, control)}).is_success
        return connected(site)

    def close(self):
        if self.server:
            self.kill_server()
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.root)
            for site in self.hosts.values():
                stack.callback(site.close)


def connected(site):
    eventually(lambda: "connected to" in site.get("/status")["connectors"]["fleet"][0], "the link")
    return site
