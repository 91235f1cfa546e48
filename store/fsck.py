"""Finds what is wrong in a state directory's sessions, and mends what can be mended.

Whatever a repair takes out of a file is kept in the session's `removed/`.
"""

import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from longwatch.parsers.wire import DECODE_ERRORS

from . import blobs, catalog, disk, history, lost_meta
from .errors import CorruptError, LockedError, StoreError
from .inbox.inbox_log import Inbox, InboxRecord, Progress
from .inbox.seal import Extent, Seal, break_seal, find_losses, read_seal, write_seal
from .inflight import read_leftover
from .jsonl import Reader
from .jsonl.header import decode_header, new_header
from .jsonl.writer import take_lock
from .layout import Layout, is_id
from .open_turn import TurnStart
from .records import Attachment, ConversationTurn, InflightEntry, new_id, utc_now
from .runs import RunDirectory, list_runs
from .store import recover_inflight
from .uploads import record_of, upload_url

LOCK_SECONDS = 1.0  # A daemon takes the lock for a moment when it retries a damaged session.
LOGS: dict[str, type[Any]] = {
    "conversation.jsonl": ConversationTurn,
    "inbox.jsonl": InboxRecord,
    "settled.jsonl": Progress,
    "inflight.jsonl": InflightEntry,
    "raw.jsonl": object,
}
_LOSS_NOTE = "nothing is brought back now; the daemon rebuilds the inbox from the conversation"


class Finding(msgspec.Struct):
    session: str
    fault: str
    repaired: bool = False
    note: str = ""


class Fault(NamedTuple):
    description: str
    mend: Callable[[], object] | None = None
    note: str = ""  # This says what the repair does, or what to do if there is none.


def check(layout: Layout, *, repair: bool, daemon_is_running: bool) -> Iterator[Finding]:
    sessions = layout.sessions
    if sessions.is_dir() and (mode := stat.S_IMODE(sessions.stat().st_mode)) & 0o077:
        tighten = partial(sessions.chmod, disk.DIRECTORY_MODE)
        yield attempt("", Fault(f"{sessions} is open to others (mode {mode:o})", tighten), repair)
    for session_id in layout.session_ids():
        try:
            for fault in _Session(layout, session_id, daemon_is_running).faults():
                yield attempt(session_id, fault, repair)
        except (StoreError, OSError) as error:
            yield Finding(session_id, str(error))
    for folder in (layout.worktrees, layout.archives):
        for name in filter(is_id, disk.list_names(folder)):
            if not layout.session(name).exists() and (folder / name).exists():
                advice = "it may hold work, so look at it, and then move or delete it"
                yield attempt("", Fault(f"{folder / name} has no session", note=advice), repair)


def attempt(session_id: str, fault: Fault, repair: bool) -> Finding:
    finding = Finding(session_id, fault.description)
    if not fault.mend:
        finding.note = "; ".join(filter(None, ("this cannot be repaired", fault.note)))
    elif repair:
        try:
            kept = fault.mend()
            finding.repaired = True
            where = f"the removed bytes are in {kept}" if isinstance(kept, Path) else ""
            finding.note = "; ".join(filter(None, (fault.note, where)))
        except LockedError:
            finding.note = "the daemon is using this session; shut it down first"
        except (StoreError, OSError) as error:
            finding.note = f"the repair failed: {error}"
    return finding


class _Session:
    def __init__(self, layout: Layout, session_id: str, daemon_is_running: bool) -> None:
        self._layout, self._id, self._live = layout, session_id, daemon_is_running
        self._directory = layout.session(session_id)

    def faults(self) -> Iterator[Fault]:
        """Lazily, so that each check sees the repairs before it."""
        try:
            catalog.read_meta(self._layout, self._id)  # a newer format ends the check here
            bad_meta = None
        except CorruptError as error:
            bad_meta = str(error)
        lost = self._losses()
        for name, kind in LOGS.items():
            path, is_named = self._directory / name, False
            for fault in self._check_log(path, kind):
                is_named = True
                yield fault
            if path in lost and not is_named:
                yield Fault(
                    f"{path} {lost[path]}", self._locked(partial(self._unseal, path)), _LOSS_NOTE
                )
        try:
            catalog.read_agents(self._layout, self._id, must_exist=True)
        except CorruptError as error:
            yield Fault(str(error), self._locked(self._rebuild_agents))
        if bad_meta:
            yield Fault(bad_meta, self._locked(self._rebuild_meta), self._meta_note)
        else:
            yield from self._check_worktree()
        for run in list_runs(self._layout, self._id):
            try:
                run.read()
            except CorruptError as error:
                yield Fault(str(error), self._locked(partial(self._remove_record, run)))
        yield from self._check_uploads()
        try:
            yield from self._check_turns()
            if not self._live:
                yield from self._check_unfinished()
        except CorruptError:
            pass  # it was named above, and not repaired

    @property
    def _meta_note(self) -> str:
        return (
            "its settings were lost, so it now only reads, and denies every request; "
            f"`longwatch set {self._id}` shows and changes them"
        )

    def _check_worktree(self) -> Iterator[Fault]:
        """An earlier release left the worktree out when it rebuilt `meta.json`."""
        layout, path = self._layout, self._layout.worktree(self._id)
        meta = catalog.read_meta(layout, self._id)
        is_inside = Path(meta.cwd).is_relative_to(path)
        if not meta.worktree and is_inside and (found := lost_meta.find_worktree(layout, self._id)):
            whole = msgspec.structs.replace(meta, worktree=found)
            mend = self._locked(partial(catalog.write_meta, layout, self._id, whole))
            yield Fault(f"{layout.meta(self._id)} does not name the worktree {path}", mend)

    def _losses(self) -> dict[Path, str]:
        seal = read_seal(self._layout, self._id)
        losses = find_losses(self._layout, self._id, seal) if seal else {}
        # A seal that changed meanwhile is that of a daemon which is rewriting the inbox.
        return losses if losses and read_seal(self._layout, self._id) == seal else {}

    def _check_log(self, path: Path, kind: type[Any]) -> Iterator[Fault]:
        mend = self._locked(partial(self._rewrite_log, path, kind))
        try:
            size = path.stat().st_size
            with Reader(path, kind, salvage=True) as reader:
                ids = [record.id for record in reader if kind is ConversationTurn]
            if kind is InflightEntry:
                read_leftover(path, salvage=True)  # its header has more to it
            is_growing = self._live and path.stat().st_size != size
        except (FileNotFoundError, LookupError):
            return
        except CorruptError as error:
            yield Fault(str(error), mend)
            return
        report = reader.report
        problems = [f"line {damage.line} is damaged ({damage.reason})" for damage in report.skipped]
        if report.torn_bytes and not is_growing:
            problems.append(f"line {report.torn_line} is torn ({report.torn_bytes} bytes)")
        if repeats := len(ids) - len(set(ids)):
            problems.append(f"{repeats} {'turn is' if repeats == 1 else 'turns are'} stored twice")
        if problems:
            more = f"; and {len(problems) - 10} more" if len(problems) > 10 else ""
            yield Fault(f"{path}: {'; '.join(problems[:10])}{more}", mend)

    def _check_turns(self) -> Iterator[Fault]:
        for line in history.forwards(self._layout, self._id):
            turn = line.record
            for name in blobs.names(turn):
                path = self._layout.blobs(self._id) / name
                if not is_id(name) or not path.is_file():
                    yield Fault(f"turn {turn.id} has lost the whole of a long text, {path}")
                elif blobs.name_for(path.read_bytes()) != name:
                    yield Fault(f"{path} was changed after turn {turn.id} stored it")
            for attachment in filter(lambda item: item.stored_name, turn.attachments):
                if not (path := self._layout.uploads(self._id) / attachment.stored_name).is_file():
                    yield Fault(f"turn {turn.id} has lost its attachment {path}")

    def _check_uploads(self) -> Iterator[Fault]:
        directory = self._layout.uploads(self._id)
        for name in disk.list_names(directory):
            path = directory / name
            if disk.is_temporary(name) and not self._live:
                yield Fault(f"{path} is left from an upload that was cut short", path.unlink)
            elif is_id(name) and (record := record_of(path)).exists():
                try:
                    if (size := path.stat().st_size) < disk.read_json(record, Attachment).size:
                        yield Fault(f"{path} was cut to {size} bytes")
                except CorruptError as error:
                    yield Fault(str(error), partial(self._rebuild_upload_record, record, path))

    def _check_unfinished(self) -> Iterator[Fault]:
        layout, session_id = self._layout, self._id
        has_run = bool(list_runs(layout, session_id))
        has_queue = bool(Inbox(layout, session_id, _ignore).read().open)
        mark = layout.unfinished_mark(session_id)
        if (has_run or has_queue) and not mark.exists():
            fault = f"{mark} is missing, so a boot would overlook this session's work"
            yield Fault(fault, partial(disk.replace_file, mark, b""))
        # With a run, the agent may be alive, and the turn is for the next daemon to go on with.
        if not has_run and read_leftover(layout.inflight(session_id), salvage=True):
            fault = f"{layout.inflight(session_id)} holds a turn that was never finished"
            yield Fault(fault, partial(recover_inflight, layout, session_id, on_repair=_ignore))

    # Repairs

    def _locked(self, mend: Callable[[], Path | None]) -> Callable[[], Path | None]:
        def locked() -> Path | None:
            lock = take_lock(self._layout.conversation(self._id), LOCK_SECONDS)
            try:
                return mend()
            finally:
                lock.release()

        return locked

    def _keep(self, name: str, data: bytes) -> Path:
        disk.make_directory(self._layout.removed(self._id))
        path = self._layout.removed(self._id) / f"{name}.{new_id()}"
        disk.replace_file(path, data)
        return path

    def _rewrite_log(self, path: Path, kind: type[Any]) -> Path:
        start = None
        if kind is InflightEntry:
            start = msgspec.to_builtins(TurnStart(turn_id=new_id(), started_at=utc_now()))
        kept = [msgspec.json.encode(new_header(self._id, start)) + b"\n"]
        removed: list[bytes] = []
        seen: set[str] = set()
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if number == 1 and _is_header(path, line, kind):
                    kept[0] = line
                    continue
                if number == 1 and start and list_runs(self._layout, self._id):
                    # Which spool its positions are in is lost, and the spool has the whole turn.
                    where = self._keep(path.name, path.read_bytes())
                    path.unlink()
                    return where
                try:
                    record = msgspec.json.decode(line, type=kind)
                except DECODE_ERRORS:
                    removed.append(line)
                    continue
                if number == 1 and isinstance(record, InflightEntry) and record.type == "header":
                    removed.append(line)
                    continue
                is_turn = isinstance(record, ConversationTurn)
                is_whole = line.endswith(b"\n") and not (is_turn and record.id in seen)
                (kept if is_whole else removed).append(line)
                if is_turn:
                    seen.add(record.id)
        where = self._keep(path.name, b"".join(removed))
        self._unseal(path)
        disk.replace_file(path, b"".join(kept))
        return where

    def _unseal(self, path: Path) -> None:
        """Accept that a log has lost something, and leave what follows from that to the daemon."""
        layout, seal = self._layout, read_seal(self._layout, self._id) or Seal()
        if path == layout.conversation(self._id):
            seal = msgspec.structs.replace(seal, conversation_size=0)
        elif path in (layout.inbox(self._id), layout.settled(self._id)):
            # A lost line may have said that a message began. It must not run again.
            layout.inbox_doubt_mark(self._id).touch(disk.FILE_MODE)
            layout.unfinished_mark(self._id).touch(disk.FILE_MODE)
            disk.sync_directory(self._directory)
            seal = msgspec.structs.replace(seal, inbox=Extent(), settled=Extent())
        if seal != Seal():
            write_seal(layout, self._id, seal)
        else:
            break_seal(layout, self._id)

    def _rebuild_agents(self) -> Path | None:
        agents: dict[str, catalog.AgentRecord] = {}
        for line in history.forwards(self._layout, self._id):
            turn = line.record
            if turn.notice == "reset":
                agents = {
                    k: msgspec.structs.replace(a, cli_session_id="") for k, a in agents.items()
                }
            elif turn.agent and (turn.cli_session_id or turn.agent not in agents):
                agents[turn.agent] = catalog.AgentRecord(
                    name=turn.agent,
                    provider=turn.provider,
                    # A copied turn names the original's conversation, which is not ours to resume.
                    cli_session_id="" if turn.copied_from else turn.cli_session_id,
                    created_at=turn.ts,
                )
        return self._replace_json(self._layout.agents(self._id), list(agents.values()))

    def _rebuild_upload_record(self, record: Path, upload: Path) -> Path | None:
        name, size = upload.name, upload.stat().st_size
        return self._replace_json(
            record, Attachment(name, name, upload_url(self._id, name), size=size)
        )

    def _rebuild_meta(self) -> Path | None:
        meta = lost_meta.rebuild(self._layout, self._id)
        return self._replace_json(self._layout.meta(self._id), meta)

    def _replace_json(self, path: Path, value: object) -> Path | None:
        kept = self._keep(path.name, path.read_bytes()) if path.exists() else None
        disk.write_json(path, value)
        return kept

    def _remove_record(self, run: RunDirectory) -> Path:
        """The next daemon ends the agent of a run that has no record, and then removes the run."""
        kept = self._keep(run.record.name, run.record.read_bytes())
        if run.stdout.exists():
            self._keep(run.stdout.name, run.stdout.read_bytes().lstrip(b"\0"))
        run.record.unlink()
        return kept


def _is_header(path: Path, line: bytes, kind: type[Any]) -> bool:
    try:
        header = decode_header(path, line)
        if kind is InflightEntry:
            msgspec.convert(header.meta, TurnStart)
    except (CorruptError, msgspec.ValidationError):
        return False
    return line.endswith(b"\n")


def _ignore(repair: object) -> None:
    pass
