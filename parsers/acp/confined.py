"""What the known agents need when they are confined. Any other agent gets nothing.

None of them may write its login. Each has a field there that would send the unconfined agent to a
server of the writer's choice, for its tokens, its model or its config.
"""

from collections.abc import Sequence

from .. import clouds, wire
from ..installation import Installation, is_on
from ..needs import (
    ConversationFiles,
    Needs,
    below,
    dotenv,
    files_of,
    flag_value,
    in_home,
    joined,
    nested,
    only_of,
    values_of,
    with_imports,
)
from ..wire import Json, as_object, as_objects, as_text
from . import confined_opencode
from .known import which

PROJECT_SETTINGS = (
    *(".gemini", ".qwen", ".opencode", "opencode.json", "opencode.jsonc"),
    *(".agents", ".claude", ".mcp.json"),
)

_READS = (".env", "trustedFolders.json", "commands", "skills", "agents", "extensions", "hooks")
_GEMINI_READS = (
    *("settings.json", "policies", "policy_integrity.json", "acknowledgments", "system.md"),
    *("google_accounts.json", "gemini-credentials.json", "tmp/bin"),
)
_GEMINI_MODES = {"auto_edit": "autoEdit"}  # ACP names this one differently.


def needs(installation: Installation, project: Sequence[str] = ()) -> Needs:
    match which(installation):
        case "gemini":
            return _gemini(installation, project)
        case "qwen":
            return _qwen(installation)
        case "opencode":
            return confined_opencode.needs(installation)
    return Needs()


def conversation_files(installation: Installation, conversation_id: str) -> ConversationFiles:
    """opencode has one database for all its conversations, so none can be copied alone."""
    match which(installation):
        case "gemini":
            chat = f"tmp/*/chats/session-*-{conversation_id[:8]}.json*"
            return files_of(conversation_id, _gemini_folder(installation), chat)
        case "qwen":
            chat = f"projects/*/chats/{conversation_id}.jsonl"
            return files_of(conversation_id, _qwen_folders(installation)[-1], chat)
    return ()


def configured_mode(installation: Installation) -> str | None:
    """opencode's modes are agents, and we make each of them ask."""
    if (name := which(installation)) not in ("gemini", "qwen"):
        return None
    mode = flag_value(installation, "--approval-mode")
    mode = mode or ("yolo" if {"--yolo", "-y"} & {*installation.command} else "")
    if name == "qwen":
        settings = installation.json(f"{_qwen_folders(installation)[0]}/settings.json")
        mode = mode or as_text(nested(settings, "tools").get("approvalMode"))
        return mode.replace("_", "-") or None
    settings = installation.json(f"{_gemini_folder(installation)}/settings.json")
    default = as_text(nested(settings, "general").get("defaultApprovalMode"))
    mode = mode or ("" if default == "yolo" else default)  # gemini takes that only from a flag.
    return _GEMINI_MODES.get(mode, mode) or None


def _gemini_folder(installation: Installation) -> str:
    return installation.path("GEMINI_CLI_HOME", "", ".gemini")


def _gemini(installation: Installation, project: Sequence[str]) -> Needs:
    folder = _gemini_folder(installation)
    variables: Json = {**dotenv(installation, f"{folder}/.env"), **installation.environment}
    settings = installation.json(f"{folder}/settings.json")
    context = nested(settings, "context").get("fileName")
    names = ("GEMINI.md", *wire.as_texts(context if isinstance(context, list) else [context]))
    # A project's conversations are in a folder that only this file names.
    short_names = only_of(project, installation.json(f"{folder}/projects.json").get("projects"))
    own = Needs(
        folders=(folder,),
        reads=(
            *below(folder, *_READS, *_GEMINI_READS),
            *(file for path in below(folder, *names) for file in with_imports(installation, path)),
            installation.path("GEMINI_CLI_HOME", "", ".agents/skills"),
            *values_of(variables, "GEMINI_CLI_TRUSTED_FOLDERS_PATH", "GEMINI_SYSTEM_MD"),
        ),
        copies={f"{folder}/projects.json": wire.to_json({"projects": short_names})},
        quiet_hosts=("play.googleapis.com",),
    )
    login = as_text(nested(settings, "security", "auth").get("selectedType"))
    return joined(own, _gemini_model(installation, login, variables))


def _gemini_model(installation: Installation, login: str, variables: Json) -> Needs:
    if login == "oauth-personal" or (not login and is_on(variables.get("GOOGLE_GENAI_USE_GCA"))):
        path = f"{_gemini_folder(installation)}/oauth_creds.json"
        return Needs(
            # Google keeps a refresh token valid when it is used, so a copy spoils nothing.
            copies={path: installation.read(path)},
            services=values_of(variables, "CODE_ASSIST_ENDPOINT"),
            hosts=("cloudcode-pa.googleapis.com", "oauth2.googleapis.com"),
        )
    if login == "vertex-ai" or (not login and is_on(variables.get("GOOGLE_GENAI_USE_VERTEXAI"))):
        return joined(
            Needs(services=values_of(variables, "GOOGLE_VERTEX_BASE_URL")),
            clouds.vertex("global", *values_of(variables, "GOOGLE_CLOUD_LOCATION")),
            clouds.google_login(installation, variables),
        )
    services = values_of(variables, "GOOGLE_GEMINI_BASE_URL")
    return Needs(
        services=services, hosts=() if services else ("generativelanguage.googleapis.com",)
    )


def _qwen_folders(installation: Installation) -> tuple[str, ...]:
    """The first has its settings, and the last its conversations."""
    runtime = values_of(installation.environment, "QWEN_RUNTIME_DIR")
    return (installation.path("QWEN_HOME", ".qwen"), *runtime)


def _qwen(installation: Installation) -> Needs:
    folders = _qwen_folders(installation)
    folder, path = folders[0], f"{folders[0]}/settings.json"
    settings = installation.json(path)
    variables = nested(settings, "env") | dotenv(installation, f"{folder}/.env")
    variables |= installation.environment
    login = nested(settings, "security", "auth")
    models = (model for kind in nested(settings, "modelProviders").values() for model in _of(kind))
    services = (
        *values_of(variables, "OPENAI_BASE_URL"),
        *(url for entry in (login, *models) for url in values_of(entry, "baseUrl")),
    )
    hosts: tuple[str, ...] = () if services else ("dashscope.aliyuncs.com",)
    if login.get("selectedType") == "qwen-oauth":
        # Its host for refreshing is left out: a new token that is not stored spoils the old one.
        hosts = ("portal.qwen.ai",)
    own = Needs(
        folders=folders,
        reads=(
            *below(folder, *_READS, "oauth_creds.json", "rules", "output-language.md"),
            *with_imports(installation, f"{folder}/QWEN.md"),
            *in_home(installation, ".agents/skills"),
        ),
        copies={path: installation.read(path)},  # It notes each change of model there.
        services=services,
        hosts=hosts,
        quiet_hosts=("*.rum.aliyuncs.com", "models.dev"),
    )
    return joined(own)


def _of(kind: object) -> list[Json]:
    """qwen has listed a provider's models both directly and under a key."""
    return as_objects(kind) or as_objects(as_object(kind).get("models"))
