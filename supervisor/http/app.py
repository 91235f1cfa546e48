"""The ASGI application: the routes, and every failure as a problem document."""

import structlog
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..errors import LongwatchError
from .api import Api
from .operations import problem_response
from .routes import operations

log = structlog.get_logger()


def make_app(api: Api) -> Starlette:
    guard, max_body = api.service.guard, api.service.config.limits.message_size
    endpoints = [
        Route(op.path, op.endpoint(api, guard, max_body), methods=[op.method]) for op in operations
    ]
    handled = (LongwatchError, HTTPException, ClientDisconnect, Exception)
    return Starlette(routes=endpoints, exception_handlers=dict.fromkeys(handled, _explain))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, LongwatchError):
        return problem_response(error.status, error.code, str(error))
    if isinstance(error, HTTPException):
        detail = f"there is no route {request.method} {request.scope['path'][:200]}"
        return problem_response(error.status_code, "no_route", detail)
    if isinstance(error, ClientDisconnect):
        return problem_response(400, "bad_request", "the request's body was cut short")
    log.error("request failed", method=request.method, path=request.scope["path"], exc_info=error)
    return problem_response(500, "error", "a bug in longwatch; the log has the details")
