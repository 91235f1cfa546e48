"""`uploads/`: attachments, under names of our own. The sender's name is only a label."""

import contextlib
import mimetypes
import os
import re
import time
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from . import disk
from .errors import NotFoundError
from .layout import Layout, is_id
from .records import Attachment, new_id

MAX_NAME_CHARS = 255
STAGED_SECONDS = 7 * 86400


class Upload:
    """A file on its way in. It has no name that anyone could use until `finish`.

    With no session it is staged, for one that is yet to be made.
    """

    def __init__(self, layout: Layout, session_id: str | None, name: str, mime: str = "") -> None:
        label = PurePosixPath(name.replace("\\", "/")).name
        label = "".join(filter(str.isprintable, label))[-MAX_NAME_CHARS:] or "file"
        suffix = PurePosixPath(label).suffix.lower()
        # The CLIs tell a file's kind by its suffix.
        stored_name = new_id() + (suffix if re.fullmatch(r"\.[a-z0-9]{1,10}", suffix) else "")
        mime = clean_mime(mime, stored_name)
        directory = layout.staged if session_id is None else layout.uploads(session_id)
        if not directory.parent.is_dir():
            raise NotFoundError(f"there is no session {session_id}")
        disk.make_directory(directory)
        self.size = 0
        self._path = directory / stored_name
        url = upload_url(session_id, stored_name) if session_id else ""
        self._attachment = Attachment(label, stored_name, url, str(self._path), mime)
        layout.sessions.mkdir(disk.DIRECTORY_MODE, exist_ok=True)
        layout.uploading.mkdir(disk.DIRECTORY_MODE, exist_ok=True)
        self._temporary = disk.temporary_name(layout.uploading / stored_name)
        self._fd = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, disk.FILE_MODE)

    def write(self, data: bytes) -> None:
        disk.write_all(self._fd, data)
        self.size += len(data)

    def finish(self) -> Attachment:
        disk.sync_descriptor(self._fd)
        attachment = replace(self._attachment, size=self.size)
        # The record goes first, so that a crash cannot leave a large file that nothing names.
        disk.write_json(record_of(self._path), attachment)
        os.rename(self._temporary, self._path)
        disk.sync_directory(self._path.parent)
        return attachment

    def close(self) -> None:
        os.close(self._fd)
        self._temporary.unlink(missing_ok=True)


def upload_url(session_id: str, stored_name: str) -> str:
    return f"/v1/sessions/{session_id}/uploads/{stored_name}"


def clean_mime(claimed: str, name: str) -> str:
    """It is sent back as a header."""
    if re.fullmatch(r"[\w.+-]{1,60}/[\w.+-]{1,100}", claimed, re.ASCII):
        return claimed
    return mimetypes.guess_type(name)[0] or "application/octet-stream"


def find_upload(layout: Layout, session_id: str, stored_name: str) -> Attachment:
    path = layout.uploads(session_id) / stored_name
    if not is_id(stored_name) or not (record := record_of(path)).exists():
        raise NotFoundError(f"session {session_id} has no upload {stored_name[:140]!r}")
    # The state directory may have moved since.
    found = replace(disk.read_json(record, Attachment), stored_name=stored_name, abs_path=str(path))
    if not path.is_file():
        raise NotFoundError(f"the upload {stored_name} of session {session_id} has been deleted")
    if (size := path.stat().st_size) < found.size:
        raise NotFoundError(f"the upload {stored_name} has only {size} of its {found.size} bytes")
    return replace(found, mime=clean_mime(found.mime, stored_name))


def find_staged(layout: Layout, stored_name: str) -> Attachment:
    source = layout.staged / stored_name
    if not is_id(stored_name) or not source.is_file():
        raise NotFoundError(f"the upload {stored_name[:140]!r} is not staged; attach it again")
    return replace(disk.read_json(record_of(source), Attachment), abs_path=str(source))


def adopt_staged(layout: Layout, session_id: str, stored_name: str) -> None:
    """Copy a staged upload into a session. It stays staged, in case the session is given up."""
    target, url = layout.uploads(session_id) / stored_name, upload_url(session_id, stored_name)
    if is_id(stored_name) and target.exists():  # An earlier try may have died before its sync.
        return disk.sync_directory(target.parent)
    staged, source = find_staged(layout, stored_name), layout.staged / stored_name
    disk.make_directory(target.parent)
    disk.write_json(record_of(target), replace(staged, url=url, abs_path=str(target)))
    disk.copy_file(source, target, staged.size)


def hand_down(
    attachment: Attachment, staging: Layout, layout: Layout, session_id: str
) -> Attachment:
    """Record an upload that was copied into a session, which is to move from `staging`."""
    name = attachment.stored_name
    path = layout.uploads(session_id) / name
    attachment = replace(attachment, url=upload_url(session_id, name), abs_path=str(path))
    disk.write_json(record_of(staging.uploads(session_id) / name), attachment)
    return attachment


def discard_staged(layout: Layout, stored_name: str) -> None:
    for path in (source := layout.staged / stored_name, record_of(source)):
        with contextlib.suppress(OSError):  # It expires in time.
            path.unlink()


def expire_staged(layout: Layout) -> None:
    for name in disk.list_names(layout.staged):
        with contextlib.suppress(OSError):
            if time.time() - (path := layout.staged / name).stat().st_mtime > STAGED_SECONDS:
                path.unlink()


def record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")
