"""The steps of `longwatch init`: propose a project's table, try it, and save it."""

import re
import sys
from pathlib import Path

import click

from longwatch.store import Layout
from longwatch.store.layout import is_id

from ..config import project_tables
from ..config.keys import Config, Project
from ..config.loader import check_copy
from ..config.locations import default_config_path
from ..config.project_tables import Values
from ..config.quantities import Duration
from ..errors import BadRequestError, ConflictError
from ..processes import short_run
from ..processes.environment import work_environment
from ..processes.launch import SHELL, Launch
from ..workspaces import bases, checkouts, proposals, throwaway_worktree
from ..workspaces.git import Git, GitError, in_a_note, shown
from ..workspaces.throwaway_worktree import Throwaway
from .connection import Client
from .inputs import working_directory
from .output.terminal import note

LINES_SHOWN = 30


class NewProject:
    """Owns the keys that are to be written. Nothing is run or saved before `add`."""

    def __init__(self, client: Client, cwd: str | None, name: str | None, flags: Values) -> None:
        self._config = config = client.load_config()
        self._folder = folder = _folder(config, cwd)
        self._name = _name(config, folder, name)
        self._known = config.projects.get(self._name, Project())
        self._written: Values = client.config_file.table.get("projects", {}).get(self._name, {})
        git, home = Git(folder), Path.home().resolve()
        bases.choose(git, "HEAD")  # It raises if there is no commit.
        place = f"~/{folder.relative_to(home)}" if home in folder.parents else str(folder)
        usual: Values = {"cwd": place, "worktree": True, "base": checkouts.current_branch(git)}
        proposed = {**usual, **proposals.propose(folder)._asdict()}
        self._changes = {k: v for k, v in proposed.items() if v and k not in self._written}
        self._changes |= {k: v for k, v in flags.items() if (v or None) != self._written.get(k)}
        check_copy(self._copy, "--copy")
        self._commit = bases.choose(git, self._text("base") or "HEAD")[1]

    @property
    def _values(self) -> Values:
        return {k: v for k, v in {**self._written, **self._changes}.items() if v not in ("", [])}

    @property
    def _copy(self) -> list[str]:
        patterns = self._values.get("copy")
        return patterns if isinstance(patterns, list) else []

    def _text(self, key: str) -> str:
        return str(self._values.get(key, ""))

    def table(self) -> str:
        return project_tables.as_text(self._name, self._values)

    def add(self, *, is_asked: bool, is_tried: bool) -> None:
        path = self._config.path or default_config_path()
        if not self._changes:
            return note(f"{path} has this project already, so nothing was changed")
        for key in sorted(self._changes.keys() & self._written.keys()):
            note(f"this replaces its {key}, which was {self._written[key]!r}")
        if is_asked:
            if not sys.stdin.isatty():
                raise BadRequestError(
                    "nothing was run or added, since nobody can be asked; add --yes"
                )
            trial = "Run these commands in a throwaway worktree, and add" if is_tried else "Add"
            click.confirm(f"{trial} this to {path}?", default=True, abort=True, err=True)
        if is_tried:
            self._try(is_asked=is_asked)
        project_tables.save(path, self._name, self._changes)
        untried = "" if is_tried else ", untried"
        note(f"saved the project {self._name} in {path}{untried}; no restart is needed")
        if not self._text("check"):
            note("warning: it has no check, so nothing tests what lands; name one with --check")

    def _try(self, *, is_asked: bool) -> None:
        known = self._known
        with throwaway_worktree.made(self._folder, self._commit, self._copy) as place:
            for text in place.notes:
                note(f"warning: {text}")
            try:
                if not self._passes(place, "setup", known.setup_timeout):
                    raise ConflictError(_not_added("setup"))
                has_passed = self._passes(place, "check", known.check_timeout)
                status = ("status", "--porcelain", "-z", "--no-renames", "-unormal")
                if left := [
                    entry[3:] for entry in Git(place.folder).text(*status).split("\0")[:-1]
                ]:
                    note(
                        f"warning: the commands wrote {in_a_note(left)}, which git does not ignore"
                        "; add those to .gitignore, or they count as work if an agent makes them"
                    )
            finally:
                self._passes(place, "teardown", known.teardown_timeout)
        if not has_passed:
            if not is_asked:
                raise ConflictError(_not_added("check"))
            question = "Nothing can land while the check fails. Keep it all the same?"
            if not click.confirm(question, default=False, err=True):
                self._changes["check"] = ""

    def _passes(self, place: Throwaway, key: str, limit: Duration) -> bool:
        if not (command := self._text(key)):
            return True
        note(f"running the {key}: {command}")
        passed = (*self._config.pass_env, *self._known.pass_env)
        variables = work_environment(
            passed, checkout=Git(self._folder).text("rev-parse", "--show-toplevel")
        )
        launch = Launch([SHELL, "-c", command], variables, place.folder, place.commands.mark)
        ended = short_run.run(launch, time_limit=limit)
        if not (ended.status or ended.excess):
            note(f"the {key} passed")
            return True
        for line in ended.output.splitlines()[-LINES_SHOWN:]:
            note(f"  {line}")
        note(f"the {key} {ended.excess or f'failed with exit status {ended.status}'}")
        return False


def _not_added(key: str) -> str:
    return (
        f"nothing was added, since the {key} failed; give another with --{key}, leave it out with "
        f"--{key} '', or add it as it is with --no-trial"
    )


def _folder(config: Config, cwd: str | None) -> Path:
    """`--cwd` may name a folder within a repository. Without it, the project around is meant."""
    here = Path(working_directory(cwd)).resolve()
    if here.is_relative_to(Layout(config.state_dir).root.resolve()):
        raise BadRequestError("this is a session's worktree; run `longwatch init` in your checkout")
    try:
        top = Path(Git(here).text("rev-parse", "--show-toplevel"))
    except GitError as error:
        raise BadRequestError(f"a project's worktrees need a git repository, but {error}") from None
    if shown(here) != str(here):
        raise BadRequestError(f"a config cannot name {shown(here)}, since that is not UTF-8")
    known = {Path(project.cwd).resolve() for project in config.projects.values()}
    around = (up for up in (here, *here.parents) if up in known and up.is_relative_to(top))
    return here if cwd else next(around, top)


def _name(config: Config, folder: Path, given: str | None) -> str:
    here = [name for name, each in config.projects.items() if Path(each.cwd).resolve() == folder]
    if here and given in (None, *here):
        return given or here[0]
    if here:
        raise ConflictError(f"{folder} is the project {here[0]} already; leave out --name")
    name = (
        re.sub(r"[^\w.-]+", "-", folder.name, flags=re.ASCII).strip("-._")
        if given is None
        else given
    )
    if not is_id(name):
        raise BadRequestError("a project needs a --name of letters, digits, dots and dashes")
    if name in config.projects:
        raise ConflictError(
            f"the project {name} is in {config.projects[name].cwd}; choose another with --name"
        )
    return name
