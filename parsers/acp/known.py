"""Tells the known agents apart before they are started, and says what each logs in with."""

import re

from ..installation import AWS, GOOGLE_CLOUD, Installation, lenient_json
from ..wire import as_text, as_texts
from .agents import COMMAND_LINES

_LOGINS = {
    "gemini": (
        *("GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_GEMINI_*", "GOOGLE_GENAI_*", "GOOGLE_VERTEX_*"),
        *GOOGLE_CLOUD,
    ),
    "opencode": ("OPENCODE_*",),
    "qwen": ("QWEN_*", "DASHSCOPE_*", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL"),
}
# opencode can use any maker's models. Most makers' keys are named MAKER_API_KEY.
_MAKERS = {
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"),
    "google-vertex": GOOGLE_CLOUD,
    "amazon-bedrock": AWS,
    "azure": ("AZURE_API_KEY", "AZURE_RESOURCE_NAME"),
}


def which(installation: Installation) -> str:
    """Its name, or nothing. The command may be a wrapper, such as `npx @google/gemini-cli`."""
    for word in (*installation.command, installation.name):
        for part in reversed(word.split("/")[-4:]):
            for name in COMMAND_LINES:
                if re.fullmatch(rf"{name}(-cli|-ai|-code)?(\.\w+|@.*)?", part):
                    return name
    return ""


def login(installation: Installation) -> list[str]:
    name = which(installation)
    return [*_LOGINS.get(name, ()), *(_opencode_keys(installation) if name == "opencode" else ())]


def _opencode_keys(installation: Installation) -> list[str]:
    """Those of the makers that the user's own config chooses, and those that it names for them."""
    folder = installation.path("XDG_CONFIG_HOME", ".config", "opencode")
    paths = [f"{folder}/{name}" for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += as_texts([installation.environment.get("OPENCODE_CONFIG")])
    inline = lenient_json(installation.environment.get("OPENCODE_CONFIG_CONTENT", ""))
    names: list[str] = []
    for config in (*map(installation.json, paths), inline):
        names += re.findall(r"\{env:(\w+)\}", str(config.get("provider")))
        models = [as_text(config.get(key)) for key in ("model", "small_model")]
        for chosen in filter(None, (*models, *as_texts(config.get("enabled_providers")))):
            maker = chosen.partition("/")[0]
            names += _MAKERS.get(maker, (re.sub(r"\W", "_", maker).upper() + "_API_KEY",))
    return names
