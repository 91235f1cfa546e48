"""Recorded directories as tar files, which keep what git cannot: FIFOs, modes, empty folders."""

import getpass
import io
import re
import socket
import sys
import tarfile
from pathlib import Path

from tests.releases.installation import PROJECT


def anonymous(data):
    """Nothing can be rewritten, since records have checksums and cursors are offsets."""
    data = re.sub(rb'"boot": "[^"]*"', b'"boot": "an earlier one"', data)
    for private in (PROJECT, Path.home(), sys.prefix, "/tmp/"):
        assert str(private).encode() not in data, (private, data[:2000])
    for name in (socket.gethostname(), getpass.getuser()):
        assert not re.search(rb'["@ ]%b[">]' % re.escape(name.encode()), data), (name, data[:2000])
    return data


def pack(target, folders):
    """`folders` gives the directory for each name in the archive."""
    with tarfile.open(target, "w:gz") as archive:
        for name, folder in folders.items():
            for path in sorted(folder.rglob("*")):
                if path.is_socket():
                    continue
                entry = archive.gettarinfo(path, Path(name, path.relative_to(folder)).as_posix())
                entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
                data = anonymous(path.read_bytes()) if entry.isfile() else b""
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))


def unpack(source, name, folder):
    """Puts what the archive has under `name` into `folder`, as files of this user."""

    def within(entry, _):
        if Path(entry.name).is_relative_to(name):
            inner = Path(entry.name).relative_to(name).as_posix()
            return entry.replace(name=inner, uid=None, gid=None, uname=None, gname=None)
        return None

    folder.mkdir(0o700, exist_ok=True)
    with tarfile.open(source) as archive:
        archive.extractall(folder, filter=within)


def relocate(folder, patterns, old, new):
    """A restore is to the same path and address, which a test cannot have. So it edits them."""
    for pattern in patterns:
        for path in folder.glob(pattern):
            path.write_text(path.read_text().replace(str(old), str(new)))
