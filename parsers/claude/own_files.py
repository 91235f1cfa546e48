"""What claude's own files say about its login, and about the folders that it trusts."""

import re
from collections.abc import Sequence

from ..commands import Options
from ..installation import AWS, AZURE, GOOGLE_CLOUD, Installation, is_on
from ..trust_rules import Place, TrustRules
from ..wire import as_object

_CLOUDS = {
    **dict.fromkeys(("BEDROCK", "MANTLE", "ANTHROPIC_AWS"), AWS),
    **dict.fromkeys(("VERTEX", "ANTHROPIC_GOOGLE_CLOUD"), GOOGLE_CLOUD),
    "FOUNDRY": AZURE,
}


def cloud_login(installation: Installation) -> list[str]:
    """A cloud's keys open much more than a model, so claude gets them only if it runs there."""
    settings = installation.json(installation.path("CLAUDE_CONFIG_DIR", ".claude", "settings.json"))
    variables = {**installation.environment, **as_object(settings.get("env"))}
    used = [cloud for cloud in _CLOUDS if is_on(variables.get(f"CLAUDE_CODE_USE_{cloud}"))]
    return [name for cloud in used for name in _CLOUDS[cloud]]


class ClaudeTrust(TrustRules):
    def trusts(self, installation: Installation, place: Place) -> bool:
        known = installation.json(installation.path("CLAUDE_CONFIG_DIR", "", ".claude.json"))
        entries = map(as_object(known.get("projects")).get, place.folders)
        return any(as_object(entry).get("hasTrustDialogAccepted") is True for entry in entries)

    def left_out(self, installation: Installation) -> Sequence[str]:
        inside = ("settings.json", "settings.local.json", "CLAUDE.md", "rules", "commands")
        names = (f".claude/{name}" for name in (*inside, "skills", "agents", "output-styles"))
        return (*names, ".mcp.json", "CLAUDE.md", "CLAUDE.local.md")

    def unstoppable(self, installation: Installation, folder: str) -> Sequence[str]:
        return ()


def trust_arguments(options: Options) -> list[str]:
    """With -p, claude skips its trust dialog and loads everything. The last such flag counts."""
    if options.trusted is not False:
        return []
    chosen = re.findall(r"--setting-sources[=\0]([^\0]*)", "\0".join(options.extra_args))
    return ["--setting-sources=" + ("" if chosen and "user" not in chosen[-1] else "user")]
