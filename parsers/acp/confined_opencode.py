"""What opencode needs when it is confined. It can use any maker's models."""

import re
from collections.abc import Iterator

from .. import clouds
from ..installation import Installation
from ..needs import Needs, below, in_home, joined, nested, resolved, values_of
from ..wire import Json, as_objects, as_text, as_texts
from .known import opencode_configs

# Each maker has its host and the variable of its key. opencode's catalogue names any other's host.
_MAKERS = {
    "anthropic": ("api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("api.openai.com", "OPENAI_API_KEY"),
    "google": ("generativelanguage.googleapis.com", "GOOGLE_GENERATIVE_AI_API_KEY"),
    "opencode": ("opencode.ai", "OPENCODE_API_KEY"),
    "openrouter": ("openrouter.ai", "OPENROUTER_API_KEY"),
    "deepseek": ("api.deepseek.com", "DEEPSEEK_API_KEY"),
    "groq": ("api.groq.com", "GROQ_API_KEY"),
    "mistral": ("api.mistral.ai", "MISTRAL_API_KEY"),
    "xai": ("api.x.ai", "XAI_API_KEY"),
    "cerebras": ("api.cerebras.ai", "CEREBRAS_API_KEY"),
    "togetherai": ("api.together.xyz", "TOGETHER_API_KEY"),
    "vercel": ("ai-gateway.vercel.sh", "AI_GATEWAY_API_KEY"),
    "github-copilot": ("api.githubcopilot.com", ""),
}
_CONFIG_ENTRIES = (
    *("config.json", "opencode.json", "opencode.jsonc", "AGENTS.md"),
    *(
        name + s
        for name in ("agent", "command", "mode", "plugin", "skill", "tool")
        for s in ("", "s")
    ),
)
_ENVIRONMENT = dict.fromkeys(
    (
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_MODELS_FETCH",
        "OPENCODE_DISABLE_LSP_DOWNLOAD",
    ),
    "1",
)


def needs(installation: Installation) -> Needs:
    data = installation.path("XDG_DATA_HOME", ".local/share", "opencode")
    state = installation.path("XDG_STATE_HOME", ".local/state", "opencode")
    cache = installation.path("XDG_CACHE_HOME", ".cache", "opencode")
    config = installation.path("XDG_CONFIG_HOME", ".config", "opencode")
    configs, variables = opencode_configs(installation), installation.environment
    named = re.findall(r"\{file:([^}]+)\}", str(configs))
    named += (path for each in configs for path in as_texts(each.get("instructions")))
    own = Needs(
        folders=(data, state),
        reads=(
            *_config_files(installation, config),
            *(
                path
                for given in values_of(variables, "OPENCODE_CONFIG_DIR")
                for path in _config_files(installation, given)
            ),
            *values_of(variables, "OPENCODE_CONFIG", "OPENCODE_MODELS_PATH"),
            *(resolved(installation, config, path) for path in named if "*" not in path),
            *in_home(installation, ".claude/CLAUDE.md", ".claude/skills", ".agents/skills"),
            *below(cache, "models.json", "bin"),
            f"{data}/auth.json",
        ),
        # With no model in the config, it takes the one that was last used.
        copies={f"{state}/model.json": installation.read(f"{state}/model.json")},
        quiet_hosts=("models.dev", "models.opencode.ai"),
        environment=_ENVIRONMENT,
    )
    logins = installation.json(f"{data}/auth.json")
    recent = as_objects(installation.json(f"{state}/model.json").get("recent"))[:1]
    used = [*logins, *(as_text(model.get("providerID")) for model in recent)]
    models = (
        _model(installation, maker, configs, nested(logins, maker), f"{cache}/models.json")
        for maker in _makers(installation, configs, used)
    )
    return joined(own, *models)


def _config_files(installation: Installation, folder: str) -> tuple[str, ...]:
    """opencode fails if it cannot write a `.gitignore` into a config folder that has none."""
    is_prepared = installation.read(f"{folder}/.gitignore")
    return (folder,) if is_prepared else below(folder, *_CONFIG_ENTRIES)


def _makers(installation: Installation, configs: list[Json], used: list[str]) -> Iterator[str]:
    """Those that it could use. With none of the user's, it has free models of its own."""
    config = {key: value for each in configs for key, value in each.items()}
    makers = [
        *used,
        *(maker for each in configs for maker in nested(each, "provider")),
        *(model.partition("/")[0] for model in values_of(config, "model", "small_model")),
        *(maker for maker, (_, key) in _MAKERS.items() if installation.environment.get(key)),
    ]
    disabled = as_texts(config.get("disabled_providers"))
    for maker in dict.fromkeys(as_texts(config.get("enabled_providers")) or makers or ["opencode"]):
        if maker not in disabled:
            yield maker


def _model(
    installation: Installation, maker: str, configs: list[Json], login: Json, catalogue: str
) -> Needs:
    variables: Json = dict(installation.environment)
    entries = [nested(config, "provider", maker) for config in configs]
    options = {key: value for each in entries for key, value in nested(each, "options").items()}
    urls = values_of(options, "baseURL", "endpoint")
    urls = urls or tuple(url for entry in entries for url in values_of(entry, "api"))
    filled = (re.sub(r"\{env:(\w+)\}", lambda m: variables.get(m[1], ""), url) for url in urls)
    given = Needs(services=tuple(filled))
    if maker == "amazon-bedrock":
        region = {"AWS_REGION": options["region"]} if "region" in options else {}
        return joined(given, clouds.aws(installation, variables | region, *clouds.BEDROCK))
    if maker.startswith("google-vertex"):
        regions = values_of(variables, "GOOGLE_CLOUD_LOCATION", "VERTEX_LOCATION")
        vertex = clouds.vertex("global", *values_of(options, "location"), *regions)
        return joined(given, vertex, clouds.google_login(installation, variables))
    if urls:
        return given
    if maker == "azure":
        names = values_of(options, "resourceName") + values_of(variables, "AZURE_RESOURCE_NAME")
        return Needs(hosts=tuple(f"{name.lower()}.openai.azure.com" for name in names))
    if maker == "openai" and login.get("type") == "oauth":
        # Its host for refreshing is left out: a new token that is not stored spoils the old one.
        return Needs(hosts=("chatgpt.com",))
    if login.get("type") == "wellknown":  # The key is the URL from which it takes a config.
        return Needs(services=(maker,))
    if maker in _MAKERS:
        return Needs(hosts=_MAKERS[maker][:1])
    return Needs(services=values_of(nested(installation.json(catalogue), maker), "api"))
