"""What claude needs when it is confined."""

from .. import wire
from ..installation import Installation
from ..needs import ConversationFiles, Needs, below, is_uuid, urls_among
from ..wire import as_object, as_text

PROJECT_SETTINGS = (".claude", ".mcp.json")
_READS = ("settings.json", "CLAUDE.md", "rules", "commands", "skills", "agents", "plugins")


def _folder(installation: Installation) -> str:
    return installation.path("CLAUDE_CONFIG_DIR", ".claude")


def needs(installation: Installation) -> Needs:
    folder = _folder(installation)
    state = installation.path("CLAUDE_CONFIG_DIR", "", ".claude.json")
    settings = installation.json(f"{folder}/settings.json")
    variables = {**installation.environment, **as_object(settings.get("env"))}
    return Needs(
        folders=(folder,),
        reads=below(folder, *_READS),
        logins=below(folder, ".credentials.json"),
        copies={state: wire.to_json(installation.json(state) | {"projects": {}})},
        services=urls_among([variables.get("ANTHROPIC_BASE_URL")]),
        hosts=("api.anthropic.com", "platform.claude.com"),
        environment={"DISABLE_AUTOUPDATER": "1"},
    )


def conversation_files(installation: Installation, conversation_id: str) -> ConversationFiles:
    if not is_uuid(conversation_id):
        return ()
    return ((_folder(installation), f"projects/*/{conversation_id}.jsonl"),)


def configured_mode(installation: Installation) -> str | None:
    settings = installation.json(f"{_folder(installation)}/settings.json")
    return as_text(as_object(settings.get("permissions")).get("defaultMode")) or None
