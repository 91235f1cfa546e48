"""Finds or makes the session that `ask` or `chat` talks to, and takes back one made in vain."""

import contextlib
import os
from typing import NamedTuple

from ...client import operations
from ...client.placement import Placement, origin_of, refuse_another, refuse_another_repository
from ...client.reconnect import read, retrying
from ...client.transport import ApiError, Json, host_path, session_path
from ...config.host_names import ANY_HOST, split
from ...errors import BadRequestError, ConflictError, LongwatchError, MissingError
from ..connection import Client
from ..inputs import directory_on
from ..options import setting_options
from ..options.worktree_options import is_elsewhere
from ..output.terminal import note
from ..session_names import Caution, NoSuchSessionError, listed

# Whatever anyone does with a session changes one of these.
_SIGNS_OF_USE = ("created_at", "state", "cursor", "title", "agent", "agents")


class Opened(NamedTuple):
    snapshot: Json
    is_new: bool  # True only if this very command made it.


def session_for_message(message_id: str) -> str:
    """The id of the session for a message that names none, so that a repeat finds the first."""
    import hashlib

    return hashlib.sha256(message_id.encode(errors="surrogateescape")).hexdigest()[:12]


def find_or_make(
    client: Client,
    name: str | None,
    provider: str | None,
    cwd: str | None,
    project: str | None,
    wanted: Json,
    placement: Placement,
    caution: Caution = Caution.CHANGING,
) -> Opened:
    """The named session, made if need be, or a new one. An old one is left as it is."""
    longer: list[str] = []
    if placement.is_worktree:  # Whoever asks for a worktree is naming a task, and not abbreviating.
        caution = Caution.EXACT
    host, own = split(name or "")
    if host == ANY_HOST and not own:
        raise BadRequestError("only `ask` and `schedule add` can leave the host open")
    if own or (name is not None and not host):
        assert name is not None
        try:
            whole = retrying(client, lambda: client.resolve(name, caution))
            return _existing(client, whole, cwd, project, placement)
        except NoSuchSessionError as error:
            longer = error.longer
            if host and not (cwd or project):
                raise MissingError(f"{error}; a new one needs --project or --cwd") from None
    where = directory_on(host, cwd) if cwd or not project else None
    try:
        made = operations.create(
            client,
            name,
            provider=provider,
            cwd=where,
            project=project,
            settings=wanted or None,
            **placement._asdict(),
        )
    except ApiError as error:
        if (
            not (name and own)
            or error.code != ConflictError.code
            or name not in client.session_ids(name, 1)
        ):
            raise
        return _existing(client, name, cwd, project, placement)  # Someone else made it meanwhile.
    if longer:
        note(f"{name} is a new session; if you meant {listed(longer)}, type the whole id")
    return Opened(made, is_new=True)


def adjusted(client: Client, opened: Opened, provider: str | None, wanted: Json) -> Json:
    """The session, with an agent of that provider and then with those settings."""
    before = after = opened.snapshot
    if opened.is_new:
        return before
    switch = session_path(before["id"], "agent")
    if is_switched := provider not in (None, before["provider"].partition("/")[2]):
        after = client.post(switch, name=provider, provider=provider)
    try:
        after = setting_options.change(client, after, wanted) if wanted else after
    except (LongwatchError, KeyboardInterrupt):
        if is_switched:
            try:
                client.post(switch, name=before["agent"])
            except LongwatchError:
                note(f"warning: session {before['id']} could not be switched back from {provider}")
        raise
    if is_switched:
        note(f"session {before['id']} now talks to {provider}, and no longer to {before['agent']}")
    return after


def remove_if_unused(client: Client, opened: Opened) -> bool:
    """Remove a session that this command made, unless someone has used it since."""
    if not opened.is_new:
        return False
    path = session_path(opened.snapshot["id"])
    with contextlib.suppress(LongwatchError):  # The caller has a more useful error to report.
        now = client.get(path)
        if all(now[key] == opened.snapshot[key] for key in _SIGNS_OF_USE):
            client.call("DELETE", path, if_unused="true")  # A message may arrive meanwhile.
            return True
    return False


def _existing(
    client: Client, name: str, cwd: str | None, project: str | None, placement: Placement
) -> Opened:
    snapshot = read(client, session_path(name))
    refuse_another(client, snapshot, placement)
    host = split(name)[0]
    directory = cwd and directory_on(host, cwd)
    if directory and host and directory.startswith("~"):
        directory = read(client, host_path(host, "folders"))["home"] + directory[1:]
    if directory and not _is_same(directory, snapshot["cwd"]):
        _check_origin(client, snapshot, directory)
    if placement.is_worktree and not (host or cwd or project) and is_elsewhere(snapshot):
        raise BadRequestError(
            f"session {name} has a worktree of {snapshot['repository']}, which you are not in; "
            "choose another name, or leave out --worktree and --base to go on with that session"
        )
    if not (host or cwd or project or client.exact):
        with contextlib.suppress(FileNotFoundError):  # A deleted directory is in no repository.
            refuse_another_repository(snapshot, os.getcwd(), "add --exact")
    if project and project != snapshot["project"]:
        raise BadRequestError(f"session {name} is not of the project {project}")
    return Opened(snapshot, is_new=False)


def _check_origin(client: Client, snapshot: Json, directory: str) -> None:
    """The `--cwd` that made a worktree may be given again."""
    name = snapshot["id"]
    if not snapshot["branch"]:
        raise BadRequestError(
            f"session {name} works in {snapshot['cwd']}, not in {directory}; "
            f"if it was moved, run `longwatch set {name} --cwd DIRECTORY`"
        )
    if not _is_same(directory, origin := origin_of(client, name)["directory"]):
        raise BadRequestError(f"session {name} has a worktree of {origin}, not of {directory}")


def _is_same(directory: str, other: str) -> bool:
    return os.path.realpath(directory) == os.path.realpath(other)
