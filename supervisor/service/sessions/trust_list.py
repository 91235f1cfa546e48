"""Lists, grants and takes back trust in repositories. `policy/trust.py` has the rule."""

import os
import threading
from collections.abc import Callable

from msgspec import Struct

from longwatch.store import trusted
from longwatch.store.errors import StoreError
from longwatch.store.records import Moment, utc_now

from ...config.keys import Config
from ...errors import BadRequestError, DamagedError, DiskError, MissingError
from ...policy import trust
from .directories import existing_directory

MAX_TRUSTED = 10_000
_WRITING = threading.Lock()


class TrustRequest(Struct, forbid_unknown_fields=True):
    directory: str


class Trust(Struct):
    directory: str  # This is the top of a repository, or a folder that is in none.
    trusted_by: list[str]  # It is empty if nothing trusts the directory.


class TrustList(Struct):
    trusted: list[Trust]


def listed(config: Config) -> TrustList:
    """The projects, and what was granted. Each CLI keeps a list of its own besides."""
    roots = [trust.places_of(config, project.cwd)[0].root for project in config.projects.values()]
    return TrustList([_standing(config, root, []) for root in sorted({*roots, *_read(config)})])


def grant(config: Config, directory: str) -> Trust:
    root = trust.places_of(config, existing_directory(_whole(directory)))[0].root
    if (name := trust.as_text(root)) != root:
        raise BadRequestError(f"{name} has a name that is not UTF-8; rename it")

    def add(folders: dict[str, Moment]) -> None:
        if root not in folders and len(folders) >= MAX_TRUSTED:
            raise BadRequestError(f"{MAX_TRUSTED:,} folders are trusted already; revoke some")
        folders.setdefault(root, utc_now())

    _change(config, add)
    return _standing(config, root, [])


def revoke(config: Config, directory: str) -> Trust:
    """The directory may be gone. The answer says what else still trusts it."""
    place = trust.places_of(config, _whole(directory))[0]

    def remove(folders: dict[str, Moment]) -> None:
        if not (granted := folders.keys() & {place.directory, place.root}):
            others = _standing(config, place.root, list(config.providers)).trusted_by
            if above := folders.keys() & place.folders:
                raise MissingError(f"{place.root} is trusted as part of {min(above)}; revoke that")
            why = f"is trusted only by {' and '.join(others)}" if others else "is not trusted"
            raise MissingError(f"{place.root} {why}, so there is nothing here to revoke")
        for folder in granted:
            del folders[folder]

    _change(config, remove)
    return _standing(config, place.root, list(config.providers))


def _standing(config: Config, root: str, providers: list[str]) -> Trust:
    reasons = trust.reasons(config, trust.places_of(config, root), providers)
    return Trust(trust.as_text(root), list(reasons))


def _whole(directory: str) -> str:
    if "\0" in directory or not os.path.isabs(path := os.path.expanduser(directory)):
        raise BadRequestError(f"the directory {directory[:1000]!r} is not an absolute path")
    return path


def _read(config: Config) -> dict[str, Moment]:
    try:
        return trusted.read(config.state_dir)
    except (OSError, StoreError) as error:
        raise DamagedError(
            f"{error}. It grants no trust as it is; delete it, and trust the repositories again"
        ) from None


def _change(config: Config, change: Callable[[dict[str, Moment]], None]) -> None:
    with _WRITING:
        change(folders := _read(config))
        try:
            trusted.write(config.state_dir, folders)
        except OSError as error:
            raise DiskError(f"cannot write the list of trusted folders: {error}") from None
