"""Stands between the store and the file system, to show what a crash at each step would leave.

Before every change it takes an image of a directory for each kind of crash:

    kill       everything that was written; at a write, also with only half of that write
    power      only what was synced: contents by their file, names by their directory
    reordered  every name, but only synced contents, as a journal that commits names first leaves it

It can also make one step fail. After a failed sync the bytes that it covered never reach the disk,
whatever later syncs report, as on Linux.
"""

import contextlib
import os
import stat
from unittest import mock

STEPS = ("write", "fsync", "ftruncate", "rename", "replace", "unlink", "mkdir")


def restore(image, root):
    root.mkdir()
    for name, content in image:
        (root / name).mkdir() if content is None else (root / name).write_bytes(content)


class WatchedDisk(contextlib.ExitStack):
    def __init__(self, root, *, on_image=None, fail_step=None, error=None):
        super().__init__()
        self.root, self.steps = root, []
        self._on_image, self._fail_step, self._error = on_image, fail_step, error
        self._real = {name: getattr(os, name) for name in STEPS}
        self._synced, self._lost, self._held, self._directories = {}, {}, {}, set()
        for path in [root, *root.rglob("*")]:
            self._sync(self._hold(path))

    def __enter__(self):
        for name in STEPS:
            self.enter_context(mock.patch.object(os, name, self._watched(name)))
        return super().__enter__()

    def image(self, kind):
        return tuple(self._walk(self._hold(self.root), "", kind))

    def take_images(self, kinds=("kill", "power", "reordered")):
        for kind in kinds if self._on_image else ():
            self._on_image(kind, self.image(kind))

    def _watched(self, name):
        def step(target, *arguments, **options):
            self.take_images()
            fails = len(self.steps) == self._fail_step
            self.steps.append(name)
            if name == "write":
                data, half = arguments[0], len(arguments[0]) // 2
                self._real[name](target, data[:half])
                self.take_images(["kill"])
                if not fails:
                    return half + self._real[name](target, data[half:])
            inode = self._hold(f"/dev/fd/{target}") if isinstance(target, int) else None
            if fails:
                if name == "fsync" and isinstance(before := self._synced.get(inode, b""), bytes):
                    self._lost[inode] = range(len(before), os.fstat(target).st_size)
                raise OSError(self._error, os.strerror(self._error))
            if name == "fsync":
                return self._sync(inode)
            if name == "ftruncate" and (lost := self._lost.get(inode)):
                self._lost[inode] = range(lost.start, min(lost.stop, arguments[0]))
            return self._real[name](target, *arguments, **options)

        return step

    def _hold(self, path, directory=None):
        """Keeping each file open keeps its inode from being used again."""
        status = os.stat(path, dir_fd=directory)
        if (inode := status.st_ino) not in self._held:
            if stat.S_ISDIR(status.st_mode):
                self._directories.add(inode)
            self._held[inode] = os.open(path, os.O_RDONLY, dir_fd=directory)
            self.callback(os.close, self._held[inode])
        return inode

    def _is_directory(self, inode):
        return inode in self._directories

    def _current(self, inode):
        fd = self._held[inode]
        if self._is_directory(inode):
            return {name: self._hold(name, fd) for name in sorted(os.listdir(fd))}
        return os.pread(fd, os.fstat(fd).st_size, 0)

    def _sync(self, inode):
        content = self._current(inode)
        if (lost := self._lost.get(inode)) and isinstance(content, bytes):
            content = content[: lost.start] + bytes(len(lost)) + content[lost.stop :]
        self._synced[inode] = content

    def _walk(self, directory, where, kind):
        names = self._synced.get(directory, {}) if kind == "power" else self._current(directory)
        for name, inode in names.items():
            if self._is_directory(inode):
                yield where + name, None
                yield from self._walk(inode, f"{where}{name}/", kind)
            else:
                content = self._current(inode) if kind == "kill" else self._synced.get(inode, b"")
                yield where + name, content
