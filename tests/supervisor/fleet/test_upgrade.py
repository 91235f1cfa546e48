"""A living fleet of the last release is upgraded, one machine after another."""

import contextlib
import subprocess

import pytest

from tests.releases.installation import Installation, build, is_in_history
from tests.supervisor.fleet.rig import (
    PROJECT,
    Rig,
    arrival,
    connected,
    post,
    prompts,
    task,
)
from tests.support.needs import need
from tests.support.ports import free_address
from tests.support.site import eventually

RELEASE = "63275e3"


@pytest.mark.torture
@pytest.mark.timeout(300)
def test_each_step_names_the_next_and_all_that_waited_arrives(model, tmp_path):
    need(is_in_history(RELEASE), "the project's history")
    old = Installation(build(RELEASE, tmp_path), tmp_path / "venv").command
    with contextlib.closing(Rig(f"http://127.0.0.1:{model.server_port}")) as rig:

        def of_release(*words):
            done = rig.owner.spawn("fleet", words[0], rig.directory.path, *words[1:], command=old)
            return done.communicate()[0].decode()

        of_release("init", "--listen", free_address())
        invited = {"desk": of_release("invite", "desk", "--control")}
        invited |= {name: of_release("invite", name) for name in ("box", "early")}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = rig.owner.spawn("fleet", "serve", rig.directory.path, command=old, **quiet)
        desk, early = rig.site("desk"), rig.site("early")
        box = rig.site("box", projects=PROJECT, pool={"max_queue": 1})
        for name, site in rig.hosts.items():
            site.for_a_release().start(old).http.put("/fleet", json={"invitation": invited[name]})
            connected(site)
        box.session(id="s").send("gate go")
        letters = [post(desk, "box", "s", text).json() for text in ("taken", "kept")]
        eventually(lambda: "queue is full" in str(box.get("/status")["connectors"]))
        letters.append(task(desk, "t"))

        early.crash_and_start()
        eventually(lambda: "of this version" in str(early.get("/status")["health"]))
        server.terminate(), server.communicate(), rig.start_server()
        assert "box takes tasks of app from now on" in rig.log.read_text()
        connected(early), desk.crash_and_start(), connected(desk)
        eventually(lambda: "upgrade longwatch on box" in desk.cli("hosts").stderr)
        assert "upgrade longwatch on box" in post(desk, "box", "s", "hi").text
        box.crash_and_start(), (box.work / "go").touch()
        assert [arrival(desk, letter)["status"] for letter in letters] == ["accepted"] * 3
        desk.cli("wait", "box:s", "any:t")
        assert [text for name, text in prompts(box) if name == "s"] == ["gate go", "taken", "kept"]
        assert prompts(box).count(("t", "t")) == 1
