"""A request to change a file is shown with the diff that it really makes."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from longwatch.parsers import ApprovalRequest, Description
from longwatch.parsers.claude.edits import file_edit
from longwatch.parsers.codex import edits as codex_edits
from longwatch.parsers.descriptions import MAY_REPLACE, unified_diff
from longwatch.supervisor.sessions.true_diffs import complete

EXCERPT = Description(kind="edit", diff="an excerpt", is_excerpt=True, risks=(MAY_REPLACE,))
REQUEST = ApprovalRequest("1", "tool", "an excerpt", description=EXCERPT)
TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "-- d\n", "e"]), max_size=30)


def applied(directory, old, diff):
    (directory / "f").write_bytes(old.encode())
    environment = {"PATH": os.defpath, "HOME": str(directory)}
    command = ["git", "apply", "-p0", "--whitespace=nowarn"]
    subprocess.run(command, input=diff.encode(), cwd=directory, env=environment, check=True)
    return (directory / "f").read_bytes().decode()


@examples(max_examples=60)
@given(TEXTS.map("".join), TEXTS.map("".join))
def test_git_applies_the_diff(tmp_path_factory, old, new):
    diff = unified_diff("f", "f", old, new)
    assert ("@@" in diff) == (old != new)
    assert old == new or applied(tmp_path_factory.mktemp("diff"), old, diff) == new


def test_a_change_too_long_to_compare_is_one_true_block(tmp_path):
    old, new = ("".join(f"{n * step}\n" for n in range(50_000)) for step in (2, 3))
    assert applied(tmp_path, old, unified_diff("f", "f", old, new)) == new


def shown(directory, tool, **fields):
    return complete(REQUEST, file_edit(tool, fields), str(directory)).description


def test_a_new_file_and_a_link_are_told_apart(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    linked = shown(tmp_path, "Write", file_path="link/f", content="x\n")
    assert linked.diff == "--- /dev/null\n+++ link/f\n@@ -0,0 +1,1 @@\n+x\n"
    assert linked.risks == (f"link/f leads through a link to {tmp_path / 'elsewhere/f'}.",)
    assert not shown(tmp_path / "link", "Write", file_path=f"{tmp_path}/link/f", content="").risks


def test_a_notebooks_cell_shows_what_it_loses(tmp_path):
    (tmp_path / "n").write_text(json.dumps({"cells": [{"id": "c", "source": ["a\n", "b"]}]}))
    cell = shown(tmp_path, "NotebookEdit", notebook_path="n", cell_id="c", new_source="a\nz")
    assert cell.diff.endswith(" a\n-b\n+z\n") and cell.is_excerpt and "outputs" in cell.risks[-1]


def test_moves_onto_a_binary_file_and_in_a_chain_are_named(tmp_path):
    (tmp_path / "a").write_text("a"), (tmp_path / "b").write_text("b")
    (tmp_path / "c").write_bytes(b"\xff")
    moves = [{"path": p, "kind": {"type": "update", "move_path": to}} for p, to in ("ab", "bc")]
    risks = complete(REQUEST, codex_edits.file_edit(moves), str(tmp_path)).description.risks
    assert "It replaces what c holds now. That is not shown, since it is not UTF-8 text." in risks
    assert "b cannot be known, since several steps" in risks[-1]


def test_no_risk_is_dropped_for_their_number():
    many = Description(kind="edit", risks=tuple(f"It deletes {n}." for n in range(50))).within(9)
    assert many.risks[-1].endswith("It deletes 49.") and not many.is_cut


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "not an ordinary file"),
        (lambda path: path.write_bytes(b"\xff"), "not UTF-8"),
        (lambda path: path.write_bytes(b"x" * 2**21), "over 1"),
        (lambda path: path.write_text("other"), "word for word"),
    ],
)
def test_a_file_that_cannot_be_compared_is_named_as_a_risk(tmp_path, make, reason):
    make(tmp_path / "f")
    edit = shown(tmp_path, "Edit", file_path="f", old_string="a", new_string="b")
    assert edit.is_excerpt and edit.diff.endswith("-a\n+b\n") and reason in edit.risks[-1]
