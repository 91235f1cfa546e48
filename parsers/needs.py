"""What a confined CLI needs of the user's files and of the network."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, field

from .installation import Installation
from .wire import Json, as_object

# Each is one of `Needs.folders`, and a glob below it whose `*` stays within one segment.
ConversationFiles = tuple[tuple[str, str], ...]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HOST = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+")
_URL = re.compile(r"https?://[^/{}$\s]+(/|\Z)")
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=[ \t]*["']?([^"'\s#]*)""", re.MULTILINE)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@(\S+\.md)\b")
MAX_IMPORTS = 50


class Needs(Struct, frozen=True, kw_only=True):
    """All paths are absolute, and any of them may not exist."""

    # The CLI keeps its conversations in these. The session gets an empty private one at each path.
    folders: tuple[str, ...] = ()
    # These files and folders of the user's are shown read-only. None holds a conversation.
    reads: tuple[str, ...] = ()
    # These files are shown writable, since the CLI refreshes its tokens in place.
    logins: tuple[str, ...] = ()
    # The session gets this text at each path before each start, in place of the user's file.
    copies: dict[str, str] = field(default_factory=dict)
    # The user's own settings name these URLs for the model, so they may be local or private.
    services: tuple[str, ...] = ()
    # The maker serves the model and refreshes the login on these, given as "name" or "*.name".
    hosts: tuple[str, ...] = ()
    # The CLI tries these for telemetry or updates, so a refusal is not worth a report.
    quiet_hosts: tuple[str, ...] = ()
    # The CLI needs these variables when it is confined. The user's own values win.
    environment: dict[str, str] = field(default_factory=dict)


def joined(*parts: Needs) -> Needs:
    """The sum of these, less what a bad setting has made into no absolute path or no host."""
    hosts = _once(host for part in parts for host in part.hosts if _HOST.fullmatch(host))
    return Needs(
        folders=_paths(path for part in parts for path in part.folders),
        reads=_paths(path for part in parts for path in part.reads),
        logins=_paths(path for part in parts for path in part.logins),
        copies={
            path: text
            for part in parts
            for given, text in part.copies.items()
            for path in _paths([given])
            if text
        },
        services=_once(url for part in parts for url in part.services if _URL.match(url)),
        hosts=hosts,
        quiet_hosts=_once(host for part in parts for host in part.quiet_hosts if host not in hosts),
        environment={name: value for part in parts for name, value in part.environment.items()},
    )


def _once(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _paths(paths: Iterable[str]) -> tuple[str, ...]:
    return _once(posixpath.normpath(path) for path in paths if path.startswith("/"))


def files_of(conversation_id: str, folder: str, *globs: str) -> ConversationFiles:
    """A confined agent reports its own id, so only a plain UUID may become part of a path."""
    if not _UUID.fullmatch(conversation_id):
        return ()
    return tuple((path, glob) for path in _paths([folder]) for glob in globs)


def below(folder: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names)


def in_home(installation: Installation, *names: str) -> tuple[str, ...]:
    return below(installation.environment.get("HOME", "").rstrip("/"), *names)


def resolved(installation: Installation, folder: str, path: str) -> str:
    """A path as a file in `folder` gives it: absolute, relative, or from `~/`."""
    full = in_home(installation, path[2:])[0] if path.startswith("~/") else path
    return posixpath.normpath(posixpath.join(folder, full))


def values_of(given: Mapping[str, object], *names: str) -> tuple[str, ...]:
    """The texts under these names, less those that are unset or empty."""
    return tuple(value for value in map(given.get, names) if value and isinstance(value, str))


def nested(settings: Json, *keys: str) -> Json:
    for key in keys:
        settings = as_object(settings.get(key))
    return settings


def only_of(project: Sequence[str], entries: object) -> Json:
    """What a table of all the user's projects says of this one."""
    return {path: entry for path, entry in as_object(entries).items() if path in project}


def dotenv(installation: Installation, path: str) -> dict[str, str]:
    return dict(_ASSIGNMENT.findall(installation.read(path)))


def with_imports(installation: Installation, instructions: str) -> tuple[str, ...]:
    """A file of instructions, and the Markdown files that it takes in with `@path`."""
    found = [instructions]
    for path in found:
        for name in _IMPORT.findall(_CODE.sub("", installation.read(path))):
            imported = resolved(installation, posixpath.dirname(path), name)
            if imported not in found and len(found) <= MAX_IMPORTS:
                found.append(imported)
    return tuple(found)


def flag_value(installation: Installation, flag: str) -> str:
    """What the command last gives this flag, as `--flag=value` or as two words."""
    values = re.findall(rf"\0{re.escape(flag)}[=\0]([^\0]*)", "\0".join(installation.command))
    return str(values[-1]) if values else ""
