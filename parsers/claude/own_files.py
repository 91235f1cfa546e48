"""What claude's own files say about its login."""

from ..installation import AWS, AZURE, GOOGLE_CLOUD, Installation, is_on
from ..wire import as_object

_CLOUDS = {
    **dict.fromkeys(("BEDROCK", "MANTLE", "ANTHROPIC_AWS"), AWS),
    **dict.fromkeys(("VERTEX", "ANTHROPIC_GOOGLE_CLOUD"), GOOGLE_CLOUD),
    "FOUNDRY": AZURE,
}


def cloud_login(installation: Installation) -> list[str]:
    """A cloud's keys open much more than a model, so claude gets them only if it runs there."""
    settings = installation.json(installation.path("CLAUDE_CONFIG_DIR", ".claude", "settings.json"))
    variables = {**installation.environment, **as_object(settings.get("env"))}
    used = [cloud for cloud in _CLOUDS if is_on(variables.get(f"CLAUDE_CODE_USE_{cloud}"))]
    return [name for cloud in used for name in _CLOUDS[cloud]]
