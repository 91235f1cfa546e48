"""The Slack app that the connector needs, and a check that this is the app that it has."""

from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from ..config.keys import SlackSettings
from ..errors import ConfigError
from ..wording.findings import Check
from . import link
from .errors import OutageError, RefusedError
from .rate_limits import Priority
from .web import BadProxyError, Json, Web, open_web

_FOR_LISTING = ("channels:read", "groups:read", "im:read", "mpim:read")
# Each with what is lost without it. An empty string means that nothing works.
SCOPES = {
    "app_mentions:read": "",
    "chat:write": "",
    "channels:history": "",
    "groups:history": "private channels",
    "im:history": "direct messages",
    "mpim:history": "group messages",
    "files:read": "attachments",
    "files:write": "!diff, and sending a long or refused answer as a file",
    "reactions:write": "receipts",
    "users:read": "people's names",
    "assistant:write": "the working status and the Stop button",
    **dict.fromkeys(_FOR_LISTING, "catching up on a channel's first mention"),
}
OPTIONAL = {"assistant:write", "files:write", *_FOR_LISTING}
EVENTS = ["app_mention", *(f"message.{kind}" for kind in ("channels", "groups", "im", "mpim"))]
_PROXY_ADVICE = "and check HTTPS_PROXY and NO_PROXY"


def manifest(name: str, *, as_agent: bool) -> Json:
    description = "Runs coding agents from threads."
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

            for found in await _check_socket(web):
                yield found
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
    except BadProxyError as error:
        yield Check("proxy", "failed", str(error), "correct or unset the variable")
    except ConfigError as error:
        yield Check("tokens", "failed", str(error), "see docs/slack.md")
    except OutageError as error:
        remedy = f"check that {settings.api_url} can be reached, {_PROXY_ADVICE}"
        yield Check("connection", "failed", str(error), remedy)


async def _check_socket(web: Web) -> list[Check]:
    try:
        url = (await web.call("apps.connections.open"))["url"]
    except RefusedError as error:
        remedy = "make an app-level token with connections:write, under Basic Information"
        return [Check("app token", "failed", str(error), remedy)]
    token = Check("app token", "ok", "works")
    try:
        await link.greet(web, url)
    except Exception as error:  # a proxy or a firewall can break it in any way
        remedy = f"allow WebSockets to {urlsplit(url).hostname}, {_PROXY_ADVICE}"
        return [token, Check("socket", "failed", link.describe(error), remedy)]
    return [token, Check("socket", "ok", "opens")]
