"""Tells the known agents apart before they are started, and knows their logins and their trust."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from ..installation import AWS, GOOGLE_CLOUD, Installation, lenient_json
from ..trust_rules import Place, TrustRules, parents
from ..wire import Json, as_object, as_text, as_texts
from . import opencode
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
GEMINI_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
_LEFT_OUT = {
    "gemini": (".gemini", ".agents/skills", "GEMINI.md"),
    "opencode": ("opencode.json", "opencode.jsonc", ".opencode", "AGENTS.md", "CLAUDE.md"),
}
# A config that names code to import. An escape could hide the key, and a NUL means it was not read.
_CODE = re.compile(r'"plugins?"(?!\s*:\s*\[\s*\])|file://|\\u00[67]|\0')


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


def opencode_configs(installation: Installation) -> list[Json]:
    """The user's own. A later one outranks an earlier one."""
    folder = installation.path("XDG_CONFIG_HOME", ".config", "opencode")
    paths = [f"{folder}/{name}" for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += as_texts([installation.environment.get("OPENCODE_CONFIG")])
    inline = lenient_json(installation.environment.get("OPENCODE_CONFIG_CONTENT", ""))
    return [*map(installation.json, paths), inline]


def _opencode_keys(installation: Installation) -> list[str]:
    """Those of the makers that the user's own config chooses, and those that it names for them."""
    names: list[str] = []
    for config in opencode_configs(installation):
        names += re.findall(r"\{env:(\w+)\}", str(config.get("provider")))
        models = [as_text(config.get(key)) for key in ("model", "small_model")]
        for chosen in filter(None, (*models, *as_texts(config.get("enabled_providers")))):
            maker = chosen.partition("/")[0]
            names += _MAKERS.get(maker, (re.sub(r"\W", "_", maker).upper() + "_API_KEY",))
    return names


class AcpTrust(TrustRules):
    def trusts(self, installation: Installation, place: Place) -> bool:
        """opencode has no such notion, and qwen has one only if it is turned on."""
        if (name := which(installation)) == "gemini":
            said = installation.environment.get(GEMINI_TRUST)
            if said in ("true", "false"):
                return said == "true"
            folder = installation.path("GEMINI_CLI_HOME", "", ".gemini")
            security = as_object(installation.json(f"{folder}/settings.json").get("security"))
            if as_object(security.get("folderTrust")).get("enabled") is False:
                return True
            rules = installation.environment.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
            return _is_listed(installation.json(rules or f"{folder}/trustedFolders.json"), place)
        rules = installation.path("QWEN_HOME", ".qwen", "trustedFolders.json")
        return name == "qwen" and _is_listed(installation.json(rules), place)

    def left_out(self, installation: Installation) -> Sequence[str]:
        return _LEFT_OUT.get(which(installation), ())

    def unstoppable(self, installation: Installation, folder: str) -> Sequence[str]:
        match which(installation):
            case "gemini":
                return ()
            case "qwen":
                return (".qwen/settings.json", ".qwen/.env", ".qwen/extensions", ".mcp.json")
            case "opencode":  # It imports a folder's plugins whatever it is told.
                configs = [
                    f"{d}opencode.{e}" for d in ("", ".opencode/") for e in ("json", "jsonc")
                ]
                naming = (c for c in configs if _CODE.search(installation.read(f"{folder}/{c}")))
                return (".opencode/plugin", ".opencode/plugins", *naming)
        return super().unstoppable(installation, folder)


def trust_environment(environment: Mapping[str, str], *, trusted: bool | None) -> dict[str, str]:
    if trusted is None:
        return {}
    if trusted:  # Otherwise gemini would not know a worktree of a folder that it trusts.
        return {GEMINI_TRUST: environment.get(GEMINI_TRUST) or "true"}
    return {GEMINI_TRUST: "false", **opencode.without_the_project(environment)}


def _is_listed(rules: Json, place: Place) -> bool:
    """The longest rule that covers the directory decides."""
    covering = [
        rule
        for rule, level in rules.items()
        if posixpath.normpath(f"{rule}/.." if level == "TRUST_PARENT" else rule)
        in parents(place.directory)
    ]
    return bool(covering) and rules[max(covering, key=len)] in ("TRUST_FOLDER", "TRUST_PARENT")
