"""A request to change a file is shown with the diff that it really makes."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from longwatch.parsers import ApprovalRequest, Description
from longwatch.parsers.descriptions import MAY_REPLACE, FileEdit, unified_diff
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


@pytest.mark.parametrize(
    ("edit", "hunk"),
    [
        ({"new": "new\n"}, "@@ -1,3 +1,1 @@\n-one\n-two one\n-three\n+new\n"),
        ({"old": "one", "new": "1"}, "@@ -1,3 +1,3 @@\n-one\n+1\n two one\n three\n"),
        (
            {"old": "one", "new": "1", "everywhere": True},
            "@@ -1,3 +1,3 @@\n-one\n-two one\n+1\n+two 1\n three\n",
        ),
    ],
)
def test_what_the_file_loses_is_shown(tmp_path, edit, hunk):
    (tmp_path / "f").write_text("one\ntwo one\nthree\n")
    shown = complete(REQUEST, FileEdit(path="f", **edit), str(tmp_path))
    assert shown.description == Description(kind="edit", diff=f"--- f\n+++ f\n{hunk}")
    assert f"{shown.detail}\n" == shown.description.diff


def test_a_new_file_and_a_link_are_told_apart(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    shown = complete(REQUEST, FileEdit(path="link", new="x\n"), str(tmp_path)).description
    assert shown.diff == "--- /dev/null\n+++ link\n@@ -0,0 +1,1 @@\n+x\n"
    assert shown.risks == (f"link is a link to {tmp_path / 'elsewhere'}.",)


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
    shown = complete(REQUEST, FileEdit(path="f", old="a", new="b"), str(tmp_path)).description
    assert shown.diff == "an excerpt" and reason in shown.risks[-1]
