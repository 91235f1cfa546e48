"""The routes of the daemon as a whole."""

from starlette.responses import Response

from ...config.session_settings import SETTINGS
from ...errors import TooLargeError
from ...service import schemas
from ...service.unseen_repairs import SeenRepairs
from .. import openapi
from ..api import Api, operations, route
from ..operations import json_response


@route("GET", "/v1/status")
async def status(api: Api) -> schemas.Status:
    """The daemon's version, its counts, and the repairs of this boot."""
    return await api.service.status()


@route("POST", "/v1/repairs/seen", 204)
async def see_repairs(api: Api, body: SeenRepairs) -> None:
    """Say that a person has seen the repairs up to that time. A later one stays unseen."""
    await api.service.unseen_repairs.see(body.until)


@route("GET", "/v1/ready")
async def ready(api: Api) -> schemas.Ready:
    """Succeeds if the daemon takes work. It touches no file."""
    return api.service.ready()


@route("GET", "/metrics", produces="text/plain")
async def metrics(api: Api) -> Response:
    """Prometheus metrics."""
    return Response(await api.service.metrics(), media_type="text/plain; version=0.0.4")


@route("GET", "/v1/openapi.json", produces="application/json")
async def openapi_document(api: Api) -> Response:
    """This document."""
    return json_response(openapi.document(operations))


@route("POST", "/v1/restart", 202)
async def restart(api: Api) -> None:
    """Load new code and config. Agents work on. A bad config is refused."""
    await api.lifecycle.restart()


@route("POST", "/v1/shutdown", 202)
async def shut_down(api: Api) -> None:
    """End the agents, store their open turns as truncated, keep the queues, and exit."""
    api.lifecycle.shut_down()


@route("POST", "/v1/web", 201)
async def open_console(api: Api) -> schemas.Link:
    """Open TCP, and make a link that signs one browser in. Only on the unix socket."""
    url, settings = await api.lifecycle.open_console(), api.service.config.http
    return schemas.Link(url, settings.public_url, sorted(map(str.lower, settings.allowed_hosts)))


@route("POST", "/v1/notify/test")
async def try_notify_targets(api: Api, body: schemas.NotifyTest) -> schemas.NotifyResults:
    """Send a test notice to each target of notifications, or to the one that is named."""
    checks = await api.lifecycle.try_notify_targets(body.name)
    return schemas.NotifyResults([schemas.NotifyResult(*check) for check in checks])


@route("POST", "/v1/render")
async def render(api: Api, body: schemas.RenderRequest) -> schemas.Rendered:
    """Markdown as HTML that can run no script and fetches nothing."""
    if sum(map(len, body.texts)) > (limit := schemas.MAX_RENDERED_CHARS):
        raise TooLargeError(f"the texts have more than {limit:,} characters in all")
    return schemas.Rendered([await api.renderer.to_html(text) for text in body.texts])


@route("GET", "/v1/providers")
async def providers(api: Api, refresh: bool = False) -> schemas.ProviderList:
    """Each agent's version, models, modes and capabilities. A CLI is asked once a day."""
    return await api.service.sessions.providers(refresh=refresh)


@route("GET", "/v1/settings")
async def list_settings(api: Api) -> schemas.SettingList:
    """The settings that a session can choose, each with its help and its choices."""
    rows = SETTINGS.values()
    return schemas.SettingList(
        [schemas.SettingView(s.name, s.help, s.choices, s.offered_as, bool(s.effect)) for s in rows]
    )
