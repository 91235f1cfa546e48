"""What claude needs when it is confined."""

from collections.abc import Iterator, Sequence

from .. import clouds, wire
from ..installation import Installation, is_on
from ..needs import (
    ConversationFiles,
    Needs,
    below,
    files_of,
    flag_value,
    in_home,
    joined,
    nested,
    only_of,
    values_of,
    with_imports,
)
from ..wire import Json, as_object, as_text

PROJECT_SETTINGS = (".claude", ".mcp.json")

_MANAGED_SETTINGS = "/etc/claude-code/managed-settings.json"
_READS = (
    *("settings.json", "rules", "commands", "skills", "agents", "output-styles", "hooks"),
    # The rest of `plugins` stays private, since each plugin keeps its data there.
    *below("plugins", "installed_plugins.json", "known_marketplaces.json", "cache", "marketplaces"),
)
_FILE_VARIABLES = (
    *("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "ANTHROPIC_IDENTITY_TOKEN_FILE"),
    "NODE_EXTRA_CA_CERTS",
)
_API = "api.anthropic.com"
_TELEMETRY = ("http-intake.logs.us5.datadoghq.com", "browser-intake-us5-datadoghq.com")
_ENVIRONMENT = {
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    # These are the account's connectors, such as its mail, which lie outside the walls.
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}


def needs(installation: Installation, project: Sequence[str] = ()) -> Needs:
    folder, variables = _folder(installation), dict[str, object](installation.environment)
    for settings in _settings(installation):
        variables |= as_object(settings.get("env"))
    own = Needs(
        folders=(folder,),
        reads=(
            *below(folder, *_READS),
            *_marketplaces(installation),
            *with_imports(installation, f"{folder}/CLAUDE.md"),
            *in_home(installation, ".agents/skills"),  # Installers of skills link to this.
            *values_of(variables, *_FILE_VARIABLES),
            *(flag_value(installation, flag) for flag in ("--settings", "--mcp-config")),
        ),
        copies=_state(installation, project),
        quiet_hosts=(_API, "downloads.claude.ai", *_TELEMETRY),
        environment=_ENVIRONMENT,
    )
    model = list(_clouds(installation, variables)) or [_anthropic(installation, variables)]
    return joined(own, *model)


def _folder(installation: Installation) -> str:
    return installation.path("CLAUDE_CONFIG_DIR", ".claude")


def _settings(installation: Installation) -> list[Json]:
    """A later one outranks an earlier one."""
    given = flag_value(installation, "--settings")
    return [
        installation.json(f"{_folder(installation)}/settings.json"),
        wire.decode_text(given) or (installation.json(given) if given.startswith("/") else {}),
        installation.json(_MANAGED_SETTINGS),
    ]


def _marketplaces(installation: Installation) -> Iterator[str]:
    """The plugins of a marketplace that is a local folder are loaded from there."""
    known = installation.json(f"{_folder(installation)}/plugins/known_marketplaces.json")
    for entry in map(as_object, known.values()):
        if nested(entry, "source").get("source") == "directory":
            yield as_text(entry.get("installLocation"))


def _state(installation: Installation, project: Sequence[str]) -> dict[str, str]:
    """claude rewrites this file at each start. It has the account and the user's MCP servers."""
    path = installation.path("CLAUDE_CONFIG_DIR", "", ".claude.json")
    state = installation.json(path)
    state.pop("githubRepoPaths", None)
    projects = {
        # The others tell of earlier conversations.
        name: {k: v for k, v in as_object(entry).items() if not k.startswith(("history", "last"))}
        for name, entry in only_of(project, state.get("projects")).items()
    }
    return {path: wire.to_json(state | {"projects": projects})}


def _anthropic(installation: Installation, variables: Json) -> Needs:
    services = values_of(variables, "ANTHROPIC_BASE_URL")
    hosts = () if services else (_API,)
    login = f"{_folder(installation)}/.credentials.json"
    has_other_login = values_of(variables, "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
    if has_other_login or not nested(installation.json(login), "claudeAiOauth").get("refreshToken"):
        return Needs(reads=(login,), services=services, hosts=hosts)
    # It renames a new file into place, and writes in place when a mount prevents that.
    return Needs(logins=(login,), services=services, hosts=(*hosts, "platform.claude.com"))


def _clouds(installation: Installation, variables: Json) -> Iterator[Needs]:
    def uses(cloud: str) -> bool:
        return is_on(variables.get(f"CLAUDE_CODE_USE_{cloud}"))

    def gateway(name: str) -> Needs:
        return Needs(services=values_of(variables, f"ANTHROPIC_{name}_BASE_URL"))

    if uses("BEDROCK"):
        yield from (gateway("BEDROCK"), clouds.aws(installation, variables, *clouds.BEDROCK))
    if uses("MANTLE"):
        yield from (gateway("BEDROCK_MANTLE"), clouds.aws(installation, variables, *clouds.MANTLE))
    if uses("ANTHROPIC_AWS"):
        endpoint = "aws-external-anthropic.{}.api.aws"
        yield from (gateway("AWS"), clouds.aws(installation, variables, endpoint))
    if uses("VERTEX"):
        by_model = values_of(variables, *(n for n in variables if n.startswith("VERTEX_REGION_")))
        yield clouds.vertex(as_text(variables.get("CLOUD_ML_REGION")) or "us-east5", *by_model)
        yield from (gateway("VERTEX"), clouds.google_login(installation, variables))
    if uses("ANTHROPIC_GOOGLE_CLOUD"):
        yield Needs(hosts=("claude.googleapis.com",))
        yield from (gateway("GOOGLE_CLOUD"), clouds.google_login(installation, variables))
    if uses("FOUNDRY"):
        resources = values_of(variables, "ANTHROPIC_FOUNDRY_RESOURCE")
        yield Needs(hosts=tuple(f"{name.lower()}.services.ai.azure.com" for name in resources))
        yield from (gateway("FOUNDRY"), clouds.azure_login(variables))


def conversation_files(installation: Installation, conversation_id: str) -> ConversationFiles:
    """Beside the transcript are those of its sub-agents, its large results and its to-do list."""
    own = f"projects/*/{conversation_id}"
    globs = (f"{own}.jsonl", f"{own}/subagents/*", f"{own}/tool-results/*")
    return files_of(conversation_id, _folder(installation), *globs, f"tasks/{conversation_id}/*")


def configured_mode(installation: Installation) -> str | None:
    if "--dangerously-skip-permissions" in installation.command:
        return "bypassPermissions"
    modes = [nested(each, "permissions").get("defaultMode") for each in _settings(installation)]
    modes.append(flag_value(installation, "--permission-mode"))
    return next(filter(None, map(as_text, reversed(modes))), None)
