"""Two machines with one membership."""

import shutil
import signal

import pytest

from longwatch.supervisor.fleet.membership import invitation
from tests.supervisor.fleet.rig import PROJECT, arrival, bridge_of, connected, post, prompts
from tests.support.site import eventually


def is_refused(site):
    return "this machine is refused" in str(site.get("/status")["health"])


def copy_fleet_files(source, target):
    shutil.copytree(source / "fleet", target / "fleet", dirs_exist_ok=True)
    shutil.copy(source / "fleet.json", target)


def only_runs_on(desk, holder, other, text):
    desk.cli("ask", "--host", "box", "-p", "app", f"straight {text}")
    assert (
        arrival(desk, post(desk, "box", text, text, project="app").json())["status"] == "accepted"
    )
    desk.cli("wait", f"box:{text}")
    return [said for _, said in prompts(holder)][-2:] == [f"straight {text}", text] and not any(
        text in said for _, said in prompts(other)
    )


@pytest.mark.slow
def test_a_clone_is_refused_and_never_takes_the_name_from_a_holder_that_restarts(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    twin = rig.site("twin", projects=PROJECT)
    copy_fleet_files(box.state, twin.state)
    twin.start()
    eventually(lambda: is_refused(twin))
    said = desk.cli("hosts")
    assert f":{twin.state}, has the same membership and is refused" in said.stderr
    assert f":{box.state} has the same membership" in twin.cli("doctor", ok=False).stdout
    assert only_runs_on(desk, box, twin, "one")

    box.kill(), rig.lose_data(), twin.crash_and_start()
    eventually(lambda: is_refused(twin))
    assert connected(desk).get("/hosts")["hosts"][0]["rival"]
    assert only_runs_on(desk, connected(box.start()), twin, "two")

    twin.cli("fleet", "leave")
    assert "refused" not in desk.cli("hosts").stderr and only_runs_on(desk, box, twin, "three")


@pytest.mark.slow
def test_an_invitation_works_for_one_machine_at_a_time(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    twin, invited = rig.site("twin", projects=PROJECT), invitation(rig.memberships["box"]).encode()
    box.shut_down()
    assert "is refused" in twin.start().cli("fleet", "join", "-", input=invited, ok=False).stderr
    connected(box.start()).cli("fleet", "leave")
    twin.cli("fleet", "join", "-", input=invited)
    assert "is refused" in box.cli("fleet", "join", "-", input=invited, ok=False).stderr
    assert only_runs_on(desk, twin, box, "one")

    rig.directory.revoke("box")
    eventually(lambda: not twin.get("/host")["is_connected"])
    assert only_runs_on(desk, rig.join(box, "box"), twin, "two")


@pytest.mark.torture
def test_the_holder_keeps_its_name_through_a_restored_backup_and_a_power_cut(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    stale = rig.site("stale", projects=PROJECT)
    copy_fleet_files(box.state, stale.state)
    box.crash_and_start(), connected(box).shut_down()
    copy_fleet_files(stale.state, box.state)
    stale.start()  # The same old files are refused elsewhere, even while the holder is off.
    eventually(lambda: is_refused(stale))
    assert only_runs_on(desk, connected(box.start()), stale, "one")

    (silent := bridge_of(box)).send_signal(signal.SIGSTOP)  # The server is not told of its end.
    try:
        box.crash_and_start()
        assert only_runs_on(desk, connected(box), stale, "two")
    finally:
        silent.kill()
