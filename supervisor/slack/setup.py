"""The Slack app that the connector needs, and a check that this is the app that it has."""

from collections.abc import AsyncIterator

from ..checks import Check
from ..config import SlackSettings
from ..errors import ConfigError
from .scheduler import Priority
from .web import Json, OutageError, RefusedError, open_web

# Each with what is lost without it. An empty string means that nothing works.
SCOPES = {
    "app_mentions:read": "",
    "chat:write": "",
    "channels:history": "",
    "groups:history": "private channels",
    "im:history": "direct messages",
    "mpim:history": "group messages",
    "files:read": "attachments",
    "reactions:write": "receipts",
    "users:read": "people's names",
    "assistant:write": "the working status and the Stop button",
    **dict.fromkeys(
        ("channels:read", "groups:read", "im:read", "mpim:read"),
        "catching up on a channel's first mention",
    ),
}
OPTIONAL = {"assistant:write", "channels:read", "groups:read", "im:read", "mpim:read"}
EVENTS = ["app_mention", *(f"message.{kind}" for kind in ("channels", "groups", "im", "mpim"))]


def manifest(name: str, *, as_agent: bool) -> Json:
    description = "Runs claude and codex from threads."
    features: Json = {
        "bot_user": {"display_name": name, "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
    }
    if as_agent:
        features["agent_view"] = {"agent_description": description}
    return {
        "display_information": {"name": name, "description": description},
        "features": features,
        "oauth_config": {
            "scopes": {"bot": [s for s in SCOPES if as_agent or s != "assistant:write"]}
        },
        "settings": {
            "socket_mode_enabled": True,
            "interactivity": {"is_enabled": True},
            "event_subscriptions": {"bot_events": EVENTS + ["agent_session_stopped"] * as_agent},
            "token_rotation_enabled": False,
        },
    }


async def check(settings: SlackSettings) -> AsyncIterator[Check]:
    """It opens no socket, which would take messages from a running daemon."""
    if not settings.allow_users:
        remedy = "add member ids, from a profile's ⋮ menu, to slack.allow_users"
        yield Check("allowlist", "failed", "it is empty, so nobody is let in", remedy)
    try:
        async with open_web(settings) as web:

            async def attempt(name: str, remedy: str, method: str, **arguments: object) -> Check:
                try:
                    answer = await web.call(method, Priority.NEEDED, **arguments)
                except RefusedError as error:
                    return Check(name, "failed", str(error), remedy)
                team = answer.get("team") if method == "auth.test" else None
                return Check(name, "ok", f"works in {team}" if team else "works")

            remedy = "make an app-level token with connections:write, under Basic Information"
            yield await attempt("app token", remedy, "apps.connections.open")
            bot = await attempt("bot token", "copy it from OAuth & Permissions", "auth.test")
            yield bot
            if bot.result != "ok":
                return
            for scope in SCOPES if web.scopes is not None else ():
                if scope not in (web.scopes or ()):
                    yield Check(
                        f"scope {scope}",
                        "warning" if scope in OPTIONAL else "failed",
                        f"it is missing, and needed for {SCOPES[scope] or 'everything'}",
                        "add it under OAuth & Permissions, and install the app again",
                    )
            for user in settings.allow_users:
                yield await attempt(f"user {user}", "use the member id", "users.info", user=user)
            for channel in settings.channels:
                remedy = "use the channel's id, and invite the bot to it"
                yield await attempt(
                    f"channel {channel}", remedy, "conversations.history", channel=channel, limit=1
                )
    except ConfigError as error:
        yield Check("tokens", "failed", str(error), "see docs/slack.md")
    except OutageError as error:
        yield Check(
            "connection", "failed", str(error), f"check that {settings.api_url} can be reached"
        )
