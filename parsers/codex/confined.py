"""What codex needs when it is confined.

It has no configured mode, since every thread is told its approval policy.
"""

import itertools
from collections.abc import Sequence

from .. import clouds, wire
from ..installation import Installation, lenient_toml
from ..needs import (
    ConversationFiles,
    Needs,
    below,
    dotenv,
    files_of,
    in_home,
    joined,
    nested,
    resolved,
    values_of,
)
from ..wire import Json, as_object, as_text
from .offer import WORKSPACE_WRITE

PROJECT_SETTINGS = (".codex", ".agents")

_SYSTEM_CONFIG, _MANAGED_CONFIG = "/etc/codex/config.toml", "/etc/codex/managed_config.toml"
_READS = (
    *("config.toml", ".env", "AGENTS.md", "AGENTS.override.md", "hooks.json", "hooks"),
    *("agents", "prompts", "rules", "skills", "plugins/cache"),
    *below(".tmp", "plugins", "plugins.sha", "marketplaces"),
)
# At each start codex fetches a list of plugins from GitHub, and no setting stops only that. A
# folder in the place of its lock does, and spares the user a report that GitHub was refused.
_NO_PLUGIN_FETCH = ".tmp/plugins.sync.lock/README"
_FILE_KEYS = ("model_instructions_file", "model_catalog_json", "experimental_compact_prompt_file")
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}


def needs(installation: Installation, project: Sequence[str] = ()) -> Needs:
    folder, config = _folder(installation), _config(installation)
    variables: Json = {**installation.environment, **dotenv(installation, f"{folder}/.env")}
    roles = map(as_object, nested(config, "agents").values())
    named = (
        *values_of(config, *_FILE_KEYS),
        *(path for role in roles for path in values_of(role, "config_file")),
    )
    databases = (*values_of(config, "sqlite_home"), *values_of(variables, "CODEX_SQLITE_HOME"))
    own = Needs(
        folders=(folder, *(resolved(installation, folder, path) for path in databases[:1])),
        reads=(
            *below(folder, *_READS),
            *in_home(installation, ".agents/skills"),
            *(resolved(installation, folder, path) for path in named),
            *values_of(variables, "CODEX_CA_CERTIFICATE"),
        ),
        copies={f"{folder}/{_NO_PLUGIN_FETCH}": "This folder keeps codex from updating plugins.\n"},
        quiet_hosts=("ab.chatgpt.com", "chatgpt.com"),
    )
    return joined(own, _model(installation, config, variables))


def _folder(installation: Installation) -> str:
    return installation.path("CODEX_HOME", ".codex")


def _config(installation: Installation) -> Json:
    words = itertools.pairwise(installation.command)
    config: Json = {}
    for layer in (
        installation.toml(_SYSTEM_CONFIG),
        installation.toml(f"{_folder(installation)}/config.toml"),
        *(_override(text) for flag, text in words if flag in ("-c", "--config")),
        installation.toml(_MANAGED_CONFIG),
    ):
        config = _merged(config, layer)
    return config | nested(config, "profiles", as_text(config.get("profile")))


def _override(text: str) -> Json:
    """codex takes a value that is not TOML for a string."""
    key, _, value = text.partition("=")
    return lenient_toml(text) or lenient_toml(f"{key}='{value}'")


def _merged(lower: Json, upper: Json) -> Json:
    shared = [key for key in upper if as_object(upper[key]) and as_object(lower.get(key))]
    return lower | upper | {key: _merged(lower[key], upper[key]) for key in shared}


def _model(installation: Installation, config: Json, variables: Json) -> Needs:
    name = as_text(config.get("model_provider")) or "openai"
    provider = nested(config, "model_providers", name)
    services = values_of(provider, "base_url")
    if "bedrock" in name:
        own = nested(provider, "aws")
        region = {"AWS_REGION": own["region"]} if "region" in own else {}
        cloud = clouds.aws(installation, variables | region, *clouds.MANTLE, clouds.BEDROCK[0])
        return joined(cloud, Needs(services=services))
    if name in _LOCAL_PORTS:
        usual = f"http://localhost:{variables.get('CODEX_OSS_PORT') or _LOCAL_PORTS[name]}/v1"
        return Needs(services=(*services, *values_of(variables, "CODEX_OSS_BASE_URL"), usual)[:1])
    if name == "openai":
        services = values_of(config, "openai_base_url") + values_of(variables, "OPENAI_BASE_URL")
    elif not provider.get("requires_openai_auth"):
        return Needs(services=services, hosts=() if services else ("api.openai.com",))
    login = f"{_folder(installation)}/auth.json"
    account = installation.json(login)
    has_token = account.get("tokens") or account.get("personal_access_token")
    if not (has_token or variables.get("CODEX_ACCESS_TOKEN")):
        return Needs(
            reads=(login,), services=services, hosts=() if services else ("api.openai.com",)
        )
    is_refreshed = bool(nested(account, "tokens").get("refresh_token"))
    return Needs(
        reads=() if is_refreshed else (login,),
        logins=(login,) if is_refreshed else (),
        services=services + values_of(config, "chatgpt_base_url"),
        hosts=("chatgpt.com", "auth.openai.com"),
    )


def conversation_files(installation: Installation, conversation_id: str) -> ConversationFiles:
    """codex fills its databases again from the transcript."""
    transcript = f"sessions/*/*/*/rollout-*-{conversation_id}*"
    return files_of(conversation_id, _folder(installation), transcript)


def source_conversation(first_line: bytes) -> str | None:
    """A fork's transcript has only its own turns, and points into the original's for the rest."""
    base = nested(wire.decode(first_line) or {}, "payload", "history_base")
    return as_text(base.get("thread_id")) or None


def usual_sandbox(installation: Installation) -> str | None:
    """A thread with a permission profile keeps that when it is confined, and so needs none."""
    config = _config(installation)
    if config.get("default_permissions"):
        return None
    return as_text(config.get("sandbox_mode")) or WORKSPACE_WRITE
