"""What a CLI loads from the folder that it works in, and which folders it trusts by itself."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from .installation import Installation

# Some agent takes commands from each of these. An agent that we do not know may be any of them.
_COMMAND_FILES = (
    *(".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml"),
    *(".codex/hooks.json", ".gemini/settings.json", ".qwen/settings.json", ".qwen/.env"),
    *("opencode.json", "opencode.jsonc", ".opencode", ".cursor/mcp.json", ".cursor/hooks.json"),
    *(".github/hooks", ".kiro/settings", ".kiro/hooks", ".kiro/agents", ".vibe/config.toml"),
    *(".factory/settings.json", ".factory/mcp.json", ".augment/settings.json", ".pi/extensions"),
)


class Place(NamedTuple):
    """A directory, by its real path."""

    folders: tuple[str, ...]  # These are it and its parents, as far as they are one repository.
    root: str  # This is the top of its repository, or else the directory itself.

    @property
    def directory(self) -> str:
        return self.folders[0]


class TrustRules:
    """As it stands, this is for a CLI that trusts nothing and cannot be told to leave files out.

    A parser whose CLI can be told so heeds `Options.trusted`, and has a subclass.
    """

    def trusts(self, installation: Installation, place: Place) -> bool:
        """Whether the user has told the CLI itself to trust this place."""
        return False

    def left_out(self, installation: Installation) -> Sequence[str]:
        """The paths in a folder that the CLI loads only if that is trusted."""
        return ()

    def unstoppable(self, installation: Installation, folder: str) -> Sequence[str]:
        """The paths in this folder whose commands it would run anyway, if they exist."""
        return _COMMAND_FILES


def parents(directory: str) -> list[str]:
    """The directory itself comes first."""
    found = [directory]
    while (parent := posixpath.dirname(found[-1])) != found[-1]:
        found.append(parent)
    return found
