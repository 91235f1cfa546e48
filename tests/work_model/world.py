"""The repository, the daemon, their two disks, and what the model knows of each session."""

import collections
import contextlib
import dataclasses
import itertools
import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.support.fake_github import FakeGitHub
from tests.support.site import LONGWATCH, PATIENCE, Site, eventually
from tests.work_model import marks

GIT_CONFIG = """
[user]
name = user
email = user@example.invalid
[init]
defaultBranch = main
defaultRefFormat = {ref_format}
[maintenance]
auto = false
[filter "strip"]
clean = sed '/^output /d'
smudge = cat
[filter "lfs"]
process = git-lfs filter-process
required = true
"""
# It fails for an eighth of all trees, and lists the others.
GATE = "tree=$({git} rev-parse HEAD:) && case $tree in [01]*) exit 1; esac && echo $tree >>{passed}"
# An older release opens pull requests with `gh`, and the present one asks it only for a token.
GH = """#!/bin/sh
case $2 in token) echo bot-token;; list) echo [];;
*) cat >/dev/null; echo https://pulls.invalid/1;; esac
"""


@dataclasses.dataclass
class Turn:
    before: dict
    after: dict | None = None
    is_troubled: bool = False  # It may have no snapshot.


@dataclasses.dataclass
class Work:
    """One session. The sets hold marks, and only what people do adds to them."""

    id: str
    top: Path
    base: str
    written: set = dataclasses.field(default_factory=set)  # These were first written here.
    brought: set = dataclasses.field(default_factory=set)  # These came by a write, or by git.
    removed: set = dataclasses.field(default_factory=set)
    received: set = dataclasses.field(default_factory=set)  # Its children landed these.
    landed: set = dataclasses.field(default_factory=set)  # These have been on its base.
    pushed: set = dataclasses.field(default_factory=set)  # Its pull request has changed these.
    turns: dict = dataclasses.field(default_factory=dict)
    last: Turn | None = None
    open: tuple | None = None  # The message, the agent's pipe, the turn and its check's result.
    before_undo: dict | None = None
    archived: dict | None = None  # These were its files.
    has_news: bool = False  # People have changed it since it last landed.
    may_own_report: bool = False  # No snapshot can show that the agent did not write it too.
    has_failed: bool = False
    is_uprooted: bool = False  # People have replaced its repository or its state.
    is_behind_its_branch: bool = False  # It was archived in a rebase, so it comes back merged.

    @property
    def path(self):
        return f"/sessions/{self.id}"

    def files(self):
        return marks.read_files(self.top)

    def inherit(self, other):
        self.written |= other.written
        self.brought |= other.brought
        self.removed |= other.removed
        self.may_own_report |= other.may_own_report


class World:
    def __init__(self, setting, features):
        self.site = site = Site("http://127.0.0.1:0")  # The stand-in agent asks no model.
        self.real_git, self.command = setting.git, setting.command
        if self.command != (LONGWATCH,):
            site.for_a_release()
        self.features, self.ill_luck = features, setting.ill_luck
        self.disks = {name: site.root / f"{name}-disk" for name in ("state", "repository")}
        for point in self.disks.values():
            point.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", point], check=True)
        self.top = site.work = self.disks["repository"] / "work"
        self.top.mkdir()
        (site.bin / "git-lfs").symlink_to(shutil.which("git-lfs"))
        (site.bin / "gh").write_text(GH), (site.bin / "gh").chmod(0o755)
        (site.home / ".gitconfig").write_text(GIT_CONFIG.format(ref_format=setting.ref_format))
        self.give_the_daemon(self.real_git)
        (people := site.root / "people").mkdir()
        (people / "git").symlink_to(self.real_git)
        self._env = site.env | {"PATH": f"{people}:{site.bin}", "GIT_EDITOR": ":"}
        site.configure(
            state_dir=str(self.disks["state"] / "state"),
            projects={"app": {"cwd": str(self.top), "worktree": True, "copy": [".env"]}},
            limits={"min_free_disk": "1MiB"},
        )
        if self.command == (LONGWATCH,):  # The model sends every message. No release has this key.
            site.configure(projects={"app": {"forge": {"rounds": 0}}})
        self.passed = site.root / "passed"
        if "queue" in features:
            self.passed.touch()
            check = GATE.format(git=self.real_git, passed=self.passed)
            site.configure(projects={"app": {"check": check}})
        self.forge = FakeGitHub(site.root / "origin", is_strict=False)
        self.forge.git_environment["PATH"] = str(people)  # An older git cannot read a reftable.
        self.sessions, self.backup, self.secret = {}, None, None
        self.numbers = itertools.count(1)
        self.on_a_base = set()  # These marks have been on a branch that work lands on.
        self.log, self.faults, self.tally = [], {}, collections.Counter()
        self._blobs, self._trees = {}, {}

    def close(self):
        try:
            for work in self.sessions.values():
                if work.open:
                    os.close(work.open[1])
            self.site.end_processes()
            subprocess.run(["umount", "--lazy", *self.disks.values()], check=True)
        finally:
            self.forge.shutdown(), self.forge.server_close()
            self.site.close()

    def new_mark(self):
        return marks.mark(next(self.numbers))

    def note(self, kind, detail=""):
        """Counts one step."""
        self.tally[kind] += 1
        self.log.append(f"{len(self.log) + 1:4} {kind}: {detail}")

    def require(self, holds, fault, detail=""):
        """The story goes on after a fault, so that one does not hide the next."""
        if not holds:
            self.faults.setdefault(fault, (len(self.log), str(detail)[:400]))

    # The daemon

    def give_the_daemon(self, git):
        (new := self.site.bin / "git.new").symlink_to(git)
        new.replace(self.site.bin / "git")

    def start(self):
        self.site.start(self.command)
        if "queue" in self.features:  # A check that was cut off goes on, and is no child of ours.
            eventually(lambda: not any(map(self._goes_on, self.site.get("/queue")["entries"])))
        self.settle()

    def _goes_on(self, entry):
        host = self.sessions.get(entry["landing"]["onto_session"])
        return entry["landing"]["is_under_way"] and not (host and host.open)

    def settle(self):
        """Waits until the daemon has nothing to do, so that a seed goes the same way each time."""
        deadline, calm = time.monotonic() + PATIENCE, 0
        while (calm := 0 if self._is_busy() else calm + 1) < 3:
            assert time.monotonic() < deadline, "the daemon never came to rest"
            time.sleep(0.001 if calm else 0.02)

    def _is_busy(self):
        if self.site.daemon.poll() is not None:
            return False
        try:
            for thread in os.scandir(f"/proc/{self.site.daemon.pid}/task"):
                if _read(f"{thread.path}/stat").rpartition(b") ")[2][:1] != b"S":
                    return True
                children = _read(f"{thread.path}/children").decode().split()
                if any(_read(f"/proc/{child}/comm").startswith(b"git") for child in children):
                    return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        return False

    # git, as people run it

    def git(self, *arguments, at=None, input=b"", check=False, **variables):
        """Its output, or None if it fails, as the commands of people may."""
        at = at or self.top
        env = self._env | {"GIT_CEILING_DIRECTORIES": str(at.parent)} | variables
        command = [self.real_git, "-C", at, *arguments]
        ran = subprocess.run(command, env=env, input=input, capture_output=True, timeout=PATIENCE)
        assert not (check and ran.returncode), (arguments, ran.stderr)
        return None if ran.returncode else ran.stdout

    def text(self, *arguments, **options):
        return (self.git(*arguments, **options) or b"").decode().strip()

    def refs(self, at=None):
        """The commit of each ref. "HEAD" has the name of the branch that is checked out."""
        found = {}
        listing = self.text("for-each-ref", "--format=%(objectname)%(HEAD)%(refname)", at=at)
        for line in listing.splitlines():
            found[line[41:]] = line[:40]
            if line[40] == "*":
                found["HEAD"] = line[41:]
        return found

    def blobs(self, names, at=None):
        """The bytes of each object."""
        if unknown := {name for name in names if name not in self._blobs}:
            asked = "\n".join(unknown).encode()
            output, place = self.git("cat-file", "--batch", at=at, input=asked) or b"", 0
            while place < len(output):
                start = output.index(b"\n", place) + 1
                name, *facts = output[place:start].decode().split()
                place = start if len(facts) < 2 else start + int(facts[1]) + 1
                if len(facts) == 2:
                    self._blobs[name] = output[start : place - 1]
        return [self._blobs.get(name, b"") for name in names]

    def _listed(self, listing, column, at):
        entries = [line.split(b"\t", 1) for line in (listing or b"").split(b"\0")[:-1]]
        names = {
            os.fsdecode(path): facts.split()[column].decode()
            for facts, path in entries
            if not facts.startswith(b"160000")
        }
        return dict(zip(names, self.blobs(names.values(), at), strict=True))

    def tree(self, commit, at=None):
        if commit and commit not in self._trees:
            self._trees[commit] = self._listed(self.git("ls-tree", "-rz", commit, at=at), 2, at)
        return self._trees.get(commit, {})

    def index(self, at):
        return self._listed(self.git("ls-files", "-sz", at=at), 1, at)

    def history(self, *span, at=None):
        """The marks in any version of any file."""
        names = self.text("rev-list", "--objects", "--no-object-names", *span, "--", at=at).split()
        return marks.stored_in(b"\n".join(self.blobs(names, at)))

    @contextlib.contextmanager
    def as_people(self, work):
        """Whatever comes or goes in this worktree meanwhile does so with their consent."""
        before = marks.found_in(*work.files().values())
        yield
        after = marks.found_in(*work.files().values())
        work.brought |= after - before
        work.removed |= before - after
        work.has_news = True


def _read(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
