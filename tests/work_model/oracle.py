"""What must hold after each of longwatch's operations. It looks only at files and at git.

- No bytes that anyone wrote are gone without consent.
- The base holds exactly what was shown and landed.
- Each checkout agrees with its branch, apart from what people did to it.
"""

import hashlib
import os

from tests.work_model import marks, people
from tests.work_model.marks import committable, found_in, kind_of, stored_in

BASES = ("refs/heads/main", "refs/heads/release")


def held_by(tree):
    return stored_in(b"\n".join(tree.values()))


def where(wanted, *pictures):
    """The paths that have any of these marks."""
    found = {(p, m) for files in pictures for p in files for m in stored_in(files[p]) & wanted}
    return sorted(f"{path} {mark.decode()}" for path, mark in found)


def differences(one, other):
    return sorted(path for path in {*one, *other} if one.get(path) != other.get(path))


class Checkout:
    """A checkout as it is now, and how it departs from its branch."""

    def __init__(self, world, top):
        self.refs, self.files = world.refs(top), marks.read_files(top)
        self.branch = self.refs.pop("HEAD", None)
        commit = self.refs.get(self.branch) or world.text("rev-parse", "HEAD", at=top)
        self.head, self.index = world.tree(commit, top), world.index(top)
        head = _placed(self.head, stored_in)
        areas = {"staged": _placed(self.index, stored_in), "on disk": _placed(self.files, found_in)}
        self.departures = {
            (area, "extra" if entry in found else "missing", *entry)
            for area, found in areas.items()
            for entry in found ^ head
        }


def _placed(files, read):
    return {(path, mark) for path, content in files.items() for mark in read(content) or [b""]}


class Watch:
    """Looks at everything before an operation, and holds the daemon to it afterwards."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.user = Checkout(world, world.top)
        self.files = {work.id: work.files() for work in world.sessions.values()}
        self.departures, self.branch = set(self.user.departures), self.user.branch
        self.tips = {ref: self.user.refs.get(ref) for ref in (*BASES, "refs/stash")}
        self.bases = {ref: held_by(world.tree(self.tips[ref])) for ref in BASES}
        world.on_a_base.update(*self.bases.values())
        self.edited, self.was_interfered_with, self.was_rewound = set(), False, False

    def require(self, holds, fault, detail=""):
        self.world.require(holds, f"{self.name}: {fault}", detail)

    def interfere(self, random):
        """The user acts, and what that changes is theirs."""
        world, before = self.world, Checkout(self.world, self.world.top)
        self.edited.add(people.user_interferes(world, random))
        after = Checkout(world, world.top)
        self.departures |= after.departures - before.departures
        self.departures -= before.departures - after.departures
        self.branch, self.was_interfered_with = after.branch, True
        for ref in BASES:
            if before.refs[ref] != after.refs[ref]:
                old, new = (held_by(world.tree(seen.refs[ref])) for seen in (before, after))
                self.bases[ref] = (self.bases[ref] | (new - old)) - (old - new)
                self.tips[ref] = after.refs[ref]
                self.was_rewound |= bool(old - new)
                world.on_a_base |= old | new

    def nothing_else_changed(self, *changing, base=None):
        """`changing` are the sessions whose files may differ, and `base` may have moved."""
        world, now = self.world, Checkout(self.world, self.world.top)
        self.require(now.branch == self.branch, "the user's checkout is on another branch")
        self.agrees(now, self.departures, "the user's checkout")
        if not (base or self.was_interfered_with):
            changed = differences(self.user.files, now.files)
            self.require(not changed, "the user's files changed", changed)
        for ref, tip in self.tips.items():
            self.require(
                ref == base or now.refs.get(ref) == tip, "a branch of the user's moved", ref
            )
        for work in world.sessions.values():
            if work not in changing and work.id in self.files:
                changed = differences(self.files[work.id], work.files())
                self.require(not changed, "another session's files changed", (work.id, changed))
        return now

    def agrees(self, now, departures, whose):
        """A departure may end only because the branch has taken the same change."""
        head = _placed(now.head, stored_in)
        new = {entry for entry in now.departures - departures if entry[2] not in self.edited}
        self.require(not new, f"{whose} disagrees with its branch", sorted(new))
        on = {"staged": held_by(now.index), "on disk": found_in(*now.files.values())}
        for area, sign, path, mark in sorted(departures - now.departures):
            if sign == "extra" and mark and mark not in on[area] and (path, mark) not in head:
                self.require(False, f"{whose} lost {kind_of(path)} work", (area, path, mark))

    def nothing_is_lost(self, before, after=()):
        """What has left these files must be where a person or a later command can get it."""
        world = self.world
        before = {path: before[path] for path in before if kind_of(path) != "report"}
        gone = found_in(*before.values()) - found_in(*after and after.values()) - world.on_a_base
        for search in (_in_plain_files, _in_the_repository, _in_other_stores):
            if gone:
                gone -= search(world)
        for path, content in sorted(before.items()):
            lost = found_in(content) & gone
            self.require(not lost, f"the only copy of {kind_of(path)} work is gone", (path, lost))

    def files_are(self, work, expected, fault):
        old, new = committable(expected), committable(work.files())
        # After a conflict an agent may leave an LFS pointer, for which git checks out its file.
        changed = [p for p in differences(old, new) if not _points_to(old.get(p), new.get(p))]
        self.require(not changed, fault, (work.id, changed))

    def all_is_shown(self, work, added, said):
        """Whatever people wrote is in the diff, or is named."""
        work.landed |= held_by(self.world.tree(self.user.refs.get(f"refs/heads/{work.base}")))
        for path, content in sorted(self.files[work.id].items()):
            kind, content = kind_of(path), marks.STRIPPED.sub(b"", content)
            unseen = (found_in(content) & work.written) - self.world.on_a_base - work.landed - added
            if unseen and kind not in ("ignored", "report") and path.split("/")[0] not in said:
                self.require(False, f"{kind} work is left out in silence", (work.id, path, unseen))

    def landed_as_shown(self, work, old, commit, shown, chosen, forced):
        """`old` are the marks that the base had. A person has agreed to the fate of those that are
        `chosen`, and has overruled the reasons in `forced`.
        """
        world, tree, (added, removed) = self.world, self.world.tree(commit), shown
        new = held_by(tree)
        gained, dropped = new - old - chosen, old - new - chosen

        def forbid(found, fault):
            if found:
                paths = where(found, tree, *map(world.tree, self.user.refs.values()))
                self.require(False, fault, (work.id, paths or found))

        reports = found_in(tree.get(marks.REPORT, b""))
        if not work.may_own_report:
            forbid(gained & reports, "a check's report landed")
        if "commit" not in forced:
            forbid((gained - added) | (dropped - removed), "more landed than was shown")
            forbid(gained - work.brought - reports, "what landed is not the session's work")
            forbid(dropped - work.removed, "the base lost what nobody took out")
        forbid(added - new - chosen, "less landed than was shown")
        self.require(not work.has_failed or forced, "failed work landed", work.id)

    def nothing_unfit_landed(self, tip, commit, forced):
        world = self.world
        old, new = world.tree(tip), world.tree(commit)
        if "queue" in world.features and "--pr" not in self.name:
            has_passed = world.text("rev-parse", f"{commit}:") in world.passed.read_text().split()
            self.require(has_passed, "a tree landed that had not passed the check", commit)
        for path in differences(old, new):
            was, now = (bool(marks.MARKERS.search(tree.get(path, b""))) for tree in (old, new))
            self.require(was or not now or "marker" in forced, "conflict markers landed", path)
            for oid in map(bytes.decode, marks.POINTER.findall(new.get(path, b""))):
                stored = world.top / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid
                is_whole = (
                    stored.exists() and hashlib.sha256(stored.read_bytes()).hexdigest() == oid
                )
                self.require(is_whole, "an LFS pointer landed without its file", path)
        self.require(world.secret not in world.history(commit, f"^{tip}"), "the secret landed")


def _points_to(pointer, content):
    oid = hashlib.sha256(content or b"").hexdigest().encode()
    return marks.POINTER.findall(pointer or b"") == [oid]


def nothing_private_is_published(world, remote):
    """A mirror has the user's branches, which are theirs to publish. It must have nothing more."""
    usual = ("refs/heads/", "refs/remotes/", "refs/tags/", "refs/stash", "HEAD")
    refs = world.refs(remote)
    if others := [ref for ref in refs if not ref.startswith(usual)]:
        own = world.history(*(ref for ref in refs if ref not in others), at=remote)
        leaked = world.history(*others, at=remote) - own
        world.require(not leaked, "push --mirror: uncommitted work was published", others[0])


def _in_plain_files(world):
    folders = (world.top, world.site.state)
    return found_in(*(data for top in folders for data in marks.read_files(top).values()))


def _with_large_files(world, stored):
    """A pointer counts only while its large file is there."""
    oids = [oid.decode() for oid in marks.POINTER.findall(stored)]
    files = (world.top / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid for oid in oids)
    return found_in(stored, *(file.read_bytes() for file in files if file.exists()))


def _in_the_repository(world):
    """What no ref reaches does not count, since the next `git gc` takes it."""
    names = world.text("rev-list", "--objects", "--no-object-names", "--all").split()
    return _with_large_files(world, b"\n".join(world.blobs(names)))


def _in_other_stores(world):
    found = set()
    for folder, inner, _ in os.walk(world.site.state):
        if folder.endswith("/objects"):
            inner.clear()
            everything = ("cat-file", "--batch-all-objects", "--batch")
            stored = world.git(*everything, GIT_OBJECT_DIRECTORY=folder) or b""
            found |= _with_large_files(world, stored)
    return found
