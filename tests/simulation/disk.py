"""A disk that can fail, and that loses in a power cut whatever was not synced.

Scratch files hold what the kernel's cache would, and this keeps what the platters would: a file's
bytes as of its last sync, and a directory's names as of its own. As on Linux, the bytes that a
failed sync covered reach the platters only if they are written again, and each open descriptor
hears of that failure once.

git's own files are not modelled. They meet no error, and outlast a power cut as they are.
"""

import contextlib
import os
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

BY_NAME = ("rename", "replace", "unlink", "mkdir", "rmdir")
CALLS = ("open", "close", "write", "pwrite", "fsync", "ftruncate", "mkfifo", *BY_NAME)
real = SimpleNamespace(**{name: getattr(os, name) for name in CALLS})
OF_GIT = frozenset(("worktrees", "trials", "snapshots.git", "index-cache"))


class Inode:
    def __init__(self, fd, is_directory):
        self.fd = fd  # While this is open, no other file is given the inode's number.
        self.is_directory = is_directory
        self.synced = {} if is_directory else b""
        self.lost = range(0)

    def as_written(self):
        data = os.pread(self.fd, os.fstat(self.fd).st_size, 0)
        if lost := range(self.lost.start, min(self.lost.stop, len(data))):
            return data[: lost.start] + bytes(len(lost)) + data[lost.stop :]
        return data


class Disk:
    def __init__(self, world, root):
        self._world, self._root = world, str(root)
        self._inodes = {}
        self._open = {}  # These are the daemon's descriptors, each with its path.
        self._unheard = {}  # By descriptor, this is the failure that its next sync reports.
        self._top = self._restore(self._root, {})

    @contextlib.contextmanager
    def mounted(self):
        """Meanwhile the process is the daemon. What it leaves open is closed, as at its death."""
        for name in CALLS:
            setattr(os, name, self._by_name(name) if name in BY_NAME else getattr(self, name))
        try:
            yield
        finally:
            for name in CALLS:
                setattr(os, name, getattr(real, name))
            while self._open:
                real.close(self._open.popitem()[0])
            self._unheard = {}

    def discard(self):
        while self._inodes:
            real.close(self._inodes.popitem()[1].fd)
        shutil.rmtree(self._root)

    # The daemon's calls

    def step(self, name, subject):
        self._world.step(name, subject)
        if error := self._world.disk_fault():
            raise error

    def _is_modelled(self, path, dir_fd=None, **_):
        if dir_fd is not None:
            return dir_fd in self._open and os.fsdecode(path) not in OF_GIT
        path = os.fsdecode(path)
        return path.startswith(self._root) and OF_GIT.isdisjoint(path.split("/"))

    def _by_name(self, name):
        def call(path, *arguments, **options):
            self._world.check_alive()
            if self._is_modelled(path, **options):
                self.step(name, path)
            return getattr(real, name)(path, *arguments, **options)

        return call

    def open(self, path, flags, *arguments, **options):
        if not self._is_modelled(path, **options):
            return real.open(path, flags, *arguments, **options)
        if flags & os.O_TRUNC or (flags & os.O_CREAT and not os.path.exists(path)):
            self.step("create", path)
        fd = real.open(path, flags, *arguments, **options)
        self._open[fd] = path
        if flags & os.O_TRUNC:
            self._inode_of(fd).lost = range(0)
        return fd

    def close(self, fd):
        self._open.pop(fd, None)
        self._unheard.pop(fd, None)
        real.close(fd)

    def mkfifo(self, path, mode):
        self.close(self.open(path, os.O_CREAT | os.O_EXCL, mode))

    def write(self, fd, data):
        if fd not in self._open:
            return real.write(fd, data)
        self._world.check_alive()
        try:
            self.step("write", self._open[fd])
        except BaseException:
            real.write(fd, data[: int(self._world.random.random() * len(data))])
            raise
        return real.write(fd, data)

    def pwrite(self, fd, data, offset):
        self.step("pwrite", self._open[fd])
        inode = self._inodes.get(os.fstat(fd).st_ino)
        if inode and offset <= inode.lost.start:
            inode.lost = range(max(inode.lost.start, offset + len(data)), inode.lost.stop)
        return real.pwrite(fd, data, offset)

    def ftruncate(self, fd, size):
        self.step("truncate", self._open[fd])
        inode = self._inode_of(fd)
        inode.lost = range(inode.lost.start, min(inode.lost.stop, size))
        real.ftruncate(fd, size)

    def fsync(self, fd):
        if fd not in self._open:
            return
        inode = self._inode_of(fd)
        try:
            self.step("sync", self._open[fd])
            if error := self._unheard.pop(fd, None):
                raise error
        except OSError as error:
            if not inode.is_directory:
                self._fail_sync(fd, inode, error)
            raise
        inode.synced = self._names_in(inode) if inode.is_directory else inode.as_written()

    def _fail_sync(self, fd, inode, error):
        status = os.fstat(fd)
        inode.lost = range(min(len(inode.synced), status.st_size), status.st_size)
        if self._world.chance(0.3):  # The daemon dies before it can cut those bytes off.
            self._world.strike_in(0, self._world.kill_daemon)
        for other in self._open:
            if other != fd and os.fstat(other).st_ino == status.st_ino:
                self._unheard[other] = error

    def _inode_of(self, fd):
        status = os.fstat(fd)
        if status.st_ino not in self._inodes:
            own = real.open(self._open[fd], os.O_RDONLY)
            self._inodes[status.st_ino] = Inode(own, stat.S_ISDIR(status.st_mode))
        return self._inodes[status.st_ino]

    def _names_in(self, directory):
        names = {}
        for name in sorted({*os.listdir(directory.fd)} - OF_GIT):
            status = os.stat(name, dir_fd=directory.fd)
            if status.st_ino not in self._inodes:
                fd = real.open(name, os.O_RDONLY, dir_fd=directory.fd)
                self._inodes[status.st_ino] = Inode(fd, stat.S_ISDIR(status.st_mode))
            names[name] = self._inodes[status.st_ino]
        return names

    # Power cuts

    def cut_power(self):
        left, state = self._what_survives(self._top), Path(self._root, "state")
        places = (place for name in OF_GIT for place in (name, f"sessions/*/{name}"))
        kept = dict(enumerate(path for place in places for path in state.glob(place)))
        for number, path in kept.items():
            path.rename(f"{self._root}-{number}")
        self.discard()
        self._top = self._restore(self._root, left)
        for number, path in kept.items():
            aside = Path(f"{self._root}-{number}")
            aside.rename(path) if path.parent.exists() else shutil.rmtree(aside)

    def _what_survives(self, inode):
        """The kernel may have written any directory, and any start of a file's end, unasked."""
        is_lucky, share = self._world.chance(0.3), self._world.random.random()
        if inode.is_directory:
            names = self._names_in(inode) if is_lucky else inode.synced
            return {name: self._what_survives(child) for name, child in names.items()}
        if not is_lucky:
            return inode.synced
        written, known = inode.as_written(), len(inode.synced)
        if not written.startswith(inode.synced) or share > 0.7:
            return written
        return written[: known + int(share / 0.7 * (len(written) - known))]

    def _restore(self, path, content):
        if is_directory := isinstance(content, dict):
            real.mkdir(path, 0o700)
            inode = Inode(real.open(path, os.O_RDONLY), is_directory)
            inode.synced = {
                name: self._restore(f"{path}/{name}", content[name]) for name in content
            }
        else:
            inode = Inode(real.open(path, os.O_RDWR | os.O_CREAT, 0o600), is_directory)
            inode.synced = content
            real.write(inode.fd, content)
        self._inodes[os.fstat(inode.fd).st_ino] = inode
        return inode
