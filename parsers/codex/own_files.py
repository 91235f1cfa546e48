"""What codex's own config says about its login, and about the folders that it trusts."""

from collections.abc import Sequence

from .. import wire
from ..commands import TOOLS_NAME, Options
from ..installation import AWS, Installation
from ..trust_rules import Place, TrustRules, parents
from ..wire import Json, as_object, as_texts


def _config(installation: Installation) -> Json:
    return installation.toml(installation.path("CODEX_HOME", ".codex", "config.toml"))


def named_login(installation: Installation) -> list[str]:
    """A model provider in the user's config names the variables that hold its key."""
    config = _config(installation)
    names = list(AWS) if "bedrock" in str(config.get("model_provider")) else []
    for entry in map(as_object, as_object(config.get("model_providers")).values()):
        headers = as_object(entry.get("env_http_headers"))
        names += as_texts([entry.get("env_key"), *headers.values()])
    return names


class CodexTrust(TrustRules):
    def trusts(self, installation: Installation, place: Place) -> bool:
        projects = as_object(_config(installation).get("projects"))
        entries = (as_object(projects.get(folder)) for folder in (place.directory, place.root))
        levels = (entry["trust_level"] for entry in entries if "trust_level" in entry)
        return next(levels, "") == "trusted"

    def left_out(self, installation: Installation) -> Sequence[str]:
        inside = (f".codex/{name}" for name in ("config.toml", "hooks.json", "rules"))
        return (*inside, "AGENTS.md", "AGENTS.override.md")

    def unstoppable(self, installation: Installation, folder: str) -> Sequence[str]:
        return ()


def trust_arguments(options: Options) -> list[str]:
    """Told neither way, codex trusts any folder that it may write in, and notes that for good."""
    if options.trusted is None:
        return []
    level = "trusted" if options.trusted else "untrusted"
    folders = dict.fromkeys(
        f for cwd in (options.cwd, options.real_cwd) if cwd for f in parents(cwd)
    )
    keys = map(_as_toml, folders)
    return ["-c", "projects={" + ",".join(f'{k}={{trust_level="{level}"}}' for k in keys) + "}"]


def tool_arguments(options: Options) -> list[str]:
    """codex would otherwise begin a turn before the server has listed its tools."""
    if not options.tools:
        return []
    command, arguments = _as_toml(options.tools[0]), _as_toml(options.tools[1:])
    server = f"command={command},args={arguments},required=true,startup_timeout_sec=60"
    return ["-c", f"mcp_servers.{TOOLS_NAME}={{{server}}}"]


def _as_toml(value: str | tuple[str, ...]) -> str:
    """A JSON string is a TOML string, but for this one character."""
    return wire.to_json(value).replace("\x7f", "\\u007f")
