"""Which sessions descend from which. Everything here blocks."""

import contextlib
from collections import defaultdict

from . import catalog
from .catalog import Meta
from .errors import StoreError
from .layout import Layout


def of(layout: Layout, session_id: str, with_reviewers: bool = True) -> list[str]:
    """The session and all below it, each before its own children. It reads every session."""
    below, root = defaultdict[str, list[tuple[str, Meta]]](list), None
    for name in layout.session_ids():
        with contextlib.suppress(StoreError, OSError):
            meta = catalog.read_meta(layout, name)
            root = meta if name == session_id else root
            if above := meta.parent or meta.reviewer_of * with_reviewers:
                below[above].append((name, meta))
    family = [(session_id, root)] if root else []
    for name, meta in family:
        family += [pair for pair in below.pop(name, ()) if _is_older(meta, pair[1])]
    return [name for name, _ in family] or [session_id]


def ancestors(layout: Layout, session_id: str) -> set[str]:
    """A reviewer has none, so that no agent reaches it."""
    found: set[str] = set()
    with contextlib.suppress(StoreError):
        child = catalog.read_meta(layout, session_id)
        while child.parent and child.parent not in found:
            if not _is_older(parent := catalog.read_meta(layout, child.parent), child):
                break
            found.add(child.parent)
            child = parent
    return found


def _is_older(parent: Meta, child: Meta) -> bool:
    """Otherwise it has only taken the name of a parent that was removed."""
    return parent.created_at <= child.created_at
