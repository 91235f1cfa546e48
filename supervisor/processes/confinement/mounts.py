"""Plans what a confined process sees. It starts from nothing, and shows only what is named."""

import functools
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from .walls import Mount, lies_in

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"),
    *("/nix/store", "/gnu/store", "/run/current-system", "/var/lib/ca-certificates"),
    *("/var/cache/fontconfig", "/sys/devices/system"),
)
_BELOW_SYSTEM = tuple(f"{path}/" for path in SYSTEM)
MAX_LINKS = 40

_secret: list[str] = []


def keep_secret(paths: Iterable[str]) -> None:
    """The daemon names its own files once. They may lie among the system's, as in /etc."""
    _secret[:] = paths


class MountPlan:
    """Collects mounts. Each is at its real path, and the links that lead there are made again."""

    def __init__(self, writable: Sequence[str] = (), doubted: Sequence[str] = ()) -> None:
        """An agent may have made the links in `doubted` folders, so none leads out of them."""
        self._writable, self._doubted = [*writable], [*writable, *doubted]
        self._mounts = {path: Mount("write", path) for path in writable}
        self._links: dict[str, str] = {}

    def show_system(self) -> None:
        for path in SYSTEM:
            self.read(path)
        for path in (str(Path.home()), *_secret):
            if is_system(os.path.realpath(path)):
                self.hide(path)
        self.put(Mount("hide", path) for path in (_secrets_of_root() if os.geteuid() == 0 else ()))

    def read(self, path: str, *, even_if_writable: bool = False) -> None:
        """What is missing, or can be seen already, needs nothing."""
        if not (real := self.resolve(path)) or not (os.path.isdir(real) or os.path.isfile(real)):
            return
        if even_if_writable or not any(lies_in(real, each) for each in self._writable):
            self._mounts.setdefault(real, Mount("read", real))

    def write(self, path: str) -> None:
        if (real := self.resolve(path)) and os.path.exists(real):
            self._mounts[real] = Mount("write", real)

    def own(self, path: str, source: Path) -> None:
        if real := self.resolve(path):
            self._mounts[real] = Mount("own", real, str(source))

    def hide(self, path: str | Path) -> None:
        if os.path.exists(real := os.path.realpath(path)):
            self._mounts.setdefault(real, Mount("hide", real))

    def put(self, mounts: Iterable[Mount]) -> None:
        self._mounts |= {mount.path: mount for mount in mounts}

    def is_doubted(self, path: str) -> bool:
        return any(lies_in(path, each) for each in self._doubted)

    def hide_secrets(self) -> None:
        """Even if a folder that holds one is shown."""
        for path in _secret:
            self.hide(path)

    def resolve(self, path: str) -> str:
        """Its real path, or nothing if a link on the way cannot be trusted."""
        real, rest, hops, bounds = "/", path.split("/")[::-1], 0, list[str]()
        if not os.path.isabs(path):
            return ""
        while rest:
            step = os.path.normpath(os.path.join(real, rest.pop()))
            if not os.path.islink(step):
                real = step
                continue
            if (hops := hops + 1) > MAX_LINKS:
                return ""
            target = self._links[step] = os.readlink(step)
            bounds += (each for each in self._doubted if lies_in(step, each))
            real, rest = "/" if os.path.isabs(target) else real, rest + target.split("/")[::-1]
        return real if all(lies_in(real, each) for each in bounds) else ""

    def finish(self) -> tuple[Mount, ...]:
        links = {path: Mount("link", path, target) for path, target in self._links.items()}
        kept: dict[str, Mount] = {}
        for _, mount in sorted((links | self._mounts).items()):
            outer = enclosing(mount.path, kept)
            shows_host = bool(outer and outer.kind in ("read", "write") and not outer.source)
            if mount.kind == "link":
                is_needed = not shows_host
            elif mount.kind == "read" and not mount.source:
                is_needed = not (shows_host and outer and outer.kind == "read")
            else:
                is_needed = mount.kind != "hide" or shows_host or os.path.isdir(mount.path)
            if is_needed:
                kept[mount.path] = mount
        return tuple(kept.values())


def is_system(path: str) -> bool:
    return f"{path}/".startswith(_BELOW_SYSTEM)


def enclosing(path: str, mounts: dict[str, Mount]) -> Mount | None:
    while (parent := os.path.dirname(path)) != path:
        if (path := parent) in mounts:
            return mounts[path]
    return None


@functools.cache
def _secrets_of_root() -> list[str]:
    """Root owns the system's secrets, and needs no privilege to read them."""
    found = []
    for top, folders, files in os.walk("/etc"):
        for name in [*folders, *files]:
            if not os.lstat(path := os.path.join(top, name)).st_mode & stat.S_IROTH:
                found.append(path)
                folders[:] = [each for each in folders if each != name]
    return found
