"""Takes a CLI's conversation along when it goes into confinement, out of it, or to a fork.

A confined CLI has folders of its own, and so sees no other conversation. Everything here blocks.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from longwatch.parsers import PARSERS
from longwatch.store import Layout, disk
from longwatch.store.catalog import AgentRecord, Meta

from ..config.keys import Provider
from ..processes.confinement import beneath
from ..processes.confinement.walls import Folder
from ..processes.installations import installation
from . import walls

MAX_ORIGINALS = 100
MAX_LINE_BYTES = 1024 * 1024


def bring(
    layout: Layout, session_id: str, meta: Meta, agent: AgentRecord, provider: Provider
) -> None:
    """Put it where the agent's next process will look. If it is not found, that starts afresh.

    Once an agent has been confined it can claim any conversation, so none is fetched for it again.
    """
    fork = None if agent.cli_session_id else agent.fork
    conversation = fork.cli_session_id if fork else agent.cli_session_id
    if fork and not layout.session(fork.session).exists():  # Nothing tells who chose its id.
        conversation = ""
    own = Folder(layout.confined(session_id))
    holder = Folder(layout.confined(fork.session)) if fork else own
    source = holder if holder.mark_of(agent.name).exists() else None
    target, mark = own if meta.confined else None, own.mark_of(agent.name)
    if (not source and not target) or (target and mark.exists()):
        return
    cli = installation(agent.provider_name, provider)
    parser = PARSERS[provider.type]

    def copy(files: Iterable[tuple[str, str]], *, replaces: bool) -> list[bytes]:
        first_lines: list[bytes] = []
        for path, pattern in files:
            real = os.path.realpath(path)
            old, new = (each.own_folder(real) if each else Path(real) for each in (source, target))
            first_lines += _copy(old, new, pattern, replaces=replaces)
        return first_lines

    if source and target:  # All that the original has there is its own.
        folders = walls.needs_of(layout, meta, agent, provider).folders
        copy(((path, "*") for path in folders), replaces=True)
    else:
        wanted = [conversation]  # A copy of a conversation may need its original too.
        for each in wanted:
            lines = copy(parser.conversation_files(cli, each), replaces=each == conversation)
            originals = {*filter(None, map(parser.source_conversation, lines))} - {*wanted}
            wanted += originals if len(wanted) < MAX_ORIGINALS else ()
    if target:
        disk.make_directory(mark.parent)
        disk.replace_file(mark, b"")
    else:
        mark.unlink(missing_ok=True)


def _copy(source: Path, target: Path, pattern: str, *, replaces: bool) -> Iterator[bytes]:
    """It gives the first line of each file."""
    for name in beneath.files(source, pattern):
        disk.make_directory(target)
        with contextlib.suppress(FileNotFoundError), beneath.reading(source, name) as file:
            yield file.readline(MAX_LINE_BYTES)
            file.seek(0)
            if replaces or not os.path.lexists(target / name):
                beneath.write(target, name, file)
