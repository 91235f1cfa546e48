"""Gives the letters that this host has won to their sessions, once.

A session knows its messages' ids, but forgets them when it is removed. So each delivery also
leaves a mark on this host's disk, against a letter that comes again after that.
"""

import contextlib
import os
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Attachment, disk
from longwatch.store.errors import StoreError

from ..config.host_names import ANY_HOST
from ..errors import (
    BadRequestError,
    BusyError,
    DiskError,
    ForbiddenError,
    LongwatchError,
    MissingError,
    UnavailableError,
)
from ..policy.callers import Asker
from ..service import schemas
from ..service.access import explained
from ..service.service import Service
from ..service.sessions.directories import existing_directory
from . import letters, signatures
from .letters import MAX_DETAIL_CHARS, Letter, Verdict
from .membership import Membership
from .records import DELIVERY_FILE, InHand
from .tunnel import in_one_piece

MARKS_KEPT_SECONDS = 30 * 86400
IN_HAND = "in-hand.json"  # A file whose name ends so becomes the mark once its letter is delivered.

log = structlog.get_logger()


class Deliverer:
    """Owns `fleet/delivered/`."""

    def __init__(self, membership: Membership, service: Service, directory: Path) -> None:
        self._membership, self._service, self._directory = membership, service, directory
        self._swept_at = 0.0
        # A letter that must wait has staged its files already.
        self._staged = defaultdict[str, list[Attachment]](list)

    async def recover(self) -> None:
        """It comes before any client can remove the session that a crash left a letter in."""
        for path in await trio.Path(self._directory).glob(f"*{IN_HAND}"):
            with contextlib.suppress(OSError, StoreError, LongwatchError):
                await self._recover(Path(path))

    async def has_delivered(self, letter_id: str) -> bool:
        with explained():
            with contextlib.suppress(FileNotFoundError, MissingError):
                await self._recover(self._in_hand(letter_id))
            return await trio.Path(self._directory, letter_id).exists()

    async def sweep(self) -> None:
        await to_thread.run_sync(self._sweep)

    async def _recover(self, path: Path) -> None:
        cut = await to_thread.run_sync(DELIVERY_FILE.read, path)
        await self._service.messages.get_message(cut.session, cut.message_id)
        await to_thread.run_sync(self._mark, path, cut.letter)

    def _in_hand(self, letter_id: str) -> Path:
        return self._directory / f"{letter_id}.{IN_HAND}"

    async def judge(self, letter_id: str, data: bytes) -> tuple[Verdict, bool]:
        """The verdict, and whether it made a session with no message. A passing fault is raised."""
        letter, verdict = None, Verdict("accepted")
        try:
            _, letter = signatures.verify(self._membership, letters.SIGNED_FOR, data, Letter)
            if letter.id != letter_id or letter.host not in (self._membership.name, ANY_HOST):
                raise ForbiddenError("the letter was meant for another host")
            with explained():
                if not await trio.Path(self._directory, letter_id).exists():
                    await to_thread.run_sync(self._note_in_hand, letter)
                    await self._deliver(letter)
                    await to_thread.run_sync(self._mark, self._in_hand(letter_id), letter_id)
        except (BusyError, DiskError, UnavailableError):
            raise
        except LongwatchError as error:
            verdict = Verdict("refused", str(error)[:MAX_DETAIL_CHARS])
        except Exception as error:  # One letter must not hold up all that are behind it for ever.
            log.error("a letter could not be delivered", exc_info=True)
            verdict = Verdict("refused", f"a bug in longwatch: {type(error).__name__}; see its log")
        self._staged.pop(letter_id, None)
        return verdict, bool(letter and not letter.message)

    async def _deliver(self, letter: Letter) -> None:
        starter, asker, wanted = self._service.starter, Asker(chat=letter.chat), letter.session
        if not (message := letter.message):
            await starter.make(wanted, asker)
            return
        stored, is_task = self._staged[letter.id], letter.host == ANY_HOST
        for file in letter.files[len(stored) :]:
            upload = self._service.messages.upload
            stored.append(await upload(None, file.name, file.mime, in_one_piece(file.data)))
        await starter.send_once(
            wanted,
            replace(message, attachments=(*message.attachments, *stored)),
            asker,
            may_make=is_task or bool(wanted.cwd or wanted.project),
            vet=None if is_task else partial(self._adjust, wanted.id or "", letter, asker),
            staged=[attachment.stored_name for attachment in stored],
        )

    async def _adjust(self, name: str, letter: Letter, asker: Asker) -> None:
        """The sender could not know that the session exists, so each wish is met or refused."""
        sessions = self._service.sessions
        found = await sessions.get_summary(name)
        if letter.made_at not in (None, found.created_at):
            raise BadRequestError(f"session {name} was removed and made again, in {found.cwd}")
        wanted = letter.session
        places = {os.path.realpath(place) for place in (found.cwd, found.repository) if place}
        directory = Path(
            os.path.realpath(existing_directory(wanted.cwd) if wanted.cwd else found.cwd)
        )
        is_in_repository = found.repository and directory.is_relative_to(found.repository)
        wants_worktree = bool(wanted.base or wanted.branch) or wanted.worktree
        if (
            wanted.project not in (None, found.project)
            or not (str(directory) in places or is_in_repository)
            or wants_worktree not in (None, bool(found.branch))
            or wanted.base not in (None, found.base)
            or wanted.branch not in (None, found.branch)
        ):
            raise BadRequestError(
                f"session {name} exists, in {found.cwd}, with another project, directory, "
                "worktree, base or branch than was asked for"
            )
        if wanted.provider and wanted.provider != found.provider.partition("/")[2]:
            await sessions.choose_agent(name, schemas.AgentChoice(name=wanted.provider), asker)
        if wanted.settings != schemas.SettingsChange():
            await sessions.change(name, schemas.SessionChange(settings=wanted.settings), asker)

    # These block.

    def _mark(self, in_hand: Path, letter_id: str) -> None:
        in_hand.rename(self._directory / letter_id)
        disk.sync_directory(self._directory)

    def _note_in_hand(self, letter: Letter) -> None:
        disk.make_directory(self._directory)
        message_id = (letter.message and letter.message.id) or ""
        noted = InHand(letter.id, letter.session.id or "", message_id)
        DELIVERY_FILE.write(self._in_hand(letter.id), noted)

    def _sweep(self) -> None:
        if (now := time.time()) - self._swept_at > 86400:
            self._swept_at = now
            for path in (self._directory / name for name in disk.list_names(self._directory)):
                if now - path.stat().st_mtime > MARKS_KEPT_SECONDS:
                    path.unlink()
