"""Starts a CLI outside any session, to ask what it offers. No model is called."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import AsyncIterator
from typing import IO

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import Offer, Parser
from longwatch.store.records import new_id

from ..config.keys import Provider
from ..errors import CannotStartError
from ..policy.trust import real_name
from ..processes import tree
from ..processes.process import tail_of
from . import launch

MAX_OUTPUT_BYTES = 32 * 1024 * 1024
_VERSION = re.compile(r"\d+(\.\d+)+\S*")


async def survey(name: str, provider: Provider, cwd: str) -> tuple[Offer, str]:
    """What it offers, and why that is incomplete, if it is.

    `cwd` must be trusted. With none, the CLI gets an empty directory.
    """
    with tempfile.TemporaryDirectory(prefix="longwatch-", ignore_cleanup_errors=True) as empty:
        trusted, cwd, error = bool(cwd), cwd or empty, ""
        parser = launch.parser_for(provider, cwd=cwd, real_cwd=real_name(cwd), trusted=trusted)
        try:
            command, environment = await to_thread.run_sync(launch.outfit, name, provider, parser)
            with trio.fail_after(provider.start_timeout):
                if (questions := parser.survey()) is not None:
                    argv = [*command, *parser.arguments()]
                    error = await _ask(parser, questions, argv, environment)
                if not parser.offer.version:
                    argv = [*command, *parser.version_arguments]
                    version = await _version(argv, environment, empty)
                    return replace(parser.offer, version=version), error
        except trio.TooSlowError:
            error = error or f"it did not respond within {provider.start_timeout}"
        except CannotStartError as failure:
            error = str(failure)
        except OSError as failure:
            error = f"cannot run {provider.command[0]}: {failure.strerror}"
    return parser.offer, error


def version_in(text: str) -> str:
    return found[0] if (found := _VERSION.search(text)) else ""


async def _ask(parser: Parser, data: bytes, argv: list[str], environment: dict[str, str]) -> str:
    room = MAX_OUTPUT_BYTES
    with tempfile.TemporaryFile() as stderr:
        async with _running(argv, environment, parser.options.cwd, stderr) as process:
            assert process.stdin and process.stdout
            while not (parser.is_surveyed or parser.fatal):
                with contextlib.suppress(trio.BrokenResourceError):  # Its stderr will say why.
                    await process.stdin.send_all(data)
                if not (output := await process.stdout.receive_some()):
                    return f"it ended at once: {tail_of(stderr) or 'it gave no reason'}"
                if (room := room - len(output)) < 0:
                    return f"it wrote more than {MAX_OUTPUT_BYTES:,} bytes"
                parser.feed(bytes(output))
                data = parser.data_to_send()
    return parser.fatal.message if parser.fatal else ""


async def _version(argv: list[str], environment: dict[str, str], cwd: str) -> str:
    async with _running(argv, environment, cwd, subprocess.DEVNULL) as process:
        assert process.stdin and process.stdout
        await process.stdin.aclose()
        return version_in((await process.stdout.receive_some()).decode(errors="replace"))


@contextlib.asynccontextmanager
async def _running(
    argv: list[str], environment: dict[str, str], cwd: str | None, stderr: IO[bytes] | int
) -> AsyncIterator[trio.Process]:
    """It is on pipes, unlike a session's agent, so it also ends if the daemon is killed."""
    marker = new_id()
    process = await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        cwd=cwd,
        env=environment | {tree.MARKER: marker},
        start_new_session=True,
    )
    try:
        yield process
    finally:
        # Nothing may be left running. `end_tree` bounds its own waits.
        with trio.CancelScope(shield=True):
            await to_thread.run_sync(tree.end_tree, marker, tree.identify(process.pid))
            for pipe in filter(None, (process.stdin, process.stdout)):
                await pipe.aclose()
            process.poll()
