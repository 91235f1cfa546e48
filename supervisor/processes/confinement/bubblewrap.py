"""Turns walls into a run of bubblewrap. Everything here blocks."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from longwatch.store import disk

from ...errors import CannotStartError
from .. import platform, tree
from ..launch import SHELL, Launch
from . import beneath, network, programs
from .mounts import enclosing
from .walls import INSIDE, Folder, Mount, Walls

# Root appears as an ordinary user, for whom a CLI's own sandbox works and its checks pass.
STAND_IN_ID = 1000
_APART = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"),
)


@contextlib.contextmanager
def confined(launch: Launch, walls: Walls | None, ahead: network.Ahead = None) -> Iterator[Launch]:
    """The same launch inside the walls, if there are any. Spawn it before leaving this.

    All inside ends when the command does, and when the process that spawned it does.
    """
    if not walls:
        yield launch
        return
    argv, kept, gate = [programs.find("bwrap")], list[int](), None
    with contextlib.ExitStack() as stack:

        def keep(fd: int) -> str:
            stack.callback(os.close, fd)
            kept.append(fd)
            return str(fd)

        options, mounts = _isolation(), walls.mounts
        if walls.rules:
            entrance = stack.enter_context(network.entered(walls, walls.rules, ahead))
            argv, gate = [*entrance.command, *argv], entrance.gate
            options += ["--sync-fd", keep(os.dup(entrance.lease))]
            mounts += (
                Mount("read", f"{INSIDE}/daemon.sock", str(Folder(walls.folder).api_socket)),
            )
        else:
            options.append("--unshare-net")
        for mount in _make_room(mounts):
            if mount.kind not in ("read", "write") or mount.source:
                options += _option(mount)
            elif (fd := _pinned(mount.path)) is not None:
                flag = "--bind-fd" if mount.kind == "write" else "--ro-bind-fd"
                options += [flag, keep(fd), mount.path]
        options += [*_sealing(mounts), "--chdir", str(launch.cwd or "/")]
        # The variables come last of all, since one such as LD_PRELOAD must not reach bwrap itself.
        variables = {**launch.environment, **walls.variables}
        if walls.rules:
            variables["PATH"] = f"{variables.get('PATH') or os.defpath}:{INSIDE}/bin"
        options += _variables(variables)
        listing = os.dup(stack.enter_context(platform.scratch_file()).fileno())
        argv += ["--args", keep(listing), "--", *launch.argv]
        disk.write_all(listing, b"".join(os.fsencode(option) + b"\0" for option in options))
        os.lseek(listing, 0, os.SEEK_SET)
        outside = {"HOME": os.path.expanduser("~")}
        outside |= {k: v for k, v in launch.environment.items() if k == tree.MARKER}
        yield Launch(argv, outside, "/", launch.mark, tuple(kept), gate)


def script(walls: Walls, directory: str, scratch: str) -> bytes:
    """A program that runs its arguments inside walls with no network and no folder of their own.

    They run in `directory`, unless they start below `scratch`, where git merges files for us.
    """
    options = [*_isolation(), "--unshare-net", "--tmpfs", "/tmp"]
    options += [word for mount in walls.mounts for word in _option(mount)]
    command = [programs.find("bwrap"), *options, *_variables(walls.variables)]
    lines = (
        "#!/bin/sh",
        "case $PWD in",
        f'{shlex.quote(scratch)}/*) set -- --bind "$PWD" "$PWD" -- "$@";;',
        f'*) set -- --chdir {shlex.quote(directory)} -- "$@";;',
        "esac",
        f'exec {shlex.join(command)} "$@"\n',
    )
    return os.fsencode("\n".join(lines))


def tidy(before: Walls, after: Walls) -> None:
    """A mount leaves an empty file in a folder of the session's, which a CLI would then read."""
    known = {mount.path: mount for mount in before.mounts}
    for path in sorted(known.keys() - {mount.path for mount in after.mounts}, reverse=True):
        if (outer := enclosing(path, known)) and outer.kind == "own":
            beneath.remove_if_empty(Path(outer.source), PurePath(path).relative_to(outer.path))


def _isolation() -> list[str]:
    stand_in = ["--uid", str(STAND_IN_ID), "--gid", str(STAND_IN_ID)]
    return [*_APART, *stand_in * (os.geteuid() == 0)]


def _option(mount: Mount) -> list[str]:
    source = mount.source or mount.path
    match mount.kind:
        case "read":
            return ["--ro-bind-try", source, mount.path]
        case "write" | "own":
            return ["--bind", source, mount.path]
        case "scratch":
            return ["--tmpfs", mount.path]
        case "link":
            return ["--symlink", source, mount.path]
    if os.path.isdir(source):
        return ["--tmpfs", source]
    return ["--ro-bind", os.devnull, source] if os.path.exists(source) else []


def _pinned(path: str) -> int | None:
    """What is mounted is what was planned, even if an agent puts a link there at this moment."""
    try:
        fd = os.open(path, os.O_PATH)
    except FileNotFoundError:
        return None
    if os.readlink(f"/proc/self/fd/{fd}") != path:
        os.close(fd)
        raise CannotStartError(f"{path} has been replaced by a link, so it is not shown")
    return fd


def _make_room(mounts: tuple[Mount, ...]) -> Iterator[Mount]:
    """Gives those that are left to bwrap. It would follow a link that an agent put in their way."""
    known = {mount.path: mount for mount in mounts}
    for mount in mounts:
        if mount.kind == "own":
            disk.make_directory(Path(mount.source))
        if not (outer := enclosing(mount.path, known)) or outer.kind != "own":
            yield mount
            continue
        place = Path(outer.source), PurePath(mount.path).relative_to(outer.path)
        if mount.kind == "link":
            beneath.make_link(*place, mount.source)
            continue
        if os.path.isdir(mount.source or mount.path):
            with beneath.folder(*place, makes=True):
                pass
        else:
            beneath.make_file(*place)
        yield mount


def _sealing(mounts: tuple[Mount, ...]) -> list[str]:
    """A write to a place that is not shown must fail, and not vanish."""
    hidden = [m.path for m in mounts if m.kind == "hide" and os.path.isdir(m.path)]
    return [word for path in (*hidden, "/") for word in ("--remount-ro", path)]


def _variables(variables: Mapping[str, str | None]) -> list[str]:
    changes = (("--unsetenv", k) if v is None else ("--setenv", k, v) for k, v in variables.items())
    return [word for change in changes for word in change]


def with_a_parent(launch: Launch) -> Launch:
    """A sandbox ends with its parent, so one that is to outlive the daemon gets another."""
    return launch._replace(argv=[SHELL, "-c", '"$@"; exit', "confined", *launch.argv])
