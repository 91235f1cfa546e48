"""`diff`, `path` and their routes, through the daemon."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from tests.support.site import PATIENCE
from tests.support.terminal import Terminal

MINUS = "\N{MINUS SIGN}"


def piped(site, *arguments):
    """The exit status, the exact bytes of stdout, and stderr."""
    process = site.spawn("diff", *arguments)
    out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err.decode()


def names(session, **query):
    return [file["path"] for file in session.site.get(f"{session.path}/changes", **query)["files"]]


def refusal(session, route="changes", **query):
    response = session.site.http.get(f"{session.path}/{route}", params=query)
    return response.status_code, response.json()["detail"]


def git_files(site):
    return {path: path.read_bytes() for path in (site.work / ".git").rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_session_without_a_worktree_shows_its_directory(site, git):
    site.start()
    (inner := site.work / "in [ner]").mkdir()
    whole, part = site.session(id="whole"), site.session(id="part", cwd=str(inner))
    assert piped(site, "whole")[:2] == (0, b"")
    assert "nothing differs" in site.get(f"{whole.path}/changes")["notes"]

    (inner / "new").write_text("new\n")
    (site.work / "file").write_text("staged\n")
    git("add", "file")
    (site.work / ".env").write_text("secret\n")
    git("config", "core.splitIndex", "true")
    before = git_files(site)
    status, patch, said = piped(site, "whole")
    assert status == 0 and "may not all be the agent's" in said
    assert site.http.get(f"{whole.path}/diff").content == patch
    assert names(whole) == ["file", "in [ner]/new"] and names(part) == ["in [ner]/new"]
    assert git_files(site) == before
    git("apply", "--reverse", "--check", input=patch.decode())

    assert names(whole, path=["./in [ner]/", ".gitignore"]) == ["in [ner]/new"]
    assert "no file matches fil;" in site.cli("diff", whole.id, "file", "fil", ok=False).stderr
    assert "takes one session" in site.cli("diff", whole.id, whole.id, ok=False).stderr
    assert "nothing differs in .gitignore" in site.cli("diff", whole.id, ".gitignore").stderr
    assert refusal(whole, path="../file")[0] == refusal(whole, turn=0)[0] == 400
    assert "has no worktree" in refusal(whole, turn=1)[1]
    assert site.cli("path", "part").stdout == f"{inner}\n"

    (site.work / ".git/info/exclude").write_text("in*\n")
    assert "git ignores this directory" in site.get(f"{part.path}/changes")["notes"][1]
    shutil.rmtree(site.work / ".git")
    assert "needs a git repository" in refusal(whole)[1]
    git("init", "-q")
    assert names(whole) == [".gitignore", "file", "in [ner]/new"]
    shutil.rmtree(inner)
    assert "does not exist" in refusal(part)[1]
    site.shut_down()
    assert site.cli("path", "whole").stdout == f"{site.work}\n"
    assert "does not exist" in site.cli("path", "part", ok=False).stderr


@pytest.mark.slow
def test_what_a_diff_cannot_show_is_named(site, git):
    git("clone", "-q", ".", "module"), git("clone", "-q", ".", "nested")
    (site.work / ".gitmodules").write_text('[submodule "module"]\npath = module\nurl = .\n')
    git("add", ".gitmodules", "module"), git("commit", "-qm", "module")
    (site.work / "module/file").write_text("edited\n")
    session = site.start().session()
    _, nested, module, _ = site.get(f"{session.path}/changes")["notes"]
    assert nested.endswith("a repository of its own: nested/")
    assert module == "uncommitted changes inside submodules are not shown: module"
    (site.work / "module/.git").rename(site.root / "elsewhere")  # Now it is not checked out.
    assert module in site.get(f"{session.path}/changes")["notes"]


@pytest.mark.slow
def test_a_pipe_gets_exact_bytes_and_a_terminal_gets_symbols(site, git):
    contents = {
        "-a\x1b[2J\nb": b"title\x1b]0;owned\x07\r\n",
        os.fsdecode(b"caf\xe9"): b"th\xe9\n",
        "image": b"\0\1\2",
    }
    for name, content in contents.items():
        (site.work / name).write_bytes(content)
    site.start().session(id="odd")
    patch = piped(site, "odd")[1]
    assert piped(site, "odd", "--full")[1] == patch
    for name in contents:
        assert piped(site, "odd", "--", name)[1].count(b"diff --git") == 1
    (site.root / "patch").write_bytes(patch)
    git("clone", "-q", ".", clone := site.root / "clone")
    git("apply", "--whitespace=nowarn", site.root / "patch", cwd=clone)
    assert {name: (clone / name).read_bytes() for name in contents} == contents
    assert site.cli("diff", "odd", "--stat").stdout.splitlines() == [
        f"A   +1  {MINUS}0  -a␛[2J␊b",
        f"A   +1  {MINUS}0  caf\\xe9",
        "A   binary  image",
        f"3 files, +2 {MINUS}0",
    ]

    pager = 'echo "paged with $LESS"; cat'
    for flags in ((), ("--full",)):
        terminal = Terminal(site, "diff", "odd", *flags, PAGER=pager)
        assert terminal.exit_status() == 0
        terminal.sees("paged with -R").sees("+th\\xe9").sees("(a binary file)").sees("agent's")
        assert "\x1b[32m+title␛]0;owned␇␍\x1b[0m" in terminal.raw.decode()
        assert b"\x1b[2J" not in terminal.raw and b"literal" not in terminal.raw
    plain = Terminal(site, "diff", "odd", NO_COLOR="1")  # There is no `less` on this PATH.
    assert plain.exit_status() == 0 and plain.sees("+title") and b"\x1b" not in plain.raw
    assert (
        Terminal(site, "diff", "odd", PAGER="lses").sees("cannot run the pager").exit_status() == 1
    )


@pytest.mark.slow
def test_a_cut_patch_is_no_success_and_the_rest_can_be_had(site, git):
    (site.work / "large").write_bytes(large := random.Random(1).randbytes(2**20 + 1))
    (site.work / "small").write_text("small\n")
    session = site.start().session(id="big")
    status, patch, said = piped(site, "big")
    assert status == 1 and "cut: large\n" in said and "1 MiB" in said and "--full" in said
    raw = site.http.get(f"{session.path}/diff")
    assert raw.headers["longwatch-cut-files"] == "1"
    assert raw.content.startswith(b"# the patch is cut") and raw.content.endswith(patch)
    status, rest, _ = piped(site, "big", "--full", "large")
    assert status == 0
    git("clone", "-q", ".", clone := site.root / "clone")
    for part in (raw.content, rest):
        git("apply", input=part.decode(), cwd=clone)
    assert (clone / "large").read_bytes() == large and (clone / "small").exists()
    listed = json.loads(site.cli("diff", "big", "--json").stdout)
    assert [(file["is_cut"], bool(file["patch"])) for file in listed["files"]] == [
        (True, False),
        (False, True),
    ]
    assert Terminal(site, "diff", "big").sees("(cut: large, binary)").exit_status() == 0


@pytest.mark.slow
def test_a_worktree_from_its_first_turn_to_its_deletion(site, git):
    session = site.start().session(id="fix", worktree=True)
    tree = Path(site.cli("path", "fix").stdout.removesuffix("\n"))
    assert "has not finished a turn" in site.cli("diff", "fix", "--turns").stderr

    def turn(prompt, work):
        message = session.send(f"{prompt}\ngate {site.root / prompt}")
        session.until_text("before")
        work()
        running = names(session)
        (site.root / prompt).touch()
        return session.answer(message)["id"], running

    def commit():
        (tree / "committed").write_text("1\n2\n")
        git("add", ".", cwd=tree), git("commit", "-qm", "work", cwd=tree)

    def edit():
        (tree / "file").write_text("edited\n")
        (tree / "untracked").write_text("3\n")
        (tree / ".env").write_text("secret\n")

    everything = ["committed", "file", "untracked"]
    (first, _), (second, running) = turn("Commit", commit), turn("Edit", edit)
    assert running == everything
    assert names(session, turn=2) == ["file", "untracked"]
    assert names(session, turn=1) == ["committed"]
    session.ask("Nothing")
    _, *rows = [
        row.split(None, 2) for row in site.cli("diff", "fix", "--turns").stdout.splitlines()
    ]
    assert [row[:2] for row in rows[:2]] == [["1", first], ["2", second]]
    assert rows[1][2].startswith(f"2 files, +2 {MINUS}1  Edit gate")
    assert rows[2][2].split() == ["none", "Nothing"]
    page = site.get(f"{session.path}/changes/turns", limit=2)
    (last,) = site.get(f"{session.path}/changes/turns", after=page["next"])["turns"]
    assert (last["number"], last["prompt"]) == (3, "Nothing")
    assert refusal(session, "changes/turns", after="x")[0] == 400
    assert refusal(session, turn=4) == (
        404,
        "there is no turn 4; session fix has only 3 turns on record",
    )

    (site.work / "later").write_text("The base moves on.\n")
    git("add", "."), git("commit", "-qm", "later")
    changes = site.get(f"{session.path}/changes", stat=True)
    assert (changes["branch"], changes["base"], changes["notes"]) == ("longwatch/fix", "main", [])
    assert changes["totals"] == session.get()["changes"] == {"files": 3, "added": 4, "removed": 1}
    assert changes["files"][1] == {
        "path": "file",
        "old_path": None,
        "status": "modified",
        "old_mode": "100644",
        "new_mode": "100644",
        "is_binary": False,
        "added": 1,
        "removed": 1,
        "is_cut": False,
        "patch": None,
    }
    patch = piped(site, "fix")[1]
    git("apply", "--check", input=patch.decode())
    turn("Merge", lambda: git("merge", "-q", "--no-edit", "main", cwd=tree))
    assert names(session) == everything and names(session, turn=4) == ["later"]
    assert "took in commits" in site.get(f"{session.path}/changes", turn=4)["notes"][0]

    session.post("archive")
    status, kept, said = piped(site, "fix")
    assert (status, kept) == (0, patch) and "the session is archived" in said
    session.post("unarchive")
    shutil.rmtree(tree)
    git("worktree", "prune"), git("gc", "-q", "--prune=now")
    status, kept, said = piped(site, "fix")
    assert (status, kept) == (0, patch) and "the worktree is missing" in said
    assert names(session, turn=1) == ["committed"]
    assert "its next message makes it" in site.cli("path", "fix", ok=False).stderr
