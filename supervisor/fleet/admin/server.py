"""Runs nats-server on a fleet's directory, with its clerk, in step with the members."""

import asyncio
import contextlib
import logging
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable

import filelock
import nats.errors

from longwatch.store import disk

from ...errors import BadRequestError, ConflictError, FleetDownError, LongwatchError
from ...wording.text import plural
from .. import nats_connection, streams, subjects
from . import member_list
from .clerk import Clerk
from .directory import FleetDirectory, Roll
from .requester import Requester
from .stream_setup import migrate, provision

PROGRAM = "nats-server"
LOOK_SECONDS = 0.1
EXCHANGE_SECONDS = 0.5
RETRY_SECONDS = 0.3
MENTION_AFTER_SECONDS = 10.0
STOP_SECONDS = 20.0


def serve(directory: FleetDirectory, number: int | None, tell: Callable[[str], None]) -> None:
    """It returns after SIGTERM or Ctrl-C, and raises if the server ends by itself."""
    count = len(directory.read().servers)
    if number is None:
        number = 1 if count == 1 else 0
    if not 1 <= number <= count:
        raise BadRequestError(
            f"this fleet has {plural(count, 'server')}; say which this is, as in --server 1"
        )
    program = _find_program()
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns whenever nats-py hangs up.
    disk.make_directory(directory.data(number))
    try:
        with filelock.FileLock(directory.data(number) / "serve.lock", blocking=False):
            asyncio.run(_serve(program, directory, number, tell))
    except filelock.Timeout:
        raise ConflictError(f"a server is already running on {directory.path}") from None


def _find_program() -> str:
    if not (program := shutil.which(PROGRAM)):
        raise LongwatchError(f"{PROGRAM} is not on PATH; get it from https://nats.io/download")
    said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
    if not (found := re.search(r"v?((\d+)\.(\d+)\.\d+)", said)):
        raise LongwatchError(f"{program} does not say which version it is")
    if (int(found[2]), int(found[3])) < subjects.OLDEST_SERVER:
        raise LongwatchError(f"{program} is {nats_connection.too_old(found[1])}")
    return program


async def _serve(
    program: str, directory: FleetDirectory, number: int, tell: Callable[[str], None]
) -> None:
    stopping = asyncio.Event()
    for wish in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(wish, stopping.set)
    seen, roll = disk.signature(directory.roll_file), directory.read()
    server = await asyncio.create_subprocess_exec(
        program, "-c", directory.write_config(roll, number), stdin=subprocess.DEVNULL
    )

    def take_up_changes() -> bool:
        nonlocal seen, roll
        if seen == (seen := disk.signature(directory.roll_file)):
            return False
        try:
            directory.write_config(roll := directory.read(), number)
        except (LongwatchError, OSError) as error:
            tell(f"the members stay as they were: {error}")
        server.send_signal(signal.SIGHUP)
        return True

    async def set_up(requester: Requester) -> None:
        if len(roll.servers) > 1:
            with contextlib.suppress(streams.StreamError):  # At first there is no stream.
                await member_list.exchange(requester, directory, roll)
            take_up_changes()
        await provision(requester, roll)
        await migrate(requester, directory, roll, tell)
        if take_up_changes():
            await set_up(requester)

    async def follow_peers(requester: Requester) -> None:
        while len(roll.servers) > 1:
            try:
                await member_list.exchange(requester, directory, roll)
            except FleetDownError:
                pass  # The servers are choosing a leader, or most are down.
            except (LongwatchError, OSError) as error:
                tell(f"cannot take up the members of the other servers: {error}")
                await asyncio.sleep(MENTION_AFTER_SECONDS)
            await asyncio.sleep(EXCHANGE_SECONDS)

    async def attend() -> None:
        """It returns or raises when it must begin again."""
        own = roll.servers[number - 1].listen
        own = own.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:")
        client = await nats_connection.connect(directory.administrator(), own)
        requester, clerk = Requester(client), Clerk(client, lambda: roll, tell)
        following = asyncio.create_task(follow_peers(requester))
        try:
            await set_up(requester)
            await clerk.open(number)
            while not client.is_closed:
                if take_up_changes():
                    await set_up(requester)
                if roll is not patience.served:
                    patience.note_success(roll, number)
                await asyncio.sleep(LOOK_SECONDS)
        finally:
            following.cancel()
            clerk.close()
            with contextlib.suppress(nats.errors.Error, OSError):
                await asyncio.wait_for(client.close(), 1)

    async def keep_in_step() -> None:
        while True:
            take_up_changes()
            try:
                await attend()
            except (LongwatchError, nats.errors.Error, OSError) as error:
                patience.note_fault(roll, error)
            await asyncio.sleep(RETRY_SECONDS)

    patience = _Patience(tell)
    tasks = [*map(asyncio.ensure_future, (server.wait(), stopping.wait(), keep_in_step()))]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
        if not stopping.is_set():
            raise LongwatchError(f"{PROGRAM} ended with status {server.returncode}; see above")
    finally:
        tasks[-1].cancel()
        with contextlib.suppress(ProcessLookupError):
            server.terminate()
            await asyncio.wait(tasks[:1], timeout=STOP_SECONDS)
            server.kill()


class _Patience:
    """Owns what was told of the server, which takes a while to start and find its peers."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.served: Roll | None = None
        self._tell, self._since, self._told = tell, time.monotonic(), ""

    def note_success(self, roll: Roll, number: int) -> None:
        self.served, self._told, address = roll, "", roll.servers[number - 1].address
        self._tell(f"serving {plural(len(roll.members), 'member')} at {address}")

    def note_fault(self, roll: Roll, error: Exception) -> None:
        if self.served:
            self.served, self._since = None, time.monotonic()
        if time.monotonic() - self._since > MENTION_AFTER_SECONDS and self._told != str(error):
            self._told, peers = str(error), "; most of its servers must be up"
            self._tell(f"the fleet is not ready yet: {error}{peers * (len(roll.servers) > 1)}")
