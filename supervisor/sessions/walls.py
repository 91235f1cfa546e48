"""Works out the walls of a confined session, which all its processes share. It all blocks."""

import contextlib
import io
import os
import pwd
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from msgspec import json

from longwatch.parsers import PARSERS
from longwatch.parsers.needs import Needs
from longwatch.store import Layout, catalog, disk
from longwatch.store.catalog import AgentRecord, Confined, Meta
from longwatch.store.errors import StoreError

from ..config.keys import Config, Provider
from ..config.loader import find_command, known_programs
from ..config.locations import own_command
from ..errors import CannotStartError
from ..gate.keeper import Rules
from ..gate.registries import REGISTRIES
from ..processes.confinement import beneath, bubblewrap, registries, toolchains
from ..processes.confinement.mounts import MountPlan, enclosing
from ..processes.confinement.network import PROXY_ADDRESS, entered
from ..processes.confinement.walls import INSIDE, Folder, Mount, Walls, lies_in, write_if_changed
from ..processes.environment import work_environment
from ..processes.installations import installation
from ..processes.strays import DIRECTORY
from ..workspaces.confined.git_config import GitConfig
from ..workspaces.confined.private_git import PrivateGit
from ..workspaces.git import Git, GitError
from . import confinement, settings

_LOCAL = "localhost,127.0.0.1,::1,0.0.0.0"
_HOMES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CARGO_HOME")
# These name places that are not there. Without them, tools use the session's own home.
_ELSEWHERE = (
    *("XDG_RUNTIME_DIR", "TMP", "TEMP", "GNUPGHOME", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "PIP_CONFIG_FILE", "NPM_CONFIG_USERCONFIG"),
    *("PIP_CACHE_DIR", "UV_CACHE_DIR", "NPM_CONFIG_CACHE", "CCACHE_DIR", "GOCACHE", "GOMODCACHE"),
    *("GRADLE_USER_HOME", "PUB_CACHE", "DENO_DIR", "PRE_COMMIT_HOME", "ALL_PROXY", "all_proxy"),
)


def build(config: Config, session_id: str, meta: Meta, agent: AgentRecord | None) -> Walls | None:
    """They are stored too, for a landing and for `exec`. An unconfined session has none."""
    if not meta.confined:
        return None
    if not agent:
        raise CannotStartError("this session has no agent; choose one for it")
    layout, provider = Layout(config.state_dir), settings.require(config, meta, agent)
    folder, home = Folder(layout.confined(session_id)), os.path.realpath(Path.home())
    disk.make_directory(folder.own)
    environment = _environment(provider)
    needs, place = (
        needs_of(layout, meta, agent, provider),
        confinement.place_of(layout, session_id, meta),
    )
    repository = _repository(layout, place.host)

    writable = [*map(_real, provider.allow_write)]
    doubted = [os.path.realpath(layout.worktrees), *filter(None, (repository, place.checkout))]
    plan = MountPlan([place.root] * (not place.is_read_only), [place.root, *writable, *doubted])
    plan.show_system()
    plan.own("/tmp", folder.own_folder("/tmp"))
    plan.put([Mount("scratch", "/var/tmp")])
    for path in (str(Path.home()), environment.get("HOME", ""), *_apart(environment, home)):
        plan.own(path, folder.own_folder(os.path.realpath(path)))
    for path in needs.folders:
        plan.own(path, folder.own_folder(os.path.realpath(path)))
    toolchains.show(plan, environment, home)
    toolchains.show_longwatch(plan, home)
    for word in (find_command(provider) or "", *provider.command[1:], environment.get("SHELL", "")):
        toolchains.show_program(plan, word, home)
    for path in (*needs.logins, *provider.allow_write):
        plan.write(os.path.expanduser(path))
    for path in provider.allow_write:  # A repository's hooks would run outside.
        plan.read(os.path.join(os.path.expanduser(path), ".git"))
    disk.make_directory(uploads := layout.uploads(session_id))
    for path in (*needs.reads, *provider.allow_read, str(uploads), place.checkout, place.root):
        plan.read(os.path.expanduser(path))
    plan.resolve(meta.cwd)
    plan.hide_secrets()
    if repository:
        plan.hide(repository)
    try:
        checkout = "" if place.is_read_only else place.checkout
        _show_git(plan, place, PrivateGit(layout, place.host or session_id))
        git = GitConfig(Git(checkout or "/")) if shutil.which("git") else None
    except GitError as error:
        raise CannotStartError(f"cannot give the session a git of its own: {error}") from None
    for path in git.files() if git else ():
        plan.read(path)
    plan.put(_given_files(folder, git.shared(with_local=False) if git else b""))

    mirrors = registries.mirrors(environment, home)
    ours = {name: value for name, value in needs.environment.items() if name not in environment}
    walls = Walls(
        session=session_id,
        state_dir=str(layout.root),
        folder=str(folder.path),
        mounts=plan.finish(),
        rules=_rules(layout, session_id, provider, needs, environment),
        root=place.root,
        logins=needs.logins,
        variables={**ours, **mirrors, **_variables(session_id, environment, provider.env)},
    )
    with contextlib.suppress(OSError, StoreError):
        bubblewrap.tidy(folder.read_walls(), walls)
    _write_copies(walls, needs)
    write_if_changed(folder.walls, json.encode(walls))
    # A host that is not confined itself still lands what its guest wrote.
    is_a_writing_guest = place.host and not place.is_read_only
    if is_a_writing_guest and not (hosts := Folder(layout.confined(place.host)).walls).exists():
        write_if_changed(hosts, json.encode(walls))
    return walls


def _show_git(plan: MountPlan, place: Confined, private: PrivateGit) -> None:
    """A git of its own would make the files count as a confined agent's, so a reader has none."""
    if place.is_read_only:
        if place.checkout:
            plan.hide(os.path.join(place.checkout, ".git"))
        return
    for name in place.protected:
        plan.read(os.path.join(place.root, name), even_if_writable=True)
        for above in PurePath(name).parents[:-1]:  # A mount cannot be renamed away.
            plan.write(os.path.join(place.root, above))
    if place.checkout:
        plan.put(private.prepare(Path(place.checkout)))


def renew_network(config: Config, session_id: str, meta: Meta, agent: AgentRecord) -> None:
    """Give the gate of a running agent the hosts that the session may reach now."""
    layout, provider = Layout(config.state_dir), settings.require(config, meta, agent)
    needs = needs_of(layout, meta, agent, provider)
    rules = _rules(layout, session_id, provider, needs, _environment(provider))
    folder = str(layout.confined(session_id))
    with entered(
        Walls(session=session_id, state_dir=config.state_dir, folder=folder, mounts=()), rules
    ):
        pass


def _environment(provider: Provider) -> dict[str, str]:
    return work_environment(provider.pass_env, programs=known_programs().values()) | provider.env


def _rules(
    layout: Layout,
    session_id: str,
    provider: Provider,
    needs: Needs,
    environment: Mapping[str, str],
) -> Rules:
    mirrors = registries.mirrors(environment, str(Path.home()))
    return Rules(
        allowed=[*REGISTRIES, *needs.hosts, *provider.allow_hosts],
        services=registries.hosts_in([*needs.services, *mirrors.values()]),
        quiet=[*needs.quiet_hosts],
        upstream=_upstream(environment),
        asks_while=str(layout.inflight(session_id)) * (provider.approvals == "ask"),
    )


def needs_of(layout: Layout, meta: Meta, agent: AgentRecord, provider: Provider) -> Needs:
    project = [meta.cwd, *([meta.worktree.repository] if meta.worktree else [])]
    cli = installation(agent.provider_name, provider)
    return PARSERS[provider.type].needs(cli, [*map(os.path.realpath, project)])


def _repository(layout: Layout, host: str) -> str:
    with contextlib.suppress(StoreError):
        if host and (worktree := catalog.read_meta(layout, host).worktree):
            return os.path.realpath(worktree.repository)
    return ""


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _apart(environment: Mapping[str, str], home: str) -> list[str]:
    """The folders that tools write to, where the user keeps them outside the home."""
    named = (environment.get(name, "") for name in _HOMES)
    return [path for path in named if os.path.isabs(path) and not lies_in(_real(path), home)]


def _given_files(folder: Folder, git_settings: bytes) -> list[Mount]:
    command = f'#!/bin/sh\nexec {shlex.join(own_command(None))} "$@"\n'
    files = {
        f"{INSIDE}/config.toml": f'state_dir = "{INSIDE}"\n'.encode(),
        f"{INSIDE}/gitconfig": git_settings,
        f"{INSIDE}/bin/longwatch": os.fsencode(command),
    }
    if os.geteuid() == 0:
        root, number = pwd.getpwuid(0), bubblewrap.STAND_IN_ID
        user = f"{root.pw_name}:x:{number}:{number}::{Path.home()}:{root.pw_shell}\n"
        files |= {"/etc/passwd": os.fsencode(user), "/etc/group": f"root:x:{number}:\n".encode()}
    for path, data in files.items():
        write_if_changed(folder.given / os.path.basename(path), data, 0o700)
    return [Mount("read", path, str(folder.given / os.path.basename(path))) for path in files]


def _variables(
    session_id: str, environment: Mapping[str, str], chosen: Mapping[str, str]
) -> dict[str, str | None]:
    proxy = "http://{}:{}".format(*PROXY_ADDRESS)
    network = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": _LOCAL}
    return {
        **{name: None for name in _ELSEWHERE if name not in chosen},
        **network,
        **{name.lower(): value for name, value in network.items()},
        "NODE_USE_ENV_PROXY": "1",
        "TMPDIR": "/tmp",
        "GIT_CONFIG_SYSTEM": f"{INSIDE}/gitconfig",
        "LONGWATCH_CONFIG": f"{INSIDE}/config.toml",
        # With these, `longwatch` knows that it is an agent's, and starts no daemon.
        "LONGWATCH_CONFINED": "1",
        DIRECTORY: f"{INSIDE}/sessions/{session_id}/runs/confined",
    }


def _upstream(environment: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for kind in ("http", "https", "no"):
        names = (
            f"{kind}_proxy",
            f"{kind}_proxy".upper(),
            *("all_proxy", "ALL_PROXY") * (kind != "no"),
        )
        if not (name := next((name for name in names if environment.get(name)), "")):
            continue
        address = environment[name]
        found[kind] = address if kind == "no" or "://" in address else f"http://{address}"
        if kind != "no" and urlsplit(found[kind]).scheme not in ("http", "https"):
            raise CannotStartError(f"a confined session needs an HTTP proxy, and {name} names none")
    return found


def _write_copies(walls: Walls, needs: Needs) -> None:
    known = {mount.path: mount for mount in walls.mounts}
    for named, text in needs.copies.items():
        path = os.path.join(os.path.realpath(os.path.dirname(named)), os.path.basename(named))
        if (outer := enclosing(path, known)) and outer.kind == "own":
            disk.make_directory(top := Path(outer.source))
            beneath.write(top, PurePath(path).relative_to(outer.path), io.BytesIO(text.encode()))
