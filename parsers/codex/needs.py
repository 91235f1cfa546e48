"""What codex needs when it is confined."""

from ..installation import Installation
from ..needs import ConversationFiles, Needs, below, is_uuid, urls_among
from ..wire import as_object, as_text

PROJECT_SETTINGS = (".codex", ".agents")


def needs(installation: Installation) -> Needs:
    folder = installation.path("CODEX_HOME", ".codex")
    config = installation.toml(f"{folder}/config.toml")
    provider = as_object(config.get("model_providers")).get(as_text(config.get("model_provider")))
    return Needs(
        folders=(folder,),
        reads=below(folder, "config.toml", "AGENTS.md", "prompts", "rules", "skills"),
        logins=below(folder, "auth.json"),
        services=urls_among([as_object(provider).get("base_url")]),
        hosts=("api.openai.com", "chatgpt.com", "auth.openai.com"),
    )


def conversation_files(installation: Installation, conversation_id: str) -> ConversationFiles:
    if not is_uuid(conversation_id):
        return ()
    folder = installation.path("CODEX_HOME", ".codex")
    return ((folder, f"sessions/*/*/*/rollout-*-{conversation_id}.jsonl"),)
