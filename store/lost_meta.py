"""Rebuilds a damaged `meta.json` from the session's other files."""

import contextlib
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from longwatch.parsers import PARSERS
from longwatch.parsers.offers import Freedom

from . import catalog, disk, history
from .catalog import AgentRecord, Choices, Meta, Worktree
from .errors import StoreError
from .jsonl import Reader
from .layout import Layout
from .records import utc_now
from .worktrees import landings, put_away
from .worktrees.snapshots import read_workspace

# A damaged file may still parse. These fields are then taken from it, since none grants anything.
_HARMLESS = ("created_at", "cwd", "title", "project", "archived", "forked_from", "parent", "depth")


def rebuild(layout: Layout, session_id: str) -> Meta:
    """What the session was allowed is lost, so it gets the strictest settings."""
    answer = history.last_answer(layout, session_id)
    agents = catalog.read_agents(layout, session_id)
    active = answer.agent if answer else next((agent.name for agent in agents), "")
    created_at, cwd = utc_now(), ""
    if layout.conversation(session_id).exists():
        with Reader(layout.conversation(session_id), object) as reader:
            if header := reader.header:
                created_at, cwd = header.created_at, str(header.meta.get("cwd", ""))
    meta = replace(
        catalog.new_meta(created_at, cwd, active),
        worktree=find_worktree(layout, session_id),
        archived=(layout.archive(session_id) / put_away.FILES).exists(),
        approvals="deny",
        settings={"confine": True} if layout.confined(session_id).exists() else {},
        settings_by_agent={agent.name: _strictest(agent) for agent in agents},
    )
    with contextlib.suppress(OSError, StoreError):
        left = disk.read_json(layout.meta(session_id), dict[str, Any])
        for name in left.keys() & {*_HARMLESS, "worktree"}:
            with contextlib.suppress(msgspec.ValidationError):
                meta = msgspec.convert(msgspec.to_builtins(meta) | {name: left[name]}, Meta)
    return meta


def find_worktree(layout: Layout, session_id: str) -> Worktree | None:
    archive = put_away.find(layout.archive(session_id), put_away.Archive)
    if archive and (layout.archive(session_id) / put_away.FILES).exists():
        return archive.worktree
    try:
        found = replace(disk.read_json(layout.worktree_copy(session_id), Worktree), stage="")
    except (OSError, StoreError):
        if not (repository := _repository_of(layout.worktree(session_id))):
            return None
        latest = read_workspace(layout, session_id).latest
        branch = _branch_of(layout.worktree(session_id)) or f"longwatch/{session_id}"
        found = Worktree(repository, branch, "", latest.base if latest else "")
    with contextlib.suppress(StoreError):  # `land --onto` gives a session another base.
        if landed := landings.read_landings(layout, session_id).landed:
            found = replace(found, base=f"refs/heads/{landed.branch}")
    return found


def _repository_of(path: Path) -> str:
    """Earlier releases kept no copy, but a worktree's `.git` leads to its repository."""
    try:
        own = _git_directory(path)
        common = (own / os.fsdecode((own / "commondir").read_bytes()).rstrip("\n")).resolve()
    except (OSError, ValueError):
        return ""
    return str(common.parent if common.name == ".git" else common)


def _branch_of(path: Path) -> str:
    """It is empty if HEAD is detached, or if git keeps its refs in a table."""
    with contextlib.suppress(OSError, ValueError):
        _, _, name = (_git_directory(path) / "HEAD").read_text().partition("ref: refs/heads/")
        return name.strip().removesuffix(".invalid")
    return ""


def _git_directory(path: Path) -> Path:
    return path / os.fsdecode((path / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n")


def _strictest(agent: AgentRecord) -> Choices:
    if not (parser := PARSERS.get(agent.provider.partition("/")[0])):
        return {}
    offer = parser.known_offer()
    mode, sandbox = (
        next((choice.id for choice in choices if choice.freedom is Freedom.READS), None)
        for choices in ((*offer.modes, *parser.usual_modes), offer.sandboxes)
    )
    return {k: v for k, v in (("permission_mode", mode), ("sandbox", sandbox)) if v}
