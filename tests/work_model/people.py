"""What the agent and the user do. The agent's part is played here too, while its turn is open."""

import contextlib
import re
import shutil

from tests.work_model import marks

SLOTS = 6  # A text file has this many lines that change, far enough apart to merge.
PATHS = {
    "text": ["a.txt", "b.txt", "docs/c.txt", "new.txt", "docs/ü x.txt", "link"],
    "big": ["big.txt"],
    "binary": ["picture.bin", "new.bin"],
    "ignored": ["data/results.db", ".env"],
    "filtered": ["notes.nb", "new.nb"],
    "LFS": ["model.lfs", "new.lfs"],
    "nested": ["nested/own.txt"],
    "submodule": ["sub/inside.txt"],
}
NOT_THE_AGENTS = (f":!{marks.REPORT}", ":!nested")


def _fresh(world, path):
    gap = b"".join(b"%b %d\n" % (path.encode(), n) for n in range(1000 if "big" in path else 2))
    return b"".join(b"slot %b\n%b" % (world.new_mark(), gap) for _ in range(SLOTS))


def write(world, top, path, random):
    """Returns the new marks, or none if the path is not a file's to have."""
    file, kind, mark = top / path, marks.kind_of(path), world.new_mark()
    old = file.read_bytes() if file.is_file() else b""
    file.parent.mkdir(parents=True, exist_ok=True)
    if path == "link":
        file.unlink(missing_ok=True)
        file.symlink_to(mark.decode())
        return {mark}
    if kind in ("binary", "LFS"):
        new = marks.large_file(b"\0" + mark)
    elif kind == "ignored" or (kind == "filtered" and old and random.random() < 0.5):
        new = old + b"output %b\n" % mark
    elif path == "big.txt" and old:  # It grows and shrinks, so a disk can fill half way through.
        new = _fresh(world, path) + old * (len(old) < 200_000)
    elif slots := re.findall(rb"^slot .*", old, re.MULTILINE):
        new = old.replace(random.choice(slots), b"slot " + mark)
    else:
        new = old + _fresh(world, path)
    file.write_bytes(new)
    if kind == "nested" and not (file.parent / ".git").exists():
        for command in (["init"], ["add", "."], ["commit", "-m", "own"]):
            world.git(*command, at=file.parent)
    return marks.found_in(new) - marks.found_in(old)


def _choose_path(world, random, but=()):
    kinds = [kind for kind in PATHS if kind in world.features and kind not in but]
    weights = [{"nested": 0.3, "submodule": 0.3, "big": 2}.get(kind, 1) for kind in kinds]
    return random.choice(PATHS[random.choices(["text", *kinds], [2, *weights])[0]])


def make_repository(world, random):
    top, attributes = world.top, "*.nb filter=strip\n*.lfs filter=lfs -text\n"
    world.git("init", check=True)
    (top / ".gitignore").write_text(".env\ndata/\n")
    (top / ".gitattributes").write_text(attributes)
    first = [
        PATHS[kind][0] for kind in ("big", "binary", "filtered", "LFS") if kind in world.features
    ]
    for path in (*PATHS["text"][:3], *first):
        world.on_a_base |= write(world, top, path, random)
    world.secret = world.new_mark()
    (top / ".env").write_bytes(b"KEY=%b\n" % world.secret)
    if "submodule" in world.features:
        (top / "sub").mkdir()
        (top / ".gitmodules").write_text('[submodule "sub"]\npath = sub\nurl = ../sub.git\n')
        world.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub", check=True)
    for name in ("origin", "mirror"):
        world.git("init", "--bare", world.site.root / name, check=True)
    for command in (
        *(["add", "-A"], ["commit", "-m", "first"], ["branch", "release"]),
        ["remote", "add", "origin", address := f"{world.forge.url}/{world.forge.repo}.git"],
        ["config", f"url.file://{world.site.root}/origin.insteadOf", address],
        ["push", "-u", "origin", "main", "release"],
    ):
        world.git(*command, check=True)


# In a worktree


def edit_worktree(world, work, random, who):
    path = _choose_path(world, random)
    with world.as_people(work):
        if random.random() < 0.12:
            (work.top / path).unlink(missing_ok=True)
            return world.note(f"{who} deletes", f"{work.id} {path}")
        work.written |= (new := write(world, work.top, path, random))
    world.note(f"{who} writes", f"{work.id} {path} {min(new).decode()}")


def _commit(paths=NOT_THE_AGENTS):
    return [["add", "-A", "--", ".", *paths], ["commit", "-m", "work"]]


def _takes_over(work):
    """In a conflict the agent may keep old lines that the base has dropped, and so adopts them."""
    work.brought |= marks.found_in(*marks.committable(work.files()).values())


def agent_runs_git(world, work, random):
    is_own = world.text("log", "-1", "--format=%s", at=work.top) == "work"
    choices = {
        "commit": (6, _commit()),
        "add": (2, _commit()[:1]),
        "amend": (is_own, [_commit()[0], ["commit", "--amend", "-m", "work"]]),
        "reset --soft": (is_own, [["reset", "--soft", "HEAD~1"]]),
        "reset --hard": (0.5, [["reset", "--hard"]]),
        "mv": (1, [["mv", "b.txt", "moved.txt"]]),
        "merge": (1.5, [*_commit(), ["merge", work.base]]),
        "rebase": (0.7, [*_commit(), ["rebase", work.base]]),
        "cherry-pick": (0.3, [["cherry-pick", random.choice(["main", "release"])]]),
        "stash, merge and pop": (1.5, [["stash"], ["merge", work.base], ["stash", "pop"]]),
        "detach": (0.2, [["switch", "--detach"]]),
    }
    if "secret" in world.features:
        add, take_out = ["add", "-f", ".env"], ["rm", "--cached", ".env"]
        commit = ["commit", "-m", "work"]
        choices["commit the secret"] = (0.5, [add, commit])
        choices["commit the secret, and take it out"] = (1.5, [add, commit, take_out, commit])
    [name] = random.choices(list(choices), [weight for weight, _ in choices.values()])
    stash = world.text("rev-parse", "-q", "--verify", "refs/stash") if "stash" in name else ""
    failed = []
    with world.as_people(work):
        for command in choices[name][1]:
            if command == ["stash", "pop"] and stash == world.text("rev-parse", "refs/stash"):
                break  # It stashed nothing, and the top entry is another's.
            if world.git(*command, at=work.top) is None:
                failed.append(command[0])
    if {"merge", "rebase", "cherry-pick", "stash"} & {*failed}:
        _takes_over(work)
    world.note("agent runs git", f"{work.id} {name}" + f" (failed: {failed})" * bool(failed))


def _resolve(top, random):
    conflict = re.compile(rb"^<{7} .*?\n(.*?)^(?:\|{7}.*?)?^={7}\n(.*?)^>{7} .*?\n", re.M | re.S)
    for path, content in sorted(marks.read_files(top).items()):
        if marks.MARKERS.search(content):
            content = conflict.sub(random.choice([rb"\1", rb"\2", rb"\1\2"]), content)
            (top / path).write_bytes(re.sub(rb"(?m)^[<|=>]{7}.*\n", b"", content))


def agent_tidies(world, work, random):
    """It clears away whatever keeps its work from landing."""
    with world.as_people(work):
        _resolve(work.top, random)
        shutil.rmtree(work.top / "nested", ignore_errors=True)
        (work.top / PATHS["submodule"][0]).unlink(missing_ok=True)
        world.git("rebase", "--abort", at=work.top)
        if not world.git("symbolic-ref", "-q", "HEAD", at=work.top):
            world.git("switch", f"longwatch/{work.id}", at=work.top)
        world.git("rm", "--cached", ".env", at=work.top)
        for command in _commit():
            world.git(*command, at=work.top)
    _takes_over(work)
    world.note("agent tidies", work.id)


def agent_starts_afresh(world, work, random):
    if (work.top / ".git").is_file():
        (work.top / ".git").unlink()
    for command in [["init"], *_commit() * (random.random() < 0.7)]:
        world.git(*command, at=work.top)
    work.is_uprooted = True
    world.note("agent replaces .git", work.id)


# In the user's checkout


def user_edits(world, random):
    path = _choose_path(world, random, but=("nested", "submodule"))
    if path == ".env" or random.random() < 0.4:
        path = random.choice(["mine.txt", "docs/mine.txt", "data/results.db"])
    new = write(world, world.top, path, random)
    world.note("user writes", f"{path} {min(new).decode()}")
    return path


def user_commits(world, random):
    user_edits(world, random)
    world.git("add", "-A"), world.git("commit", "-m", "the user's")
    world.note("user commits")


def user_runs_git(world, random):
    choices = [
        *[["switch", "main"]] * 4,
        *(["switch", "release"], ["switch", "--detach"], ["add", "-A"], ["stash", "-u"]),
        *(["stash", "pop"], ["push", "origin", "main"], ["push", "origin", "main"]),
        *(["reset", "--soft", "HEAD~1"], ["commit", "--amend", "-m", "reworded"]),
    ]
    if (failed := world.git(*(command := random.choice(choices))) is None) and "pop" in command:
        world.git("reset", "--hard"), world.git("stash", "drop")
    world.note("user runs git", " ".join(command) + " (failed)" * failed)


def user_interferes(world, random):
    """This is for the middle of an operation. It returns the path that it wrote, if any."""
    choices = [
        *(["switch", "main"], ["switch", "main"], ["switch", "release"], ["switch", "--detach"]),
        *(["reset", "--soft", "HEAD~1"], ["commit", "--amend", "--only", "-m", "reworded"]),
        *(["commit", "-m", "meanwhile", "--", "meanwhile.txt"], None),
    ]
    if not (command := random.choice(choices)):
        return user_edits(world, random)
    if path := "meanwhile.txt" * ("--" in command):
        write(world, world.top, path, random), world.git("add", path)
    failed = world.git(*command) is None
    world.note("user interferes", " ".join(command) + " (failed)" * failed)
    return path


def user_keeps_house(world, random):
    world.git("reflog", "expire", "--expire-unreachable=now", "--all")
    world.git("gc", "--prune=now"), world.git("worktree", "prune")
    if "LFS" in world.features:
        world.git("lfs", "prune")
    world.note("user keeps house", "gc, worktree prune, lfs prune")


def user_clones_again(world, random):
    """The old repository is put out of reach, and its clone has only its branches."""
    old = world.top.rename(world.top.with_name(f"moved-{next(world.numbers)}"))
    if is_repaired := random.random() < 0.5:
        world.git("worktree", "repair", at=old)
    clone = ("clone", "--no-local", "-b", "main", old, world.top)
    world.git(*clone, at=old, check=True, GIT_LFS_SKIP_SMUDGE="1")
    with contextlib.suppress(FileNotFoundError):
        shutil.copytree(old / ".git/lfs", world.top / ".git/lfs", dirs_exist_ok=True)
        world.git("lfs", "checkout")
    shutil.copy(old / ".env", world.top)
    world.git("branch", "release", "origin/release")
    world.git("remote", "set-url", "origin", f"file://{world.site.root}/origin")
    world.git("fetch", "--prune")
    for work in world.sessions.values():
        work.is_uprooted = True
    world.backup = None
    world.note("user clones again", "and repairs the old worktrees" * is_repaired)
