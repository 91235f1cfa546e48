"""The conflicts that are still in a session's files. Everything here blocks.

Markers are found in the files. A conflict with no markers is found by making each merge with the
base again, so it is also known in a fork, and after a merge that the agent made itself. The
merge that brings a worktree back has no commit, so its conflicts are stored.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Landings, StoredClash
from longwatch.store.worktrees.snapshots import Snapshot

from . import tree_merges
from .git import Git, fields, shown
from .tree_merges import OUR_LABEL, THEIR_SUFFIX, Clash, Merged
from .trees import Version, versions_in

Side = Literal["session", "base"]

MERGE_BASE = "Merge-base: "  # In the message of our own merges, it names the base that was used.
ANY_MARKER = "^(<{7,}|[|]{7,}|>{7,}) "
# git chooses the label of the middle part, and not all of its versions choose alike.
OUR_MARKER = (
    f"^(<{{7,}} {OUR_LABEL}|[|]{{7,}} (constructed merge base|0{{7}})|>{{7,}} [^ ]+{THEIR_SUFFIX})"
)


class Choice(Struct, frozen=True, kw_only=True):
    """A file whose conflict has no markers, so a person must say which side to keep."""

    path: str
    in_session: bool  # If not, keeping that side deletes the file.
    in_base: bool


def marked_files(git: Git, base: str, tree: str, marker: str) -> tuple[str, ...]:
    """The files that have gained such a marker."""

    def has_marker(path: str) -> bool:  # A diff also matches where a marker was taken away.
        return git.succeeds("grep", "-qE", marker, tree, "--", f":(literal){path}")

    plain = ("-r", "-z", "--name-only", "-M", "--text", "--no-textconv", "--diff-filter=d")
    differing = fields(git.bytes("diff-tree", *plain, f"-G{marker}", base, tree))
    return tuple(shown(path) for path in differing if has_marker(path))


def remember(layout: Layout, session_id: str, clashes: Collection[Clash]) -> None:
    """It comes before the merge is written to the files, and can be repeated."""
    if not clashes:
        return
    known = landings.read_landings(layout, session_id)
    new = (StoredClash(quote(os.fsencode(c.path)), c.ours, c.theirs, c.left) for c in clashes)
    by_path = {clash.path: clash for clash in (*known.clashes, *new)}
    landings.write_landings(layout, session_id, replace(known, clashes=tuple(by_path.values())))


def earlier_clashes(git: Git, files: Snapshot, known: Landings, name: str) -> tuple[Clash, ...]:
    """In each, `ours` is the file as it now is, if anyone has changed it since the merge."""
    pushed = git.find(known.pushed)  # A push needed the same choices.
    older = [f"^{commit}" for commit in (files.base, pushed) if commit]
    merges = git.text("rev-list", "--merges", "--reverse", files.head, *older, "--").split()
    if known.handed_over:  # The agent may have squashed that merge away.
        handed = git.find(known.handed_over.commit)
        merges = [handed] * (bool(handed) and handed not in merges) + merges
    clashes = {clash.path: clash for clash in _remembered(git, known)}
    clashes |= {c.path: c for commit in merges for c in _clashes_of(git, commit, files.base, name)}
    now = versions_in(git, files.tree) if clashes else {}
    return tuple(
        clash if now.get(path) == clash.left else clash._replace(ours=now.get(path))
        for path, clash in clashes.items()
    )


def unchosen(clashes: Iterable[Clash], keep: Mapping[str, Side]) -> tuple[Choice, ...]:
    return tuple(
        Choice(path=shown(clash.path), in_session=bool(clash.ours), in_base=bool(clash.theirs))
        for clash in clashes
        if shown(clash.path) not in keep
    )


def settled(git: Git, tree: str, clashes: Iterable[Clash], keep: Mapping[str, Side]) -> str:
    """The tree with the side that was chosen for each."""
    chosen = {c.path: c.ours if keep[shown(c.path)] == "session" else c.theirs for c in clashes}
    return tree_merges.with_versions(git, tree, chosen)


def settled_merge(git: Git, merged: Merged, keep: Mapping[str, Side]) -> str:
    """Its tree, or nothing if it has markers or lacks a choice."""
    if unchosen(merged.clashes, keep) or len(merged.conflicts) > len(merged.clashes):
        return ""
    return settled(git, merged.tree, merged.clashes, keep)


def _remembered(git: Git, known: Landings) -> Iterator[Clash]:
    for stored in known.clashes:
        sides = (stored.ours, stored.theirs, stored.left)
        ours, theirs, left = (Version(*side) if side else None for side in sides)
        if ours and not git.find(ours.blob):  # It was never committed.
            ours = left
        yield Clash(os.fsdecode(unquote_to_bytes(stored.path)), ours, theirs, left)


def _clashes_of(git: Git, commit: str, base: str, name: str) -> tuple[Clash, ...]:
    header, _, message = shown(git.bytes("cat-file", "commit", commit)).partition("\n\n")
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    if len(parents) != 2 or not git.is_ancestor(parents[1], base):
        return ()
    used = re.findall(rf"^{MERGE_BASE}([0-9a-f]+)$", message, re.MULTILINE)
    shared = git.find(*used[:1]) or git.merge_base(*parents)
    return tree_merges.merge(git, shared, parents[0], parents[1], name).clashes if shared else ()
