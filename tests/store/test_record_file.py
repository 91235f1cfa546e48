"""What a record gets by declaring itself."""

import json
import subprocess
import sys

import msgspec
import pytest

from longwatch.store import record_file
from longwatch.store.errors import CorruptError, NewerFormatError
from longwatch.store.record_file import RecordFile


class Note(msgspec.Struct):
    text: str


@pytest.fixture
def declare(monkeypatch):
    monkeypatch.setattr(record_file, "DECLARED", [])
    return lambda **options: RecordFile("note.json", Note, "write it again", **options)


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"text": "no version"}', '{"version": 1}', '{"version": "1", "text": ""}'],
)
def test_each_damaged_one_is_kept_and_reported(declare, tmp_path, content):
    notes, path, repairs = declare(), tmp_path / "note.json", []
    for _ in range(2):
        path.write_text(content)
        assert notes.recover(path, repairs.append, "s") is None
    assert notes.recover(path, repairs.append) is None
    kept = ["note.json.damaged", "note.json.2.damaged"]
    assert [r.action for r in repairs] == [f"set it aside as {k}; write it again" for k in kept]
    assert [(tmp_path / name).read_text() for name in kept] == [content] * 2


def test_an_older_one_is_upgraded_and_a_newer_one_is_left_alone(declare, tmp_path):
    def upgrade(fields):
        fields["text"] = fields.pop("words")

    notes, path = declare(version=2, upgrade=upgrade), tmp_path / "note.json"
    path.write_text('\ufeff{"version": 1, "words": "old"}\r\n')
    notes.write(path, notes.read(path))
    assert json.loads(path.read_text()) == {"version": 2, "text": "old"}
    path.write_text('{"version": 1}')
    with pytest.raises(CorruptError):
        notes.read(path)
    path.write_text('{"version": 3, "text": 5}')
    with pytest.raises(NewerFormatError):
        notes.recover(path, print)
    assert path.exists()


def test_a_checksum_shows_a_change_that_is_still_well_formed(declare, tmp_path):
    notes, path = declare(has_checksum=True), tmp_path / "note.json"
    notes.write(path, Note("yes"))
    assert notes.read(path) == Note("yes")
    path.write_text(path.read_text().replace("yes", "no"))
    with pytest.raises(CorruptError, match="checksum"):
        notes.read(path)


def test_fsck_finds_every_declaration():
    """One in a module that fsck does not look for would add to the list in the second step."""
    script = """
import importlib, pkgutil, longwatch.supervisor as top
from longwatch.store.record_file import DECLARED
from longwatch.supervisor.daemon import state_files
state_files.kind_of("")
found = len(DECLARED)
for module in pkgutil.walk_packages(top.__path__, f"{top.__name__}."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
assert found > 15 and not DECLARED[found:], DECLARED[found:]
"""
    subprocess.run([sys.executable, "-P", "-c", script], env={}, check=True)
