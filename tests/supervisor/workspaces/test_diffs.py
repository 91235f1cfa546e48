"""Patches between trees, with the real git and no daemon."""

import os
import random
import shutil

import pytest

from longwatch.store.worktrees.snapshots import Changes
from longwatch.supervisor.errors import TooLargeError
from longwatch.supervisor.workspaces import diffs, scratch, snapshots
from longwatch.supervisor.workspaces.git import Git, GitError

ROUNDS = 12
LINES = b"".join(b"line %d\n" % number for number in range(40))
NAMES = [
    "with space",
    "-dash",
    'quo"te',
    "new\nline",
    "tab\t",
    "back\\slash",
    "größe",
    "*",
    ":(top)",
]
SETTINGS = {
    "diff.external": "false",
    "diff.noprefix": "true",
    "diff.mnemonicPrefix": "true",
    "diff.renames": "false",
    "diff.renameLimit": "1",
    "diff.algorithm": "patience",
    "diff.indentHeuristic": "false",
    "diff.context": "0",
    "diff.suppressBlankEmpty": "true",
    "diff.submodule": "log",
    "diff.ignoreSubmodules": "all",
    "diff.orderFile": "/missing",
    "diff.mine.textconv": "false",
    "diff.mine.binary": "true",
    "core.quotePath": "true",
    "core.abbrev": "20",
    "core.compression": "0",
    "core.bigFileThreshold": "10",
    "core.pager": "false",
    "color.ui": "always",
    "status.showUntrackedFiles": "no",
}


class Repository:
    def __init__(self, path, *options):
        path.mkdir()
        self.path, self.git = path, Git(path)
        self.git.text("init", "-q", *options)

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content)

    def commit(self, files):
        """Its tree is the old side of the diff. A copy of the checkout takes the patch."""
        self.write(files)
        self.git.text("add", "-A")
        self.git.text("commit", "-qm", "base", "--allow-empty")
        self.old = self.git.text("rev-parse", "HEAD^{tree}")

    def trees(self):
        return diffs.Trees(self.old, snapshots.capture(self.git, None)[0])

    def files(self, *paths):
        with scratch.beside(self.git) as place:
            trees = diffs.narrow(place, self.trees(), paths) if paths else self.trees()
            return {os.fsdecode(f.new.path): f for f in diffs.list_patches(place, trees)}

    def full_patch(self, *paths):
        with scratch.beside(self.git) as place, open(self.path.parent / "patch", "w+b") as file:
            diffs.write_patch(place, diffs.narrow(place, self.trees(), paths), file)
            file.seek(0)
            return file.read()

    def applied(self, *patches):
        """The tree that results in a clone, which has none of the new objects."""
        clone = self.path.with_name("clone")
        shutil.rmtree(clone, ignore_errors=True)
        self.git.text("clone", "-q", "--no-local", ".", str(clone))
        for patch in patches:
            Git(clone).text("apply", "--index", input=patch)
        return Git(clone).text("write-tree")


def joined(files):
    return b"".join(file.patch or b"" for file in files.values())


def cut(files):
    return [name for name, file in files.items() if file.patch is None]


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.invalid\n")
    return tmp_path


@pytest.fixture
def repository(home):
    return Repository(home / "a: repository\n")


@pytest.fixture
def every_kind(repository):
    path, inner = repository.path, Repository(repository.path / "module")
    inner.commit({"inside": b"1\n"})
    (path / "link").symlink_to("old target")
    before = {
        "moved": LINES,
        "edited and moved": LINES.upper(),
        "image": b"\0\1\2" * 100,
        "script": b"true\n",
        "crlf": b"one\r\n\r\ntwo\r\n",
        "latin": b"caf\xe9\n",
        "becomes link": b"a file\n",
        "becomes directory": b"another file\n",
        "gone": b"no newline",
        "a patch": b"diff --git a/x b/x\n",
    }
    repository.commit(before | {name: f"{name} 1\n".encode() for name in NAMES})
    inner.commit({"inside": b"2\n"})
    (path / "moved").rename(path / '-moved "here"')
    (path / "script").chmod(0o755)
    for name in ("edited and moved", "link", "becomes link", "becomes directory", "gone"):
        (path / name).unlink()
    (path / "link").symlink_to("new target")
    (path / "becomes link").symlink_to("script")
    after = {
        "deep/er/new name": LINES.upper() + b"more\n",
        "image": b"\0\3" * 100,
        "new image": b"\0\xff",
        "crlf": b"one\r\n\r\nthree\r\n",
        "latin": b"th\xe9\n",
        "becomes directory/child": b"child\n",
        "empty": b"",
        "a patch": b"diff --git a/x b/x\ndiff --git a/y b/y\n",
    }
    repository.write(after | {name: f"{name} 2\n".encode() for name in NAMES})
    return repository


@pytest.mark.parametrize("chunk_bytes", [7, diffs.CHUNK_BYTES])
def test_the_patch_of_every_kind_of_change_applies(every_kind, monkeypatch, chunk_bytes):
    monkeypatch.setattr(diffs, "CHUNK_BYTES", chunk_bytes)
    files = every_kind.files()
    assert every_kind.applied(joined(files)) == every_kind.trees().new
    facts = {name: (f.status, f.added, f.removed, f.is_binary) for name, f in files.items()}
    assert facts == dict.fromkeys(NAMES, ("M", 1, 1, False)) | {
        '-moved "here"': ("R", 0, 0, False),
        "deep/er/new name": ("R", 1, 0, False),
        "image": ("M", 0, 0, True),
        "new image": ("A", 0, 0, True),
        "script": ("M", 0, 0, False),
        "crlf": ("M", 1, 1, False),
        "latin": ("M", 1, 1, False),
        "link": ("M", 1, 1, False),
        "module": ("M", 1, 1, False),
        "becomes link": ("T", 1, 1, False),
        "becomes directory": ("D", 0, 1, False),
        "becomes directory/child": ("A", 1, 0, False),
        "gone": ("D", 0, 1, False),
        "empty": ("A", 0, 0, False),
        "a patch": ("M", 1, 0, False),
    }
    assert (files["script"].new.mode, files["module"].new.mode) == ("100755", "160000")
    assert snapshots.count(every_kind.git, *every_kind.trees()) == diffs.totals([*files.values()])


def test_a_path_selects_exactly_its_own_patch(every_kind):
    files = every_kind.files()
    with scratch.beside(every_kind.git) as place:
        trees = every_kind.trees()
        for name in [*NAMES, "module", "becomes link", "image"]:
            (file,) = diffs.list_patches(place, diffs.narrow(place, trees, [name]))
            assert file == files[name]
    renamed = {"deep/er/new name": files["deep/er/new name"]}
    assert every_kind.files("deep") == every_kind.files("edited and moved") == renamed
    assert every_kind.files("dee", "imag") == {}


def test_no_setting_or_variable_changes_a_patch_or_a_count(every_kind, home, monkeypatch):
    expected, counted = every_kind.files(), snapshots.count(every_kind.git, *every_kind.trees())
    for place in (home / ".config/git", every_kind.path / ".git/info"):
        place.mkdir(parents=True, exist_ok=True)
        (place / "attributes").write_text("* diff=mine\ncrlf -diff\n")
    for key, value in SETTINGS.items():
        for scope in ("--global", "--local"):
            every_kind.git.text("config", scope, key, value)
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u0")
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", "false")
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.abbrev=30'")
    assert every_kind.files() == expected
    assert snapshots.count(every_kind.git, *every_kind.trees()) == counted


def test_a_repository_with_sha256(home):
    repository = Repository(home / "repository", "--object-format=sha256")
    repository.commit({"file": b"1\n"})
    repository.write({"file": b"\0"})
    assert repository.applied(joined(repository.files("file"))) == repository.trees().new


@pytest.mark.slow
def test_large_files_are_cut_and_the_full_patch_of_them_completes_the_rest(repository):
    size = diffs.MAX_FILE_PATCH
    large = {"b.bin": random.Random(1).randbytes(size + 1), "d rewritten": b"y" * size + b"\n"}
    long_file = b"".join(b"%d\n" % number for number in range(size // 4))
    repository.commit(
        {"d rewritten": b"x" * size + b"\n", "long": long_file, "old": b"\0" * 2 * size}
    )
    (repository.path / "old").rename(repository.path / "renamed")
    repository.write(large | {"a": b"1\n", "c": b"2\n", "e": b"3\n", "long": long_file + b"end\n"})
    files = repository.files()
    assert cut(files) == [*large]
    assert diffs.totals([*files.values()]) == Changes(7, 5, 1)
    rest = repository.full_patch(*large)
    assert repository.applied(joined(files), rest) == repository.trees().new


def test_the_whole_patch_has_a_limit(repository, monkeypatch):
    monkeypatch.setattr(diffs, "MAX_PATCH", 2000)
    repository.commit({})
    repository.write({f"{number:04}": LINES for number in range(300)})
    files = repository.files()
    assert 1500 < len(joined(files)) <= 2000 and cut(files) == [*files][4:]
    rest = repository.full_patch(*cut(files))
    assert repository.applied(joined(files), rest) == repository.trees().new


def test_what_takes_the_place_of_a_cut_file_is_cut_too(repository, monkeypatch):
    monkeypatch.setattr(diffs, "MAX_FILE_PATCH", 300)
    repository.commit({"a": LINES, "b/large": LINES.upper(), "c": b"small\n"})
    shutil.rmtree(repository.path / "b")
    for name in "ac":
        (repository.path / name).unlink()
    repository.write({"a/moved": b"small\n", "b": b"b\n", "c/new": b"c\n", "d": b"d\n"})
    files = repository.files()
    assert cut(files) == ["a", "a/moved", "b", "b/large", "c/new"]
    assert "d" in repository.git.text(
        "-C", "../clone", "ls-tree", repository.applied(joined(files))
    )


def test_too_many_files_are_refused_unless_a_path_narrows_them(repository, monkeypatch):
    monkeypatch.setattr(diffs, "MAX_FILES", 3)
    repository.commit({})
    repository.write({f"many/{number}": b"" for number in range(4)} | {"one": b"1\n"})
    for paths in ((), ("many",)):
        with pytest.raises(TooLargeError, match="more than 3 files differ"):
            repository.files(*paths)
    assert [*repository.files("one")] == ["one"]


def test_a_git_that_fails_or_hangs_is_an_error(repository, monkeypatch):
    repository.commit({})
    with scratch.beside(repository.git) as place:
        with pytest.raises(GitError, match="bad object"):
            diffs.list_files(place, diffs.Trees(repository.old, "1" * 40))
        os.mkfifo(fifo := repository.path / "fifo")
        monkeypatch.setattr(scratch, "GIT_SECONDS", 0.05)
        with pytest.raises(GitError, match="took more than"):
            place.run("hash-object", str(fifo))


def test_a_file_that_git_fails_to_read_is_tried_again(repository, home):
    repository.commit({".gitattributes": b"unsteady filter=once\n"})
    repository.write({"unsteady": b"1\n"})
    repository.git.text("config", "filter.once.required", "true")
    repository.git.text("config", "filter.once.clean", "! mkdir ~/failed && cat")
    assert [*repository.files()] == ["unsteady"] and (home / "failed").exists()
    repository.git.text("config", "filter.once.clean", "false")
    with pytest.raises(GitError, match="unsteady: clean filter 'once' failed"):
        repository.files()


def test_a_directory_is_captured_while_a_merge_has_conflicts(repository):
    git, names = repository.git, ("outside", "sub/inside")
    repository.commit({})
    git.text("branch", "other")
    repository.commit(dict.fromkeys(names, b"theirs\n"))
    git.text("checkout", "-q", "other")
    repository.commit(dict.fromkeys(names, b"ours\n"))
    assert not git.succeeds("merge", "-")
    tree, _ = snapshots.capture(git, None, "sub/")
    assert git.text("cat-file", "blob", f"{tree}:sub/inside").startswith("<<<<<<<")


@pytest.mark.parametrize("seed", range(3))
def test_a_capture_is_what_git_add_would_stage(repository, home, seed):
    git, top, chance = repository.git, repository.path, random.Random(seed)
    if seed:
        git.text("config", "core.fileMode", "false"), git.text("config", "core.autocrlf", "input")
    paths = ["a", "a/b", "a/b/c", "a.b", 'q"\n\\', 'q"\n\\/ é', "z/y"]
    commands = ["add -A", "add -N .", "rm -rq --cached a", "commit -qm more", "add --chmod=+x z"]

    def clear(path):
        for place in (*reversed(path.parents[: -len(top.parts)]), path):
            if place.is_symlink() or place.is_file():
                place.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)

    for _ in range(ROUNDS):
        git.attempt(*chance.choice(commands).split())
        for name in chance.sample(paths, 3):
            clear(path := top / name)
            if (kind := chance.random()) < 0.5:
                path.write_bytes(chance.choice([b"1\n", b"22\r\n", b""]))
                path.chmod(chance.choice([0o644, 0o755]))
            elif kind < 0.7:
                path.symlink_to("z")
        (home / "index").unlink(missing_ok=True)
        if (top / ".git/index").exists():
            shutil.copy2(top / ".git/index", home / "index")
        plain = git.with_variables(GIT_INDEX_FILE=str(home / "index"))
        plain.text("add", "-A")
        assert snapshots.capture(git, home / "cache") == (plain.text("write-tree"), ())
    assert "splicing" not in git.text("for-each-ref")


def test_files_outside_a_sparse_checkout_are_not_deleted(repository):
    repository.commit({"in/file": b"1\n", "out/file": b"2\n"})
    repository.git.text("sparse-checkout", "set", "--cone", "--sparse-index", "in")
    repository.git.text("config", "core.ignoreStat", "true")
    repository.write({"in/file": b"33\n", "new/file": b"4\n"})
    files = repository.files()
    assert {name: file.status for name, file in files.items()} == {"in/file": "M", "new/file": "A"}
