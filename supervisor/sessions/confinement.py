"""Decides whether a session is confined, and to which directory."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from longwatch.parsers import PARSERS
from longwatch.parsers.offers import Freedom
from longwatch.store import Layout
from longwatch.store.catalog import AgentRecord, Confined, Meta

from ..config.keys import Config, Provider
from ..errors import CannotConfineError
from ..processes.confinement import programs, trial
from ..processes.confinement.walls import lies_in
from ..processes.installations import installation
from ..workspaces.confined import git_config
from ..workspaces.git import Git, GitError
from . import settings

# A person's own tools run what these hold, as soon as they work in the checkout.
_RUN_BY_TOOLS = (
    *(".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml"),
    *(".envrc", ".vscode", ".idea", ".worktreeinclude"),
)
MAX_NESTED_REPOSITORIES = 100


def is_wanted(name: str, provider: Provider, meta: Meta) -> bool:
    """Files that an agent wrote while confined stay so, whatever its approvals become."""
    if provider.confine is not None:
        return provider.confine
    if provider.approvals == "allow" or (meta.confined and meta.confined.has_run):
        return True
    parser = PARSERS[provider.type]
    mode = provider.permission_mode or parser.configured_mode(installation(name, provider))
    known = (*parser.offer.modes, *parser.usual_modes)
    return any(each.id == mode and (each.freedom or 0) >= Freedom.JUDGES for each in known)


def settled(
    config: Config, meta: Meta, agent: AgentRecord | None, *, has_worktree: bool = False
) -> Meta:
    """The session with `confined` as its settings now have it. It blocks, and refuses."""
    provider = agent and settings.resolve(config, meta, agent.name, agent.provider)
    if not (agent and provider):
        return meta
    if not is_wanted(agent.provider_name, provider, meta):
        return replace(meta, confined=None) if meta.confined else meta
    trial.check()
    confined = meta.confined or (
        Confined() if meta.worktree or has_worktree else _around(config, meta.cwd)
    )
    for path in (
        *[confined.root] * bool(confined.root and not confined.host),
        *provider.allow_write,
    ):
        _check_reach(config, path, "write in")
    for path in provider.allow_read:
        _check_reach(config, path, "read")
    for path in (*provider.allow_read, *provider.allow_write):
        if not os.path.exists(os.path.expanduser(path)):
            raise CannotConfineError(f"{path} is in allow_read or allow_write, and does not exist")
    return meta if meta.confined else replace(meta, confined=confined)


def moved(config: Config, meta: Meta) -> Meta:
    """The session once it has another directory, which may hold the same files."""
    if not (meta.confined and meta.confined.has_run) or meta.settings.get("confine") is False:
        return replace(meta, confined=None)
    return replace(meta, confined=replace(_around(config, meta.cwd), has_run=True))


def place_of(layout: Layout, session_id: str, meta: Meta) -> Confined:
    """As `meta.confined`, with a worktree's paths filled in."""
    assert meta.confined
    if not (host := session_id if meta.worktree else meta.confined.host):
        return meta.confined
    top = os.path.realpath(layout.worktree(host))
    return replace(meta.confined, host=host, root=top, checkout=top, protected=(".git",))


def protected_names() -> tuple[str, ...]:
    named = (name for parser in PARSERS.values() for name in parser.project_settings)
    return tuple(dict.fromkeys((".git", *named, *_RUN_BY_TOOLS)))


def _around(config: Config, cwd: str) -> Confined:
    """It is worked out once, since the agent can then change all that is in the directory."""
    root, worktrees = Path(cwd).resolve(), Layout(config.state_dir).worktrees.resolve()
    if worktrees in root.parents:
        return Confined(host=root.relative_to(worktrees).parts[0])
    _check_reach(config, str(root), "write in")
    # A repository of dotfiles must not show the whole home.
    folders = (
        each for each in (root, *root.parents) if not Path.home().resolve().is_relative_to(each)
    )
    checkout = next((str(each) for each in folders if (each / ".git").exists()), "")
    names = [name for name in protected_names() if (root / name).exists()]
    nested = (path for pattern in ("*/.git", "*/*/.git") for path in root.glob(pattern))
    for path, _ in zip(nested, range(MAX_NESTED_REPOSITORIES), strict=False):
        names.append(str(path.relative_to(root)))
    with contextlib.suppress(GitError):
        run_by_git = map(Path, git_config.code_in(Git(checkout)) if checkout else ())
        names += (str(path.relative_to(root)) for path in run_by_git if root in path.parents)
    outermost = (name for name in names if not any(name.startswith(f"{top}/") for top in names))
    return Confined(root=str(root), checkout=checkout, protected=tuple(dict.fromkeys(outermost)))


def _check_reach(config: Config, path: str, verb: str) -> None:
    real, state = os.path.realpath(os.path.expanduser(path)), os.path.realpath(config.state_dir)
    kept = {"your home": str(Path.home())}
    if verb != "read":
        kept |= {"longwatch's state": state, "longwatch's config": str(config.path or "")}
    held = [what for what, at in kept.items() if at and lies_in(os.path.realpath(at), real)]
    if held or lies_in(real, state):
        raise CannotConfineError(
            f"a confined session cannot {verb} {real}, which holds "
            f"{held[0] if held else 'the files of sessions'}; choose a narrower folder. "
            f"{programs.WAY_OUT}"
        )
