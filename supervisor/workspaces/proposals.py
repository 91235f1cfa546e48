"""Guesses a project's `setup`, `check` and `copy` from the files in its folder. It all blocks."""

import json
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePath
from typing import NamedTuple

from .git import Git, fields, shown

MAX_READ_BYTES = 1024 * 1024
MAX_COPIED = 20
_ENV_FILE = re.compile(r"\.env(\.[\w.-]+)?|\.dev\.vars")
_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "bun.lock": "bun install --frozen-lockfile",
    "bun.lockb": "bun install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
}
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
_ABOUT_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "Pipfile", *_REQUIREMENTS)


class Commands(NamedTuple):
    setup: str = ""
    check: str = ""
    within: str = ""  # With this before it, a command finds what the setup has installed.


class Proposal(NamedTuple):
    setup: str
    check: str
    copy: list[str]


class _Folder(NamedTuple):
    path: Path
    names: Collection[str]  # Only these are committed, and so would be in a worktree.

    def text(self, name: str) -> str:
        if name not in self.names or not (self.path / name).is_file():
            return ""
        with (self.path / name).open("rb") as file:
            return file.read(MAX_READ_BYTES).decode(errors="replace")


# These need no more than one file to be known by.
_BY_FILE = {
    "Cargo.toml": Commands("cargo fetch", "cargo test"),
    "go.mod": Commands("go mod download", "go test ./..."),
    "mix.exs": Commands("mix deps.get", "mix test"),
    "gradlew": Commands("", "./gradlew test"),
    "pom.xml": Commands("", "mvn --batch-mode test"),
    "Package.swift": Commands("", "swift test"),
    "composer.json": Commands("composer install"),
}


def propose(path: Path) -> Proposal:
    git = Git(path)
    folder = _Folder(path, fields(git.bytes("ls-tree", "-z", "--name-only", "HEAD")))
    kinds: tuple[Callable[[_Folder], Commands], ...] = (_node, _python, _ruby)
    found = [kind(folder) for kind in kinds]
    found += (commands for name, commands in _BY_FILE.items() if name in folder.names)
    setup = " && ".join(each.setup for each in found if each.setup)
    check = " && ".join(each.check for each in found if each.check)
    if target := _own_target(folder):  # Its recipe calls a bare `python` or `pytest`.
        check = "".join(each.within for each in found) + target
    return Proposal(setup, check, _env_files(git))


def _own_target(folder: _Folder) -> str:
    """A project that has one has said how it is tested."""
    runners = {"make": ("GNUmakefile", "Makefile", "makefile"), "just": ("justfile", "Justfile")}
    for program, names in runners.items():
        for target in ("test", "check"):
            if re.search(
                rf"^{target}[ \t]*:(?!=)", "\n".join(map(folder.text, names)), re.MULTILINE
            ):
                return f"{program} {target}"
    return ""


def _node(folder: _Folder) -> Commands:
    if "package.json" not in folder.names:
        return Commands()
    locked = (command for name, command in _INSTALLS.items() if name in folder.names)
    setup = next(locked, "npm install --no-package-lock")
    if setup.startswith("yarn") and ".yarnrc.yml" in folder.names:
        setup = "yarn install --immutable"
    try:
        script = str(json.loads(folder.text("package.json"))["scripts"]["test"])
    except (ValueError, LookupError, TypeError, RecursionError):
        script = ""
    has_tests = script and "no test specified" not in script  # `npm init` writes that.
    return Commands(setup, f"{setup.split()[0]} run test" if has_tests else "")


def _python(folder: _Folder) -> Commands:
    if not any(name in folder.names for name in _ABOUT_PYTHON):
        return Commands()
    has_pytest = "pytest" in "".join(map(folder.text, _ABOUT_PYTHON))
    has_pytest |= any(name in folder.names for name in ("pytest.ini", "conftest.py"))
    tests = next((name for name in ("tests", "test") if name in folder.names), "")
    test = "pytest" if has_pytest else tests and f"python -m unittest discover -s {tests}"
    managers = {"uv.lock": "uv sync --locked", "poetry.lock": "poetry install"}
    managers |= {"pdm.lock": "pdm sync", "Pipfile.lock": "pipenv sync --dev"}
    for name, setup in managers.items():
        if name in folder.names:
            within = f"{setup.split()[0]} run "
            return Commands(setup, test and within + test, within)
    wanted = [f"-r {name}" for name in _REQUIREMENTS if name in folder.names]
    is_package = re.search(
        r"^\[(project|build-system)\]", folder.text("pyproject.toml"), re.MULTILINE
    )
    wanted += ["-e ."] * bool(is_package or "setup.py" in folder.names) + ["pytest"] * has_pytest
    if not wanted:
        return Commands("", test.replace("python", "python3"))
    setup = f"python3 -m venv .venv && .venv/bin/pip install {' '.join(wanted)}"
    return Commands(setup, test and f".venv/bin/{test}", ". .venv/bin/activate && ")


def _ruby(folder: _Folder) -> Commands:
    if "Gemfile" not in folder.names:
        return Commands()
    check = "rspec" if "spec" in folder.names else "rake test" * ("Rakefile" in folder.names)
    return Commands("bundle install", check and f"bundle exec {check}")


def _env_files(git: Git) -> list[str]:
    """A folder that is ignored as a whole, such as `node_modules`, is not looked into."""
    asked = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    files = (name for name in fields(git.bytes(*asked)) if not name.endswith("/"))
    found = [n for n in files if _ENV_FILE.fullmatch(PurePath(n).name) and shown(n) == n]
    return found[:MAX_COPIED]
