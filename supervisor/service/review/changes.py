"""What a session changed in its files: as a list, as a patch, and turn by turn."""

import base64
import contextlib
import posixpath
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import IO, TypeVar

from trio import to_thread

from longwatch.store import Layout, catalog, history
from longwatch.store.catalog import Meta
from longwatch.store.layout import is_id
from longwatch.store.worktrees.snapshots import Changes, find_turn, read_turn

from ...errors import BadRequestError, LongwatchError
from ...sessions.registry import Registry
from ...wording.text import exact_line, one_line, plural
from ...workspaces import comparisons, diffs
from ...workspaces.comparisons import Comparison
from ...workspaces.git import shown
from ...workspaces.threads import in_git_thread
from ..access import explained, using
from .change_schemas import (
    NOTHING_DIFFERS,
    ChangedFile,
    ChangeSet,
    FileStatus,
    Patch,
    TurnChanges,
    TurnChangesPage,
)

DIFFS_AT_ONCE = 4  # Each holds a patch in memory. Further requests wait.
PROMPT_CHARS = 80
STATUSES: dict[str, FileStatus] = {
    "A": "added",
    "D": "deleted",
    "M": "modified",
    "R": "renamed",
    "T": "type_changed",
}

T = TypeVar("T")


class FileChanges:
    """Makes diffs in threads. It changes nothing, so it takes no session's lock.

    Without a `turn`, a diff is of the files as they are now, against the base. `paths` are files
    or directories, from the top of the repository.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry, self._layout = registry, registry.layout
        # This is taken only once the files are read, so that a user's stuck filter holds none.
        self._memory = threading.Semaphore(DIFFS_AT_ONCE)

    async def describe(
        self,
        session_id: str,
        *,
        turn: int | None = None,
        paths: Sequence[str] = (),
        stat: bool = False,
        against: str | None = None,
    ) -> ChangeSet:
        """With `stat` no file has a patch. The session `against` stands for the base."""

        def read(meta: Meta, found: Comparison) -> ChangeSet:
            files = (diffs.list_files if stat else diffs.list_patches)(found.scratch, found.trees)
            described = [_described(file, has_patch=not stat) for file in files]
            return ChangeSet(
                branch=meta.worktree.branch if meta.worktree else None,
                base=meta.worktree.base_name or None if meta.worktree else None,
                turn=turn,
                tree=found.whole.new,
                totals=diffs.totals(files),
                notes=_notes(found, len(files), sum(file.is_cut for file in described), paths),
                files=described,
            )

        return await self._compare(session_id, turn, paths, read, against)

    async def patch(
        self,
        session_id: str,
        *,
        turn: int | None = None,
        paths: Sequence[str] = (),
        against: str | None = None,
    ) -> Patch:
        """If files were cut, its first line says so. `git apply` skips that line."""

        def read(_: Meta, found: Comparison) -> Patch:
            files = diffs.list_patches(found.scratch, found.trees)
            cut = [shown(file.new.path) for file in files if file.patch is None]
            warning = f"# {_cut_note(len(cut))}\n".encode() if cut else b""
            return Patch(
                data=b"".join([warning, *(file.patch or b"" for file in files)]),
                totals=diffs.totals(files),
                cut=cut,
                notes=_notes(found, len(files), len(cut), paths),
            )

        return await self._compare(session_id, turn, paths, read, against)

    async def full_patch(
        self,
        session_id: str,
        *,
        turn: int | None = None,
        paths: Sequence[str] = (),
        against: str | None = None,
    ) -> tuple[IO[bytes], list[str]]:
        """A temporary file with the uncut patch, which the caller closes, and the notes."""

        def write(_: Meta, found: Comparison) -> list[str]:
            diffs.write_patch(found.scratch, found.trees, file)
            return _notes(found, file.tell(), 0, paths)

        with contextlib.ExitStack() as on_failure, explained():
            file = on_failure.enter_context(tempfile.TemporaryFile())
            notes = await self._compare(session_id, turn, paths, write, against)
            on_failure.pop_all()
        return file, notes

    async def of_turn(self, session_id: str, turn_id: str) -> Changes | None:
        """It waits for the turn's snapshot. None if the turn's files are not recorded."""
        with using(self._registry, session_id) as session:
            await session.settled()
            turn = await to_thread.run_sync(find_turn, self._layout, session_id, turn_id)
        return turn.changes if turn else None

    async def turns(self, session_id: str, limit: int, after: str | None) -> TurnChangesPage:
        """It runs no git."""
        if not (cursor := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,15})", after or "0-0")):
            raise BadRequestError(f"after={str(after)[:60]!r} is not the `next` of a page of turns")
        number, start = map(int, cursor.groups())
        with using(self._registry, session_id) as session:
            end = (await session.current_view()).end
            await session.settled()
            return await to_thread.run_sync(
                _turn_page, self._layout, session_id, number, start, end, limit
            )

    async def _compare(
        self,
        session_id: str,
        turn: int | None,
        paths: Sequence[str],
        read: Callable[[Meta, Comparison], T],
        against: str | None = None,
    ) -> T:
        wanted = [_checked(path) for path in paths]
        if against is not None:
            if turn:
                raise BadRequestError("give a turn or a session to compare with, not both")
            with using(self._registry, against) as other:
                await other.settled()

        def compare() -> T:
            layout, meta = self._layout, catalog.read_meta(self._layout, session_id)
            if turn:
                comparing = comparisons.of_turn(layout, session_id, meta, turn)
            elif against:
                comparing = comparisons.between(layout, against, session_id, meta)
            else:
                comparing = comparisons.of_session(layout, session_id, meta)
            with comparing as found, self._memory:
                self._check_known(found, [path for path in wanted if path != "."])
                if wanted and "." not in wanted:
                    found.trees = diffs.narrow(found.scratch, found.trees, wanted)
                return read(meta, found)

        with using(self._registry, session_id) as session:
            # Only then are a check's own files known. But a damaged session has a diff too.
            with contextlib.suppress(*() if turn else (LongwatchError,)):
                await session.settled()
            return await in_git_thread(session_id, compare)

    def _check_known(self, found: Comparison, paths: list[str]) -> None:
        if paths and (unknown := diffs.unknown_paths(found.scratch, found.whole, paths)):
            advice = (
                "a path starts at the top of the repository, and must not be ignored or left out"
            )
            if is_id(unknown[0]) and self._layout.session(unknown[0]).exists():
                advice = "`diff` takes one session, and then paths within it"
            raise BadRequestError(f"no file matches {exact_line(unknown[0][:200])}; {advice}")


def _checked(path: str) -> str:
    normal = posixpath.normpath(path)
    if normal.partition("/")[0] in ("", ".."):
        raise BadRequestError(f"{path[:200]!r} is not a path from the top of the repository")
    return normal


def _notes(found: Comparison, size: int, cut: int, paths: Sequence[str]) -> list[str]:
    if cut:
        return [*found.notes, _cut_note(cut)]
    if size:
        return found.notes
    where = exact_line(", ".join(paths)[:200])
    return [*found.notes, f"{NOTHING_DIFFERS} in {where}" if where else NOTHING_DIFFERS]


def _cut_note(count: int) -> str:
    limits = f"{diffs.MAX_FILE_PATCH} for one file, and {diffs.MAX_PATCH} in all"
    return f"the patch is cut, and lacks {plural(count, 'file')}; its limits are {limits}"


def _described(file: diffs.File, *, has_patch: bool) -> ChangedFile:
    described = ChangedFile(
        path=shown(file.new.path),
        old_path=shown(file.old.path) if file.status == "R" else None,
        status=STATUSES[file.status],
        old_mode=None if file.old.mode == diffs.ABSENT else file.old.mode,
        new_mode=None if file.new.mode == diffs.ABSENT else file.new.mode,
        is_binary=file.is_binary,
        added=file.added,
        removed=file.removed,
        is_cut=has_patch and file.patch is None,
    )
    if file.patch is not None:
        described.patch = file.patch.decode(errors="backslashreplace")
        if described.patch.encode() != file.patch:
            described.patch_base64 = base64.b64encode(file.patch).decode()
    return described


def _turn_page(
    layout: Layout, session_id: str, number: int, start: int, end: int, limit: int
) -> TurnChangesPage:
    """It blocks. `number` answers come before the offset `start`."""
    page = TurnChangesPage([], None)
    prompts: dict[str, str] = {}
    for line in history.forwards(layout, session_id, start, end):
        if len(page.turns) == limit:
            page.next = f"{number}-{line.start}"
            break
        if (turn := line.record).role != "assistant":
            prompts |= dict.fromkeys(turn.message_ids, one_line(turn.text, PROMPT_CHARS))
            continue
        files = read_turn(layout, session_id, number := number + 1)
        page.turns.append(
            TurnChanges(
                number=number,
                id=turn.id,
                prompt=next((prompts[key] for key in turn.work_ids if key in prompts), ""),
                changes=files.changes if files else None,
                error=files.error or None if files else None,
            )
        )
        prompts.clear()
    return page
