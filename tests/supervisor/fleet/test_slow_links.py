"""A large attachment arrives once over a slow link, and holds up nothing else."""

import contextlib
import random
import time

import pytest
from msgspec.structs import replace

from longwatch.supervisor.fleet.membership import invitation
from longwatch.supervisor.fleet.pace import FIRST_BYTES, LARGEST_BYTES, Pace
from tests.supervisor.fleet.rig import PROJECT, arrival, connected, post, prompts, remote_session
from tests.supervisor.fleet.slow_link import SlowLink
from tests.support.site import eventually

FULL_SIZE = [pytest.mark.torture, pytest.mark.timeout(900)]
SIZES = [
    pytest.param(1_500_000, 2_000_000, marks=[pytest.mark.slow, pytest.mark.timeout(180)]),
    pytest.param(4_000_000, 2_000_000, marks=FULL_SIZE),
    pytest.param(4_000_000, 256_000, marks=FULL_SIZE),
]


@contextlib.contextmanager
def behind_slow_link(rig, name, rate, **settings):
    rig.invite(name, control=name == "desk")
    membership, site = rig.memberships[name], rig.site(name, **settings).start()
    with contextlib.closing(SlowLink(membership.servers[0], rate)) as link:
        invited = invitation(replace(membership, servers=(link.address,)))
        assert site.http.put("/fleet", json={"invitation": invited}).is_success
        yield connected(site), link


def attach(desk, size):
    (desk.work / "big.bin").write_bytes(data := random.Random(1).randbytes(size))
    return data


def uploads(box):
    return [path.read_bytes() for path in box.state.glob("sessions/big/uploads/*.bin")]


def is_quick(desk, box, text):
    """Another session of the same host is answered while the attachment is on its way."""
    assert desk.cli("ask", "-s", "box:small", text).stdout
    return all(host["is_up"] for host in desk.get("/hosts")["hosts"]) and not any(
        session == "big" for session, _ in prompts(box)
    )


@pytest.mark.parametrize("size, rate", SIZES)
def test_straight_to_a_host_that_is_up(rig, size, rate):
    box = rig.host("box", projects=PROJECT)
    with behind_slow_link(rig, "desk", rate) as (desk, link):
        for name in ("big", "small"):
            remote_session(desk, "box", id=name, project="app")
        data, began = attach(desk, size), time.monotonic()
        asking = desk.spawn("ask", "-s", "box:big", "-a", "big.bin", "see")
        eventually(lambda: link.carried["up"] > 100_000)
        assert is_quick(desk, box, "count 1")
        said = asking.communicate()
        assert asking.returncode == 0, said
        print(f"\n{size} bytes at {rate}: {time.monotonic() - began:.0f} s, {link.carried}")
        assert uploads(box) == [data] and len(prompts(box)) == 2
        assert link.connections == 1 and link.carried["up"] < 1.1 * size + 100_000


@pytest.mark.parametrize("size, rate", SIZES)
def test_as_kept_mail_that_goes_on_where_it_was_cut(rig, size, rate):
    with (
        behind_slow_link(rig, "desk", rate) as (desk, up),
        behind_slow_link(rig, "box", rate, projects=PROJECT) as (box, down),
    ):
        for name in ("big", "small"):
            remote_session(desk, "box", id=name, project="app")
        box.shut_down()
        eventually(lambda: not desk.get("/hosts")["hosts"][0]["is_up"])
        data, began = attach(desk, size), time.monotonic()
        sending = desk.spawn("ask", "-s", "box:big", "--detach", "-a", "big.bin", "first")
        eventually(lambda: up.carried["up"] > 100_000)
        small = post(desk, "box", "small", "meanwhile").json()
        assert "is kept until box takes it" in small["detail"] and up.carried["up"] < size
        while up.carried["up"] < size / 2:
            time.sleep(0.05)
        up.cut()
        assert sending.wait() == 0, sending.communicate()
        eventually(lambda: up.connections == 2), connected(desk)
        last = post(desk, "box", "big", "second").json()
        while "still sending" in str(desk.get("/outbox")):
            time.sleep(0.2)

        connected(box.start())
        assert arrival(desk, small)["status"] == "accepted" and is_quick(desk, box, "count 1")
        while down.carried["down"] < size / 2:
            time.sleep(0.05)
        down.cut()
        while arrival(desk, last)["status"] != "accepted":
            pass
        desk.cli("wait", "box:big")
        print(
            f"\n{size} bytes at {rate}: {time.monotonic() - began:.0f} s", up.carried, down.carried
        )
        ran = [text.split("\n")[0] for session, text in prompts(box) if session == "big"]
        assert ran == ["first", "second"] and uploads(box) == [data]
        assert (up.connections, down.connections) == (2, 3)
        for once in (up.carried["up"], down.carried["down"]):
            assert once < 1.1 * size + 300_000
        assert up.carried["down"] + down.carried["up"] < size / 4


@pytest.mark.parametrize("distance", [0.001, 0.7])
def test_pieces_grow_with_a_links_speed_and_not_with_its_distance(distance):
    def settled(bytes_per_second):
        pace = Pace()
        for _ in range(20):
            pace.note(pace.size, distance + pace.size / bytes_per_second)
        return pace.size

    assert settled(10**7) == LARGEST_BYTES and FIRST_BYTES <= settled(32_000) <= 16 * 1024
