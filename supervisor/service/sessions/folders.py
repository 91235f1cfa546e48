"""Where a new session might work."""

import contextlib
import os
from itertools import islice

from msgspec import Struct

from longwatch.store import catalog
from longwatch.store.errors import StoreError

from ...config.keys import Config
from ...errors import BadRequestError
from .directories import existing_directory
from .listing_cache import ListingCache, id_in

SESSIONS_LOOKED_AT = 200
MAX_RECENT = 20


class ProjectFolder(Struct):
    name: str
    provider: str  # Its sessions get this one, unless they name another.
    worktree: bool
    base: str


class Folders(Struct):
    recent: list[str]  # The latest comes first. A worktree counts as its repository.
    projects: list[ProjectFolder]
    default: str | None  # A session that names no directory works here.
    home: str


def describe(listing: ListingCache, config: Config) -> Folders:
    """It blocks."""
    projects = [
        ProjectFolder(name, own.provider or config.default_provider, own.worktree, own.base or "")
        for name, own in config.projects.items()
    ]
    default = None
    with contextlib.suppress(BadRequestError):
        default = existing_directory("")
    return Folders(_recent(listing), projects, default, os.path.expanduser("~"))


def _recent(listing: ListingCache) -> list[str]:
    found = dict[str, None]()
    for key in islice(listing.most_recent(), SESSIONS_LOOKED_AT):
        with contextlib.suppress(StoreError, OSError):
            meta = catalog.read_meta(listing.layout, id_in(key))
            if not meta.project:
                found[meta.worktree.repository if meta.worktree else meta.cwd] = None
    return [folder for folder in found if os.path.isdir(folder)][:MAX_RECENT]
