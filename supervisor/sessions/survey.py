"""Starts a CLI outside any session, to ask what it offers. No model is called."""

import re
import tempfile

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import PARSERS, Offer, Parser
from longwatch.store.records import new_id

from ..config.keys import Provider
from ..errors import CannotStartError
from ..policy.trust import real_name
from ..processes import short_run
from ..processes.launch import Launch
from ..processes.process import STDERR_TAIL_BYTES
from . import launch

_VERSION = re.compile(r"\d+(\.\d+)+\S*")


async def survey(name: str, provider: Provider, cwd: str) -> tuple[Offer, str]:
    """What it offers, and why that is incomplete, if it is.

    `cwd` must be trusted. With none, the CLI gets an empty directory.
    """
    with tempfile.TemporaryDirectory(prefix="longwatch-", ignore_cleanup_errors=True) as empty:
        trusted, cwd, error = bool(cwd), cwd or empty, ""
        options = provider.options(cwd=cwd, real_cwd=real_name(cwd), trusted=trusted)
        parser = PARSERS[provider.type](options)
        try:
            command, environment = await to_thread.run_sync(launch.outfit, name, provider, parser)
            with trio.fail_after(provider.start_timeout):
                if (questions := parser.survey()) is not None:
                    argv = [*command, *parser.arguments()]
                    error = await _ask(parser, questions, Launch(argv, environment, cwd, new_id()))
                if not parser.offer.version:
                    argv = [*command, *parser.version_arguments]
                    said = await short_run.run_in_a_thread(
                        Launch(argv, environment, empty, new_id())
                    )
                    return replace(parser.offer, version=version_in(said.stdout)), error
        except trio.TooSlowError:
            error = error or f"it did not respond within {provider.start_timeout}"
        except CannotStartError as failure:
            error = str(failure)
        except OSError as failure:
            error = f"cannot run {provider.command[0]}: {failure.strerror}"
    return parser.offer, error


def version_in(text: str) -> str:
    return found[0] if (found := _VERSION.search(text)) else ""


async def _ask(parser: Parser, questions: bytes, cli: Launch) -> str:
    def reply(output: bytes) -> bytes | None:
        parser.feed(output)
        return None if parser.is_surveyed or parser.fatal else parser.data_to_send()

    if parser.is_surveyed:
        return ""
    ended = await short_run.run_in_a_thread(cli, questions, reply)
    if parser.is_surveyed or parser.fatal:
        return parser.fatal.message if parser.fatal else ""
    reason = ended.stderr[-STDERR_TAIL_BYTES:] or "it gave no reason"
    return f"it {ended.excess}" if ended.excess else f"it ended at once: {reason}"
