"""What the known agents need when they are confined."""

from ..installation import Installation, lenient_json
from ..needs import Needs, below, urls_among
from ..wire import as_object
from .known import which

PROJECT_SETTINGS = (".gemini", ".qwen", ".opencode", "opencode.json", "opencode.jsonc", ".mcp.json")


def needs(installation: Installation) -> Needs:
    if which(installation) == "gemini":
        folder = installation.path("GEMINI_CLI_HOME", "", ".gemini")
        return Needs(
            folders=(folder,),
            reads=below(folder, "settings.json", "GEMINI.md"),
            services=urls_among([installation.environment.get("GOOGLE_GEMINI_BASE_URL")]),
        )
    if which(installation) == "opencode":
        config = lenient_json(installation.environment.get("OPENCODE_CONFIG_CONTENT", ""))
        providers = map(as_object, as_object(config.get("provider")).values())
        return Needs(
            folders=(installation.path("XDG_DATA_HOME", ".local/share", "opencode"),),
            services=urls_among(as_object(p.get("options")).get("baseURL") for p in providers),
        )
    return Needs()
