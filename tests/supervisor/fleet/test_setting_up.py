"""The commands of docs/fleet.md, as a person types them."""

import json
import stat

import pytest

from tests.supervisor.fleet.rig import PROJECT, Rig
from tests.supervisor.workspaces.landing_kit import script
from tests.support.ports import free_address
from tests.support.site import eventually

pytestmark = pytest.mark.slow


def test_a_fleet_is_made_joined_and_left(model):
    rig = Rig(f"http://127.0.0.1:{model.server_port}")
    try:
        owner, where = rig.owner, rig.directory.path
        owner.cli("fleet", "init", where, "--listen", free_address())
        config = json.loads((where / "server-1.conf").read_text())
        assert config["jetstream"]["sync_interval"] == "always" and config["tls"]
        assert not [
            f for f in (where, *where.glob("*.json")) if stat.S_IMODE(f.stat().st_mode) & 63
        ]
        invited = owner.cli("fleet", "invite", where, "desk", "--control").stdout
        rig.start_server()
        desk, box = rig.site("desk"), rig.site("box", projects=PROJECT)
        assert "is in no fleet" in desk.cli("hosts", ok=False).stderr
        quoted = "".join(f"  {line}\r\n" for line in invited.splitlines())
        assert "a control host" in desk.cli("fleet", "join", "-", input=quoted.encode()).stderr
        invited = owner.cli("fleet", "invite", where, "box").stdout.encode()
        assert "cut short" in box.cli("fleet", "join", "-", input=invited[:-40], ok=False).stderr
        assert "already desk" in desk.cli("fleet", "join", "-", input=invited, ok=False).stderr
        assert "takes no tasks of app" in box.cli("fleet", "join", "-", input=invited).stderr
        sending = ("ask", "--host", "any", "-p", "app", "count 1")
        assert "projects DIR box --add app" in desk.cli(*sending, ok=False).stderr
        assert "of app" in owner.cli("fleet", "projects", where, "box", "--add", "app").stdout
        eventually(lambda: not desk.cli("hosts").stderr)
        assert desk.cli(*sending).stdout == "1\n"

        row = desk.cli("hosts").stdout.splitlines()[1].split()
        assert row[:3] == ["box", "up", "worker"] and row[-1] == "app"
        assert "box (worker), connected to" in box.cli("status").stdout
        assert "is a worker" in box.cli("ls", "--all-hosts", ok=False).stderr

        owner.cli("fleet", "revoke", where, "box")
        eventually(lambda: "may be revoked" in box.cli("status").stdout)
        assert "may be revoked" in box.cli("doctor", ok=False).stdout
        eventually(lambda: [h["name"] for h in desk.get("/hosts")["hosts"]] == ["desk"])
        box.cli("fleet", "leave")
        assert "fleet:" not in box.cli("status").stdout and not (box.state / "fleet.json").exists()
        assert "already running" in owner.cli("fleet", "serve", where, ok=False).stderr
        rig.server.terminate()
        assert rig.server.wait(30) == 0 and not owner.processes()
    finally:
        rig.close()


def test_what_cannot_work_is_refused_by_name(site):
    def refusal(*arguments):
        return site.cli("fleet", *arguments, ok=False).stderr

    assert "holds no fleet" in refusal("invite", "f", "box")
    assert "add --address" in refusal("init", "f", "--listen", "0.0.0.0:4222")
    assert "not an address" in refusal("init", "f", "--listen", "4222")
    site.cli("fleet", "init", "f", "--listen", "0.0.0.0:4222", "--address", "nats.invalid:4222")
    assert "keys would be lost" in refusal("init", "f", "--listen", "127.0.0.1:4222")
    assert "not a valid name" in refusal("invite", "f", "any")
    site.cli("fleet", "invite", "f", "box")
    assert "a member already" in refusal("invite", "f", "box")
    assert "not on PATH" in refusal("serve", "f")
    script(site.bin / "nats-server", "echo 'nats-server: v2.10.27'")
    assert "nats-server 2.10.27, which can give one task to two hosts" in refusal("serve", "f")
