import asyncio
import contextlib
import shutil
import subprocess

import pytest

from longwatch.supervisor.errors import FleetDownError
from longwatch.supervisor.fleet import nats_connection
from longwatch.supervisor.fleet.admin.directory import FleetDirectory
from tests.supervisor.fleet.rig import Rig
from tests.support.ports import free_port
from tests.support.site import eventually


def address_with_a_free_neighbour():
    while True:
        if (port := free_port()) + 1 == free_port():
            return f"127.0.0.1:{port}"


def is_let_in(membership, server):
    async def knock():
        await (await nats_connection.connect(membership, server)).close()

    try:
        asyncio.run(knock())
    except FleetDownError as error:
        return False if "revoked" in str(error) else None
    return True


@pytest.mark.slow
@pytest.mark.timeout(180)
def test_a_change_of_the_members_on_one_server_reaches_the_others(model):
    with contextlib.closing(Rig(f"http://127.0.0.1:{model.server_port}")) as rig:
        rig.directory.create(addresses := [address_with_a_free_neighbour() for _ in range(3)], [])
        copies = [shutil.copytree(rig.directory.path, rig.owner.root / name) for name in "abc"]

        def serve(number):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            words = ("fleet", "serve", copies[number - 1], "--server", str(number))
            return rig.owner.spawn(*words, **quiet)

        servers = [*map(serve, (1, 2, 3))]
        box = FleetDirectory(copies[0]).invite("box", is_control=False)
        eventually(lambda: all(is_let_in(box, address) for address in addresses))
        servers[2].terminate(), servers[2].communicate()
        FleetDirectory(copies[1]).revoke("box")
        serve(3)
        eventually(lambda: all(is_let_in(box, address) is False for address in addresses))
