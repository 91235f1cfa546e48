"""Runs nats-server on a fleet's directory, and keeps it in step with the members there."""

import asyncio
import contextlib
import logging
import re
import shutil
import signal
import subprocess
from collections.abc import Callable

import filelock
import nats.errors

from longwatch.store import disk

from ...errors import BadRequestError, ConflictError, FleetDownError, LongwatchError
from ...text import plural
from .. import connecting, subjects
from .directory import FleetDirectory, Roll
from .provisioning import provision

PROGRAM = "nats-server"
LOOK_SECONDS = 0.1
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
        raise LongwatchError(f"{program} is {connecting.too_old(found[1])}")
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

    async def keep_in_step() -> None:
        nonlocal seen, roll
        while True:
            await _provision(directory, roll, number, tell)
            tell(f"serving {plural(len(roll.members), 'member')} at {_address(roll, number)}")
            while seen == (seen := disk.signature(directory.roll_file)):
                await asyncio.sleep(LOOK_SECONDS)
            try:
                directory.write_config(roll := directory.read(), number)
            except (LongwatchError, OSError) as error:
                tell(f"the members stay as they were: {error}")
            server.send_signal(signal.SIGHUP)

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


async def _provision(
    directory: FleetDirectory, roll: Roll, number: int, tell: Callable[[str], None]
) -> None:
    """The server may still be starting, or be waiting for its peers."""
    clock, told = asyncio.get_running_loop().time, ""
    began, own = clock(), roll.servers[number - 1].listen
    own = own.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:")
    while True:
        try:
            return await provision(directory, roll, own)
        except (FleetDownError, nats.errors.Error, OSError) as error:
            if clock() - began > MENTION_AFTER_SECONDS and told != (told := str(error)):
                peers = "; most of its servers must be up" * (len(roll.servers) > 1)
                tell(f"the fleet is not ready yet: {error}{peers}")
        await asyncio.sleep(RETRY_SECONDS)


def _address(roll: Roll, number: int) -> str:
    return roll.servers[number - 1].address
