"""Makes a checkout's own clone of a submodule from the user's. Everything here blocks.

The objects are copied. An agent could write through a hard link into the user's clone, and a
confined one could not see what is only borrowed.
"""

import os
from pathlib import Path

from longwatch.store import disk

from . import folders, remotes
from .confined.git_config import GitConfig
from .git import PRIVATELY, Git, GitError, shown
from .user_commands import UserCommands

# A commit that no remote has would otherwise count as the session's unpushed work.
_START = "refs/remotes/longwatch/start"
_REFS = ("refs/remotes", "refs/tags")


def at(directory: Path, like: Git) -> Git:
    """git for the clone in this git directory, with the guard of `like`."""
    return Git(directory, {"GIT_DIR": str(directory)}, like.settings | PRIVATELY)


def make(clone: Git, source: Git, files: Path) -> None:
    """Whatever was in the clone's place is deleted."""
    place = clone.directory
    folders.delete(place)
    place.mkdir(parents=True)
    object_format, objects = source.object_store()
    clone.bytes("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
    folders.delete(place / "objects")
    folders.copy(objects.resolve(), place / "objects")
    for name in ("shallow", "lfs/objects", "info/exclude"):
        if (source.directory / name).exists():
            (place / name).parent.mkdir(exist_ok=True)
            folders.copy(source.directory / name, place / name)
    with (place / "config").open("ab") as config:
        config.write(GitConfig(source).remotes())
    refs = source.bytes("for-each-ref", "--format=%(objectname) %(refname)", *_REFS)
    creations = b"".join(
        b"create %s %s\n" % (ref, name) for name, ref in map(bytes.split, refs.splitlines())
    )
    clone.bytes("update-ref", "--stdin", input=creations)
    clone.bytes("config", "core.bare", "false")
    clone.bytes("config", "core.worktree", os.path.relpath(files, place))


def lend(place: Path, source: Git, commit: str) -> None:
    """No git runs in that clone, since a confined agent may have written its config."""
    objects, ref = place / "objects", place / _START
    if any(path.resolve() != path for path in (objects, ref)):
        raise GitError(f"{shown(place)} has a link where git has none")
    partial = disk.temporary_name(objects / "lent")
    folders.fill_in(source.object_store()[1].resolve(), objects, copying_via=partial)
    disk.make_directory(ref.parent)
    disk.replace_file(ref, f"{commit}\n".encode())


def fill(commands: UserCommands, clone: Git, source: Git, files: Path, commit: str) -> None:
    """Bring the files to the commit. Only ignored ones stay beside them."""
    if not clone.find(f"{commit}^{{commit}}"):
        # The address is the user's own. That in `.gitmodules` may be an agent's.
        address = source.text("config", "--default=", "remote.origin.url")
        failure = remotes.fetch(clone, address, commit) if address else "it has no origin"
        if failure:
            raise GitError(f"your clone of it lacks the commit {commit[:12]}, and {failure}")
    clone.bytes("update-ref", _START, commit)
    clone.bytes("update-ref", "--no-deref", "HEAD", commit)
    folders.delete(files / ".git")
    (files / ".git").write_bytes(
        b"gitdir: %s\n" % os.fsencode(os.path.relpath(clone.directory, files))
    )
    # After the first step git knows which files are right already, and leaves those alone.
    for step in (("reset", "-q"), ("reset", "-q", "--hard"), ("clean", "-qffd")):
        if (
            ended := commands.git(clone.with_settings({"submodule.recurse": "false"}), *step)
        ).status:
            folders.delete(files / ".git")
            raise GitError(ended.output)
