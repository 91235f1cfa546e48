"""Whose code an agent's CLI may load unasked: a repository's hooks, MCP servers, plugins and so on.

A repository is trusted if it is a project, if the CLI itself trusts it, or after `longwatch trust`.
Its worktrees are too. A repository inside it is another one. Everything here blocks.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from longwatch.parsers import PARSERS
from longwatch.parsers.trust_rules import Place, parents
from longwatch.store import Layout, trusted
from longwatch.store.catalog import Meta
from longwatch.store.errors import StoreError

from ..config.keys import Config
from ..processes.installations import installation, read_small

BY_COMMAND = "longwatch trust"


class Verdict(NamedTuple):
    repository: str
    is_trusted: bool
    left_out: tuple[str, ...] = ()  # The CLI is told not to load these files.
    unstoppable: tuple[str, ...] = ()  # It would run these anyway, so it must not be started.


def judge(
    config: Config, provider: str, cwd: str, original: str = "", *, may_trust: bool = True
) -> Verdict:
    """For one provider's CLI in `cwd`, which stands for `original` if that is given."""
    places = places_of(config, original or cwd)
    if may_trust and next(reasons(config, places, [provider]), None):
        return Verdict(as_text(places[0].root), is_trusted=True)
    settings = config.providers[provider]
    rules, cli = PARSERS[settings.type].trust_rules, installation(provider, settings)
    cwd, left_out, unstoppable = os.path.realpath(cwd), [], []
    for folder in parents(cwd):
        if folder != _home():  # What is there is the user's own config.
            left_out += [os.path.join(folder, name) for name in rules.left_out(cli)]
            unstoppable += [os.path.join(folder, name) for name in rules.unstoppable(cli, folder)]

    def present(paths: list[str]) -> tuple[str, ...]:
        return tuple(as_text(os.path.relpath(p, cwd)) for p in paths if os.path.exists(p))

    return Verdict(as_text(places[0].root), False, present(left_out), present(unstoppable))


def judge_session(config: Config, provider: str, meta: Meta, cwd: str) -> Verdict:
    """An agent can rewrite its worktree's `.git`, so the session's own record says whose it is."""
    original = ""
    if meta.worktree:
        worktrees = os.path.realpath(Layout(config.state_dir).worktrees)
        original = meta.worktree.repository
        with contextlib.suppress(ValueError):
            below = Path(os.path.realpath(cwd)).relative_to(worktrees).parts[1:]
            original = os.path.join(original, *below)
    # What a reviewer's CLI loaded from the files under review could give the verdict for it.
    return judge(config, provider, cwd, original, may_trust=not meta.reviewer_of)


def reasons(config: Config, places: list[Place], providers: list[str]) -> Iterator[str]:
    """Each reason why a directory is trusted. The CLIs' own files are read last."""
    folders = places[0].folders
    with contextlib.suppress(OSError, StoreError):  # A list that cannot be read grants nothing.
        if not trusted.read(config.state_dir).keys().isdisjoint(folders):
            yield BY_COMMAND
    for name, project in config.projects.items():
        if os.path.isdir(project.cwd) and places_of(config, project.cwd)[0].root in folders:
            yield f"the project {name}"
    for name in providers:
        # This is the provider as the config has it. A session's own variables grant nothing.
        provider = config.providers[name]
        rules, cli = PARSERS[provider.type].trust_rules, installation(name, provider)
        if any(rules.trusts(cli, place) for place in places):
            yield f"{name}'s own settings"


def places_of(config: Config, directory: str) -> list[Place]:
    """The directory in its main repository, and then as it is, in a worktree of the user's own."""
    directory = os.path.realpath(directory)
    # A repository of dotfiles, or trust in the home, must not cover all that is downloaded there.
    wide = parents(_home())
    folders = [directory, *(folder for folder in parents(directory)[1:] if folder not in wide)]
    tops = (folder for folder in folders if os.path.lexists(os.path.join(folder, ".git")))
    if not (top := next(tops, "")):
        return [Place(tuple(folders), directory)]
    own = Place(tuple(folders[: folders.index(top) + 1]), top)
    if not (main := _main_checkout(top)):
        return [own]
    moved = Place(tuple(main + folder.removeprefix(top) for folder in own.folders), main)
    is_ours = os.path.realpath(config.state_dir) in parents(top)
    return [moved] if is_ours else [moved, own]


def real_name(directory: str) -> str:
    """Its real path as text. A link may lead to a name that is not UTF-8."""
    return as_text(os.path.realpath(directory))


def as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _main_checkout(top: str) -> str:
    """Of a linked worktree. Any `.git` file can claim a repository, so that must confirm it.

    git is not asked, since it would heed the claim, and since nothing may run before trust.
    """

    def target(folder: str, name: str) -> str:
        text = read_small(os.path.join(folder, name)).removeprefix("gitdir: ").rstrip("\r\n")
        return os.path.realpath(os.path.join(folder, text)) if text and "\0" not in text else ""

    if not (record := target(top, ".git")) or target(record, "gitdir") != f"{top}/.git":
        return ""
    common = Path(record).parent.parent
    if target(record, "commondir") != str(common):
        return ""
    return str(common.parent if common.name == ".git" else common)


def _home() -> str:
    return os.path.realpath(Path.home())
