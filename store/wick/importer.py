"""Writes wick's sessions as ours. Each appears by one rename, so a daemon may be running."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import filelock
from msgspec import Struct
from msgspec.structs import replace

from .. import blobs, catalog, disk
from ..catalog import AgentRecord
from ..errors import StoreError
from ..jsonl import Writer
from ..layout import Layout, check_id, is_id
from ..records import Attachment, ConversationTurn, new_id, utc_now
from ..repairs import log_repair
from ..uploads import clean_mime, hand_down
from .reader import WickSession, known_time


class Outcome(Struct):
    session: str
    result: Literal["imported", "would import", "already imported", "id taken", "failed"]
    turns: int = 0
    notes: list[str] = []


def find_sessions(source: Path) -> Iterator[tuple[str, Path]]:
    """`source` is wick's base folder, its sessions/, or one session."""

    def walk(name: str, folder: Path) -> Iterator[tuple[str, Path]]:
        if (folder / "meta.json").exists() or (folder / "conversation.jsonl").exists():
            yield name, folder
            for child in sorted((folder / "subagents").glob("*")):
                if not child.is_symlink():
                    yield from walk(f"{name}--sub-{child.name}", child)

    source = source / "sessions" if (source / "sessions").is_dir() else source
    if (source / "meta.json").exists():
        return walk(source.resolve().name, source)
    return (found for folder in sorted(source.iterdir()) for found in walk(folder.name, folder))


def import_session(
    layout: Layout,
    name: str,
    folder: Path,
    *,
    cwd: str,
    providers: Mapping[str, str],
    dry_run: bool,
) -> Outcome:
    """`providers` gives the type of each provider in the config."""
    try:
        wick = WickSession(folder)
        origin = f"wick {wick.meta.created_at.isoformat()}"
        if layout.session(check_id(name)).exists():
            with contextlib.suppress(StoreError):
                if catalog.read_meta(layout, name).imported_from == origin:
                    return Outcome(name, "already imported")
            return Outcome(
                name, "id taken", notes=["another session has this id; it was left alone"]
            )
        with tempfile.TemporaryDirectory() if dry_run else _staging(layout) as staging:
            builder = _Builder(wick, name, Layout(staging), layout)
            count = builder.build(origin, cwd, providers)
            if not dry_run:
                disk.make_directory(layout.sessions)
                os.rename(Layout(staging).session(name), layout.session(name))
                disk.sync_directory(layout.sessions)
        return Outcome(name, "would import" if dry_run else "imported", count, wick.mends)
    except (StoreError, OSError) as error:
        return Outcome(name, "failed", notes=[str(error)])


@contextlib.contextmanager
def _staging(layout: Layout) -> Iterator[str]:
    """Not under sessions/, where a booting daemon would take it for a crash's leftover."""
    disk.make_directory(directory := layout.root / "importing")
    with filelock.FileLock(directory / "lock", mode=disk.FILE_MODE):
        disk.sweep(directory)
        with tempfile.TemporaryDirectory(disk.TEMPORARY_SUFFIX, ".", directory) as staging:
            yield staging


class _Builder:
    def __init__(self, wick: WickSession, name: str, staging: Layout, final: Layout) -> None:
        self._wick, self._name, self._staging, self._final = wick, name, staging, final

    def build(self, origin: str, cwd: str, providers: Mapping[str, str]) -> int:
        wick, name, staging = self._wick, self._name, self._staging
        agents = self._agents(providers)
        names = [agent.name for agent in agents]
        active = wick.meta.active_agent if wick.meta.active_agent in names else names[0]
        meta = catalog.new_meta(known_time(wick.meta.created_at) or utc_now(), cwd, active)
        meta = replace(
            meta, title=wick.meta.label, project=wick.meta.project_id, imported_from=origin
        )
        catalog.create_session(staging, name, meta, agents)

        count, latest, path = 0, meta.created_at, staging.conversation(name)
        with Writer(path, owner=name, sync="flush", lock=False, report=log_repair) as conversation:
            conversation.create({"cwd": cwd})
            for turn in itertools.chain(wick.turns(), self._pending()):
                turn.ts = known_time(turn.ts) or latest
                turn.attachments = [self._copy(attachment) for attachment in turn.attachments]
                for agent in agents:
                    # So that the agent is not told again what its own conversation holds.
                    if agent.name == turn.agent and _type(agent.provider) == _type(turn.provider):
                        turn.cli_session_id = agent.cli_session_id
                conversation.append(blobs.shorten(turn, staging.blobs(name)))
                count, latest = count + 1, turn.ts
        with contextlib.suppress(OverflowError, OSError):
            os.utime(path, (latest.timestamp(),) * 2)  # which is what `ls` sorts by
        if wick.dropped:
            disk.make_directory(staging.removed(name))
            disk.replace_file(staging.removed(name) / "from-wick", b"\n".join(wick.dropped) + b"\n")
        return count

    def _agents(self, providers: Mapping[str, str]) -> list[AgentRecord]:
        def record(name: str, stamp: str, conversation: str) -> AgentRecord:
            kind, own = _type(stamp), stamp.partition("/")[2]
            fitting = [key for key in (own, *providers) if providers.get(key) == kind]
            if not fitting:
                self._wick.mends.append(
                    f"the config has no provider like {stamp}, for agent {name}"
                )
            return AgentRecord(
                name=name,
                provider=f"{kind}/{fitting[0]}" if fitting else stamp,
                cli_session_id=conversation,
                created_at=known_time(self._wick.meta.created_at) or utc_now(),
            )

        agents: dict[str, AgentRecord] = {}
        for agent in self._wick.agents:
            others = {_type(key): value for key, value in (agent.provider_sessions or {}).items()}
            own = others.pop(_type(agent.provider), "")
            agents[agent.name] = record(agent.name, agent.provider, agent.cli_session_id or own)
            for kind, conversation in others.items():
                agents.setdefault(name := f"{agent.name}-{kind}", record(name, kind, conversation))
        return list(agents.values()) or [record("main", next(iter(providers.values())), "")]

    def _pending(self) -> Iterator[ConversationTurn]:
        for text in self._wick.meta.pending_input or ():
            self._wick.mends.append(
                "a queued message is kept as cancelled; send it again to run it"
            )
            source = self._wick.meta.origin
            yield ConversationTurn(
                id=new_id(), ts=utc_now(), role="user", source=source, text=text, status="cancelled"
            )

    def _copy(self, attachment: Attachment) -> Attachment:
        stored, name = attachment.stored_name, self._name
        source = self._wick.folder / "uploads" / stored
        if not is_id(stored) or source.is_symlink() or not source.is_file():
            self._wick.mends.append(f"the attachment {attachment.name!r} is not in uploads/")
            return replace(attachment, stored_name="", url="", abs_path="")
        directory = self._staging.uploads(name)
        disk.make_directory(directory)
        disk.copy_file(source, directory / stored)
        attachment = replace(attachment, mime=clean_mime(attachment.mime, stored))
        return hand_down(attachment, self._staging, self._final, name)


def _type(stamp: str) -> str:
    return stamp.partition("/")[0]
