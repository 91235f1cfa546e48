"""Every write leaves a unique mark, which survives merges, patches and filters."""

import base64
import hashlib
import os
import re
import stat
import zlib
from collections import Counter

MARK = re.compile(rb"@\d{6};")
POINTER = re.compile(rb"oid sha256:([0-9a-f]{64})")
MARKERS = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)
STRIPPED = re.compile(rb"^output .*\n", re.MULTILINE)  # The clean filter of *.nb takes these out.
REPORT = "junit.xml"

_large_files = {}  # These are the marks behind each LFS pointer.


def mark(number):
    return b"@%06d;" % number


def large_file(content):
    _large_files[hashlib.sha256(content).hexdigest().encode()] = found_in(content)
    return content


def found_in(*contents):
    return {found for content in contents for found in MARK.findall(content)}


def counted(files):
    return Counter(MARK.findall(b"\n".join(files.values())))


def stored_in(content):
    """In git, a pointer stands for its large file. On disk it does not."""
    behind = (_large_files.get(oid, ()) for oid in POINTER.findall(content))
    return found_in(content).union(*behind)


def kind_of(path):
    top = path.partition("/")[0]
    special = {"data": "ignored", ".env": "ignored", "nested": "nested", "sub": "submodule"}
    suffixes = {".nb": "filtered", ".lfs": "LFS", ".bin": "binary", ".xml": "report"}
    return special.get(top) or suffixes.get(os.path.splitext(path)[1], "text")


def committable(files):
    """The files as git would take them."""
    kinds = ("text", "binary", "LFS", "filtered")
    return {
        path: STRIPPED.sub(b"", content) if path.endswith(".nb") else content
        for path, content in files.items()
        if kind_of(path) in kinds
    }


def read_files(top, within=""):
    """The bytes of each file under `top`, but for git's own."""
    found = {}
    try:
        entries = list(os.scandir(top))
    except FileNotFoundError:
        return found
    for entry in entries:
        if entry.name == ".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            found |= read_files(entry.path, f"{within}{entry.name}/")
        elif entry.is_symlink():
            found[within + entry.name] = os.fsencode(os.readlink(entry.path))
        elif stat.S_ISREG(entry.stat().st_mode):
            with open(entry.path, "rb") as file:
                found[within + entry.name] = file.read()
    return found


def in_patch(patch):
    """The marks that a patch adds, and those that it removes."""
    added, removed = set(), set()
    for part in re.split(rb"^diff --git ", patch, flags=re.MULTILINE):
        text, _, binary = part.partition(b"\nGIT binary patch\n")
        for side, sign in ((added, rb"\+"), (removed, b"-")):
            side |= stored_in(b"\n".join(re.findall(rb"^%b.*" % sign, text, re.MULTILINE)))
        for side, hunk in zip((added, removed), binary.split(b"\n\n"), strict=False):
            packed = b"".join(base64.b85decode(line[1:]) for line in hunk.split(b"\n")[1:])
            side |= found_in(zlib.decompressobj().decompress(packed))
    return added - removed, removed - added
