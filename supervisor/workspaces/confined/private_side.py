"""Reads and updates a git directory that an agent can write. Everything here blocks.

Its config may name any program, so git runs there only inside walls. All that it says is doubted:
names are checked, and objects reach the repository only through git's own strict check.
"""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from longwatch.store import disk
from longwatch.store.records import new_id
from longwatch.store.worktrees.private_git import Synced

from ...processes.confinement import beneath, toolchains
from ...processes.confinement.bubblewrap import confined, with_a_parent
from ...processes.confinement.mounts import MountPlan
from ...processes.confinement.walls import INSIDE, Folder, Mount, Walls
from ...processes.launch import SHELL, Launch
from ...processes.process import tail_of
from .. import folders, lfs
from ..git import GIT_SECONDS, PRIVATELY, Git, GitError

GIVEN, BORROWED = f"{INSIDE}/git", f"{INSIDE}/repository"
MAX_HEADER_LINES = 200
MAX_FOLDERS_WATCHED = 10_000
_NAME = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}

# git writes to the index as it makes the tree, so it gets a copy.
_STAGED = (
    'cp -p "$GIT_DIR/index" /tmp/index 2>/dev/null && GIT_INDEX_FILE=/tmp/index git write-tree'
)
# The arguments are commits whose history the repository has. The first is the last HEAD.
# It also says whether the branch in $WATCHED is gone.
_READ = f"""
head=$(git rev-parse -q --verify HEAD) || git rev-parse --git-dir >/dev/null || exit
tree=$({_STAGED} 2>/dev/null)
if [ -z "$tree" ] && [ -n "$(git ls-files -u 2>/dev/null)" ]; then echo conflicts; fi
echo "head $head"; echo "tree $tree"; echo "ref $(git symbolic-ref -q HEAD)"
for name in {" ".join(_OPERATIONS)}; do [ -e "$GIT_DIR/$name" ] && echo "operation $name"; done
[ -z "$WATCHED" ] || git show-ref -q --verify "$WATCHED" || echo gone
git for-each-ref --count=100 --format='other %(objectname) %(refname)' \\
    ${{head:+--no-merged=$head}} --sort=-committerdate refs/heads refs/stash
[ -z "$head" ] || git for-each-ref --count=50 --format='within %(objectname)' \\
    --merged=$head --sort=-committerdate refs/heads
git log -g -100 --format='%H %gs' HEAD -- 2>/dev/null | while read -r commit action; do
    [ "$commit" = "$1" ] && break
    case $action in merge*|pull*|rebase*|"commit (merge)"*) echo merged; break;; esac
done
echo
{{ for each in $head $tree; do echo "$each"; done; for each; do echo "^$each"; done; }} |
    git pack-objects -q --revs --local --stdout
"""
# The arguments are the HEAD and the staged tree that it must still have, whether to replace its
# index, and a ref and a commit if HEAD is to move. While we hold git's own lock, nothing commits.
# If any ref of a list cannot be updated, it says where each of them is.
_UPDATE = f"""
cd "$GIT_DIR" || exit
cp -fPR {GIVEN}/always/. .
for list in {GIVEN}/deleted {GIVEN}/moved; do
    git update-ref --stdin <$list && continue
    while read -r line; do echo "$line" | git update-ref --stdin; done <$list
    while read -r _ ref _; do
        echo "at $ref $(git rev-parse -q --verify "$ref")" || exit
    done <$list
done
[ -n "$3" ] || exit 0
if [ -e longwatch-updating ]; then rm -f index.lock; fi
(set -C; : >index.lock) || {{ echo busy; exit; }}
: >longwatch-updating
trap 'rm -f index.lock longwatch-updating' EXIT
if [ "$(git rev-parse -q --verify HEAD)" != "$1" ] || [ "$({_STAGED})" != "$2" ]; then
    echo busy; exit
fi
set -e
cp -p {GIVEN}/index/index index.new
cp -p {GIVEN}/index/sharedindex.* . 2>/dev/null || :
if [ -n "$4" ] && [ -n "$5" ]; then git update-ref "$4" "$5"; fi
if [ -n "$4" ]; then git symbolic-ref HEAD "$4"; fi
if [ -z "$4" ] && [ -n "$5" ]; then git update-ref --no-deref HEAD "$5"; fi
mv -f index.new index
"""


class Private(NamedTuple):
    head: str
    ref: str  # It is empty if HEAD is detached.
    tree: str  # This is what is staged. It is empty if that cannot be told.
    others: dict[str, str]  # These are the stash and the branches whose commits HEAD lacks.
    within: list[str]  # The other branches are at these commits.
    operation: str
    has_merged: bool
    has_conflicts: bool
    has_lost_branch: bool  # The branch that it was last given is gone, as after a rename.


class Updated(NamedTuple):
    is_done: bool  # It is False if the agent has gone on, though its refs were then updated too.
    refs: dict[str, str]  # These may have failed, and are at these commits or else absent.


def mounts(folder: Folder, objects: Path, source: Path, place: str) -> list[Mount]:
    """Those that make `source` a git directory at `place`, which borrows these objects."""
    found = [
        Mount("own", place, str(source)),
        Mount("read", GIVEN, str(folder.git_given)),
        Mount("read", f"{BORROWED}/objects", str(objects)),
    ]
    if (large := objects.parent / "lfs/objects").is_dir():
        found.append(Mount("read", f"{BORROWED}/lfs/objects", str(large)))
    with contextlib.suppress(OSError):
        lenders = (objects / "info/alternates").read_text().splitlines()
        found += (Mount("read", path, path) for path in lenders if os.path.isabs(path))
    return found


def places(git: Git) -> tuple[Path, Path, Path]:
    """The checkout's own git directory, the one that all its worktrees share, and the objects."""
    asked = git.text("rev-parse", "--absolute-git-dir", "--git-common-dir", "--git-path", "objects")
    own, common, objects = (Path(os.path.realpath(git.directory / p)) for p in asked.split("\n"))
    return own, common, objects


def fingerprint(folder: Folder) -> str:
    """git replaces each file that it changes, and that changes the folder that holds it."""
    top = folder.private_git
    inner = (Path(path) for path, _, _ in islice(os.walk(top / "refs"), MAX_FOLDERS_WATCHED))
    stamps = []
    for path in (top, top / "HEAD", top / "index", top / "logs/HEAD", *inner):
        with contextlib.suppress(OSError):
            stamps.append(((found := path.lstat()).st_ino, found.st_size, found.st_ctime_ns))
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def take_large_files(folder: Folder, real: Git) -> None:
    """Git LFS keeps the files of the agent's commits apart, each under the hash of its content."""
    names = [*beneath.files(folder.private_git, "lfs/objects/??/??/*")]
    store = lfs.storage(real) if names else Path()
    for name in (name for name in names if not lfs.file_in(store, name.name)):
        disk.make_directory(store / "tmp")
        with beneath.reading(folder.private_git, name) as source:
            disk.replace_file(
                copy := store / "tmp" / new_id(), iter(partial(source.read, 2**20), b"")
            )
        with copy.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        disk.make_directory(place := store / "objects" / digest[:2] / digest[2:4])
        folders.move(copy, place / digest)


class PrivateSide:
    def __init__(
        self,
        folder: Folder,
        real: Git,
        objects: Path,
        directory: Path,
        seconds: float = GIT_SECONDS,
    ) -> None:
        self._real, self._folder, place = real, folder, f"{INSIDE}/private"
        self._seconds = seconds
        self._environment = {"PATH": real.environment()["PATH"], "GIT_DIR": place}
        plan = MountPlan()
        plan.show_system()
        for program in ("git", "cp", "mv", "rm"):
            found = shutil.which(program, path=self._environment["PATH"]) or ""
            toolchains.show_program(plan, found, os.path.realpath(Path.home()))
        plan.put([Mount("scratch", "/tmp"), *mounts(folder, objects, directory, place)])
        self._walls = Walls(session="", state_dir="", folder=str(folder.path), mounts=plan.finish())

    def read(self, known: Sequence[str], branch: str = "") -> Private:
        """It also gives the repository the objects of HEAD and of what is staged."""
        with self._running(_READ, *filter(None, known), WATCHED=branch) as output:
            found = _parse(output)
            os.lseek(output.fileno(), output.tell(), os.SEEK_SET)
            unpack = self._real.with_settings(PRIVATELY).launch("unpack-objects", "-q", "--strict")
            _finish(unpack, output, subprocess.DEVNULL, self._seconds)
        kinds = self._real.resolve(f"{found.head}^{{commit}}", f"{found.tree}^{{tree}}")
        if kinds != [found.head, found.tree]:
            raise GitError("it names a commit or a tree that it does not have")
        return found

    def update(self, known: Synced, move: tuple[str, str] | None, with_index: bool) -> Updated:
        """It applies the files in `git_given`."""
        with self._running(
            _UPDATE, known.head, known.tree, "yes" * with_index, *move or ()
        ) as said:
            lines = [os.fsdecode(line).removesuffix("\n").split(" ") for line in said]
        reports = [words for words in lines if len(words) == 3 and words[0] == "at"]
        return Updated(reports == lines, {ref: at for _, ref, at in reports})

    @contextlib.contextmanager
    def _running(self, script: str, *arguments: str, **more: str) -> Iterator[IO[bytes]]:
        # Its own hooks and monitor would only slow it down.
        quiet = "'core.hooksPath=/dev/null' 'core.fsmonitor=' 'core.logAllRefUpdates=false'"
        variables = self._environment | more | {"GIT_CONFIG_PARAMETERS": quiet}
        variables["PATH"] += f":{os.defpath}"
        with tempfile.TemporaryFile(dir=self._folder.path) as output:
            launch = Launch([SHELL, "-c", script, "sh", *arguments], variables)
            with confined(launch, self._walls) as inside:
                # It is not cut short by the daemon's death.
                _finish(with_a_parent(inside), subprocess.DEVNULL, output, self._seconds)
            output.seek(0)
            yield output


def _finish(
    launch: Launch, stdin: IO[bytes] | int, stdout: IO[bytes] | int, seconds: float
) -> None:
    with tempfile.TemporaryFile() as said, launch.spawn(stdin, stdout, said) as process:
        timer = threading.Timer(seconds, process.kill)  # A wait with a limit would poll.
        timer.daemon = True
        timer.start()
        process.wait()
        timer.cancel()
        if process.returncode == -signal.SIGKILL:
            raise GitError(f"git was ended, or took more than {seconds:g} s")
        if process.returncode:
            raise GitError(tail_of(said, 500) or f"git ended with status {process.returncode}")


def _parse(output: IO[bytes]) -> Private:
    facts, others, within = dict[str, str](), dict[str, str](), list[str]()
    for _ in range(MAX_HEADER_LINES):
        word, _, rest = os.fsdecode(output.readline(1000)).removesuffix("\n").partition(" ")
        if not word:
            break
        if word == "other":
            name, _, ref = rest.partition(" ")
            others[ref] = name
        elif word == "within":
            within.append(rest)
        facts[word] = rest
    head, tree = facts.get("head", ""), facts.get("tree", "")
    if not all(map(_NAME.fullmatch, (*filter(None, (head, tree)), *others.values(), *within))):
        raise GitError("it gave something else than the name of an object")
    operation = _OPERATIONS.get(facts.get("operation", ""), "")
    return Private(
        head,
        facts.get("ref", ""),
        tree,
        others,
        within,
        operation,
        "merged" in facts,
        "conflicts" in facts,
        "gone" in facts,
    )
