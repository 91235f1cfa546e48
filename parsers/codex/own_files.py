"""What codex's own config says about its login."""

from ..installation import AWS, Installation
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
