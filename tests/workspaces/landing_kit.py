"""What the tests of landing share: hooks, a fake `gh`, and a picture of a checkout."""

import os
import sys

GH = """
import json, os, sys
from pathlib import Path

state = Path.home() / "gh.json"
made = json.loads(state.read_text()) if state.exists() else []
verb, flags = sys.argv[2], dict(flag[2:].split("=", 1) for flag in sys.argv[3:])
known = {"list": "head repo state json", "create": "head repo base title body-file"}
assert sys.argv[1] == "pr" and set(flags) <= set(known[verb].split()), sys.argv
if (Path.home() / "logged-out").exists():
    print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
    sys.exit(4)
if verb == "list":
    fork = {"url": "https://github.invalid/pull/99", "isCrossRepository": True}
    urls = [one["url"] for one in made if one["head"] == flags["head"]]
    ours = [{"url": url, "isCrossRepository": False} for url in urls]
    print(json.dumps([fork, *ours]))
else:
    url = f"https://github.invalid/pull/{len(made) + 1}"
    state.write_text(json.dumps([*made, flags | {"url": url, "body": sys.stdin.read()}]))
    print(url)
"""


def script(path, body, interpreter="/bin/sh"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{interpreter}\n{body}\n")
    path.chmod(0o755)
    return path


def hook(site, name, body):
    return script(site.work / ".git/hooks" / name, body)


def install_gh(site):
    script(site.bin / "gh", GH, f"{sys.executable} -IS")


def add_remote(site, git, name="origin"):
    bare = site.root / f"{name}.git"
    git("init", "-q", "--bare", bare), git("remote", "add", name, bare)
    git("push", "-q", name, "main")
    return bare


def write(top, files):
    """A value of None deletes the file."""
    for name, content in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(git, top, files, message="theirs"):
    write(top, files)
    git("add", "-A", cwd=top), git("commit", "-qm", message, cwd=top)


def picture(git, top):
    """HEAD, the index, and every file."""
    paths = (p for p in top.rglob("*") if ".git" not in p.relative_to(top).parts)
    files = {
        str(path.relative_to(top)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }
    return git("rev-parse", "HEAD", cwd=top), git("ls-files", "--stage", cwd=top), files


def subjects(git, branch="main"):
    return git("log", "--first-parent", "--format=%s", branch, "--").splitlines()
