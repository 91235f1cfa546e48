import os
import random
import signal
import time

import httpx2
import psutil
import pytest

from tests.supervisor.fleet.rig import bridge_of, connected, remote_session
from tests.support.site import counted, eventually


@pytest.mark.slow
def test_the_whole_api_reaches_another_host_but_for_what_is_local(rig):
    desk, box = rig.host("desk", control=True), rig.host("box")
    session = remote_session(desk, "box", id="s", cwd=str(box.work))
    assert session.id == "box:s" == desk.get("/hosts/box/sessions")["sessions"][0]["id"]
    assert session.ask("count 50")["text"] == counted(50)
    message = session.send('use Bash {"command": "make"}')
    session.decide(session.approval())
    assert session.answer(message)["text"] == '"allow"'

    data = random.Random(1).randbytes(3_000_000)
    stored = desk.http.post(f"{session.path}/uploads?name=big", content=data).json()["stored_name"]
    assert desk.http.get(f"{session.path}/uploads/{stored}").content == data

    assert session.try_post("handoff", pid=os.getpid()).status_code == 403
    assert desk.http.post("/hosts/box/web").status_code == 403
    assert desk.http.put("/hosts/box/fleet", json={"invitation": ""}).status_code == 403
    assert "it has box, desk" in desk.http.get("/sessions/bx:s").text
    assert "is a worker" in box.http.get("/hosts/desk/sessions").text
    assert box.get("/sessions/box:s")["id"] == "s"


@pytest.mark.slow
def test_each_break_in_the_way_is_named_quickly_and_mends(rig):
    desk, box = rig.host("desk", control=True), rig.host("box")
    rig.invite("later")
    session = remote_session(desk, "box")

    def listed():
        return {host["name"]: host["error"] for host in desk.get("/hosts")["hosts"]}

    assert listed() == {"box": None, "desk": None, "later": "it has not joined yet"}
    with pytest.raises(httpx2.TransportError), session.events() as events:
        bridge_of(box).kill()
        list(events)
    eventually(lambda: not listed()["box"])
    box.daemon.send_signal(signal.SIGSTOP)
    assert "did not answer" in listed()["box"]
    box.kill()
    eventually(lambda: listed()["box"] == "host box is not connected")
    box.start()

    rig.kill_server()
    eventually(lambda: "nothing listens" in desk.http.get(session.path).text)
    began = time.monotonic()
    assert desk.http.get(session.path).json()["code"] == "fleet_unreachable"
    assert time.monotonic() - began < 2 and desk.session().ask("count 2")["text"] == "1 2"
    rig.start_server()
    connected(desk), connected(box)
    assert session.ask("count 3")["text"] == "1 2 3"


def test_with_no_fleet_nothing_of_it_is_loaded(site):
    site.start().session().ask("hello")
    daemon = psutil.Process(site.daemon.pid)
    assert not [found.path for found in daemon.memory_maps() if "nacl" in found.path]
    assert not [child for child in daemon.children() if "bridge" in str(child.cmdline())]
    assert "is in no fleet" in site.http.get("/sessions/box:s").text
