"""Finds or makes the session that `ask` or `chat` talks to, and takes back one made in vain."""

import contextlib
import os
from typing import NamedTuple

import click

from ...client import operations
from ...client.placement import (
    Placement,
    origin_of,
    refuse_another,
    refuse_another_repository,
    refuse_other_dependencies,
)
from ...client.reconnect import read, retrying
from ...client.transport import ApiError, Json, host_path, session_path
from ...config.host_names import ANY_HOST, split
from ...errors import BadRequestError, ConflictError, LongwatchError, MissingError
from ...wording.text import plural
from ..connection import Client
from ..group import (
    complete_project,
    complete_session,
    cwd_option,
    exact_option,
    gathered,
    provider_option,
    warn_if_empty,
)
from ..inputs import directory_on
from ..options import setting_options
from ..options.worktree_options import is_elsewhere, worktree_options
from ..output.terminal import note
from ..session_names import Caution, NoSuchSessionError, listed

COMMIT_CHARS = 12
# Whatever anyone does with a session changes one of these.
_SIGNS_OF_USE = ("created_at", "state", "cursor", "title", "agent", "agents")


class Choice(NamedTuple):
    """What a command's flags say of the session that it is to work in."""

    session: str | None
    host: str | None
    provider: str | None
    cwd: str | None
    project: str | None
    placement: Placement
    wanted: Json
    lands: bool = False  # A new session then needs a worktree.
    after: tuple[str, ...] = ()  # These are whole names.

    def on_host(self, session: str | None) -> str | None:
        """The name with its host. With no session it is `HOST:`, which asks for a new one."""
        if self.host == "":  # An unset shell variable must not start the work here.
            raise click.UsageError("--host is empty")
        if self.host is None:
            return session
        named, own = split(session or "")
        if named not in ("", self.host):
            raise click.UsageError(f"the session is on {named}, and not on --host {self.host}")
        return f"{self.host}:{own}"

    def fields(self, host: str, *, may_exist: bool = False) -> Json:
        """The API's fields for a new session on that host. One that may exist needs no place."""
        has_directory = self.cwd or not (self.project or may_exist)
        placement = self.placement
        if self.lands and placement.worktree is None:
            placement = placement._replace(worktree=True)
        return (
            placement._asdict()
            | {
                "provider": self.provider,
                "cwd": directory_on(host, self.cwd) if has_directory else None,
                "project": self.project,
                "settings": self.wanted,
            }
            | ({"after": [n.removeprefix(f"{host}:") for n in self.after]} if self.after else {})
        )


options = gathered(
    "choice",
    lambda take: Choice(*map(take, Choice._fields[:-2])),
    click.option(
        "-s",
        "--session",
        metavar="SESSION",
        shell_complete=complete_session,
        help="Go on with this session, or make it. It may be abbreviated.",
    ),
    exact_option,
    click.option(
        "--host",
        metavar="NAME",
        help="The host of the fleet that the session is on, or `any` for one that has room.",
    ),
    provider_option,
    cwd_option,
    click.option(
        "-p",
        "--project",
        metavar="NAME",
        shell_complete=complete_project,
        callback=warn_if_empty,
        help="As named in the config.",
    ),
    worktree_options,
    setting_options.options,
)


class Opened(NamedTuple):
    snapshot: Json
    is_new: bool  # True only if this very command made it.


def session_for_message(message_id: str) -> str:
    """The id of the session for a message that names none, so that a repeat finds the first."""
    import hashlib

    return hashlib.sha256(message_id.encode(errors="surrogateescape")).hexdigest()[:12]


def find_or_make(
    client: Client, name: str | None, choice: Choice, caution: Caution = Caution.CHANGING
) -> Opened:
    """The named session, made if need be, or a new one. An old one is left as it is."""
    longer: list[str] = []
    # Whoever asks for a worktree is naming a task, and not abbreviating.
    if choice.placement.is_worktree or choice.lands or choice.after or "review" in choice.wanted:
        caution = Caution.EXACT
    host, own = split(name or "")
    if host == ANY_HOST and not own:
        raise BadRequestError("only `ask` and `schedule add` can leave the host open")
    if own or (name is not None and not host):
        assert name is not None
        try:
            whole = retrying(client, lambda: client.resolve(name, caution))
            return _existing(client, whole, choice)
        except NoSuchSessionError as error:
            longer = error.longer
            if host and not (choice.cwd or choice.project):
                raise MissingError(f"{error}; a new one needs --project or --cwd") from None
    try:
        made = operations.create(client, name, **choice.fields(host))
    except ApiError as error:
        is_taken = own and error.code == ConflictError.code
        if not (name and is_taken and name in client.session_ids(name, 1)):
            raise
        return _existing(client, name, choice)  # Someone else made it meanwhile.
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


def introduce(client: Client, opened: Opened) -> None:
    """Say what a new session's worktree holds, if it has one."""
    summary = opened.snapshot
    if not (opened.is_new and summary["branch"]) or summary["after"]:
        return
    with contextlib.suppress(ApiError):  # The work is under way, and matters more.
        origin = origin_of(client, summary["id"])
        commit, base = origin["base_commit"][:COMMIT_CHARS], summary["base"]
        start = f"commit {commit}" if base == commit else f"{base} at {commit}"
        if found_at := origin.get("continued_at", "")[:COMMIT_CHARS]:
            note(f"continued the branch {summary['branch']} at {found_at}; its base is {start}")
        else:
            note(f"made the branch {summary['branch']} from {start}")
        for failure in origin.get("notes", ()):
            note(f"warning: {failure}")
        if count := origin.get("behind"):
            note(
                f"warning: {base} is {plural(count, 'commit')} behind {origin['upstream']}; "
                f"pull it, or start from there with --base {origin['upstream']}"
            )
        if count := origin["uncommitted"]:
            note(
                f"warning: {summary['repository']} has uncommitted changes in "
                f"{plural(count, 'path')}, which the worktree does not have"
            )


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


def _existing(client: Client, name: str, choice: Choice) -> Opened:
    cwd, project, placement = choice.cwd, choice.project, choice.placement
    snapshot = read(client, session_path(name))
    refuse_another(client, snapshot, placement)
    refuse_other_dependencies(client, snapshot, choice.after)
    host = split(name)[0]
    directory = cwd and directory_on(host, cwd)
    if directory and host and directory.startswith("~"):
        directory = read(client, host_path(host, "folders"))["home"] + directory[1:]
    if directory and not _is_same(directory, snapshot["cwd"]):
        _check_origin(client, snapshot, directory)
    if placement.is_worktree and not (host or cwd or project) and is_elsewhere(snapshot):
        raise BadRequestError(
            f"session {name} has a worktree of {snapshot['repository']}, which you are not in; "
            "name another with -s, or leave out --worktree, --base and --branch to go on with it"
        )
    if not (host or cwd or project or client.exact):
        with contextlib.suppress(FileNotFoundError):  # A deleted directory is in no repository.
            refuse_another_repository(snapshot, os.getcwd(), "add --exact")
    if project and project != snapshot["project"]:
        raise BadRequestError(
            f"session {name} is not of the project {project}; name another with -s"
        )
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
