"""One table of typed operations gives the routes, their validation and the OpenAPI document."""

import functools
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path

from longwatch.parsers.wire import DECODE_ERRORS

from ..errors import BadRequestError, TooLargeError
from ..policy.callers import Asker
from ..service.guard import Guard
from .parcels import MEMORY_BYTES, LargeResponse

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Offset = Annotated[int, msgspec.Meta(ge=0, lt=10**15)]
SESSION = "/v1/sessions/{id}"
SANDBOXED = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
}
GIVEN = ("request", "asker")  # A handler's parameters of these names are not the caller's to give.


class Problem(msgspec.Struct):
    """RFC 9457. `code` is the part for programs to match on."""

    type: str
    title: str
    status: int
    detail: str
    code: str


@dataclass(frozen=True)
class Operation:
    """After the `Api`, a handler's parameters are filled by name:
    `request`, `asker`, `body`, the path's, the query's.

    `filters` is a struct whose fields are all query parameters.
    """

    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]
    consumes: str | None
    produces: str | None

    @property
    def name(self) -> str:
        """It is known by this in the OpenAPI document and in the table of permissions."""
        return self.handler.__name__

    @property
    def parameters(self) -> list[inspect.Parameter]:
        hints = get_type_hints(self.handler, include_extras=True)
        declared = inspect.signature(self.handler).parameters
        return [declared[name].replace(annotation=hints[name]) for name in [*declared][1:]]

    @property
    def returns(self) -> Any:
        return get_type_hints(self.handler)["return"]

    @property
    def path_parameters(self) -> list[str]:
        return re.findall(r"{(\w+)", self.path)

    def endpoint(
        self, api: object, guard: Guard, max_body: int
    ) -> Callable[[Request], Awaitable[Response]]:
        parameters, misplaced = self.parameters, self._misplaced()

        async def respond(request: Request) -> Response:
            if misplaced and (names := sorted(misplaced.keys() & request.query_params.keys())):
                raise BadRequestError(f"{names[0]} {misplaced[names[0]]}; nothing was done")
            arguments = {p.name: await _argument(p, request, max_body) for p in parameters}
            await guard.admit(asker_of(request), self.name, self._sessions_in(arguments))
            result = await self.handler(api, **arguments)
            if isinstance(result, Response):
                return result
            if result is None:
                return Response(status_code=self.status)
            return json_response(result, self.status)

        return respond

    def _sessions_in(self, arguments: dict[str, Any]) -> Sequence[str]:
        """The sessions that a request names: in its path, its filters or its body."""
        if self.path.startswith(SESSION):
            return [arguments["id"], *filter(None, [arguments.get("against")])]
        if named := getattr(arguments.get("filters"), "session", None):
            return [named]
        return getattr(arguments.get("body"), "sessions", ())

    def _misplaced(self) -> dict[str, str]:
        """The query parameters that a caller may expect to work here, with why each does not.

        To ignore one, such as `dry_run`, would do what the caller meant to prevent.
        """
        if self.method == "GET":
            return {}
        taken = {parameter.name: parameter.annotation for parameter in self.parameters}
        fields = getattr(taken.get("body"), "__struct_encode_fields__", ())
        reasons = {"dry_run": "is not supported by this route"}
        reasons |= dict.fromkeys(fields, "belongs in the JSON body, and not in the query")
        return {name: reason for name, reason in reasons.items() if name not in taken}


class Operations(list[Operation]):
    def add(
        self,
        method: str,
        path: str,
        status: int = 200,
        *,
        consumes: str | None = None,
        produces: str | None = None,
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Operation(method, path, status, handler, consumes, produces))
            return handler

        return register

    def find(self, method: str, path: str) -> Operation | None:
        return next(
            (op for op in self if op.method == method and _regex(op.path).match(path)), None
        )


@functools.cache
def _regex(path: str) -> re.Pattern[str]:
    return compile_path(path)[0]


def asker_of(request: Request) -> Asker:
    """Only a request from another host says whether it came through a chat."""
    state = request.state
    if hasattr(state, "chat"):
        return Asker(chat=state.chat, via="fleet")
    asker = Asker(state.find_peer, state.confined_in, via="socket" if state.is_unix else "tcp")
    return asker._replace(tool=request.headers.get("longwatch-tool", ""))


def json_response(value: object, status: int = 200) -> Response:
    if len(data := msgspec.json.encode(value)) > MEMORY_BYTES:
        return LargeResponse(data, status, "application/json")
    return Response(data, status, media_type="application/json")


def problem_response(status: int, code: str, detail: str) -> Response:
    # A path or a header that is not UTF-8 may be quoted in the detail.
    detail = detail.encode(errors="backslashreplace").decode()
    problem = Problem("about:blank", HTTPStatus(status).phrase, status, detail, code)
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return Response(msgspec.json.encode(problem), status, headers, "application/problem+json")


async def limited_body(request: Request, limit: int, what: str) -> AsyncIterator[bytes]:
    refusal = TooLargeError(f"the request's body is over the limit for {what}")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise refusal
        yield chunk


async def read_body(request: Request, kind: type[T], max_body: int) -> T:
    # JSON can take six bytes to write one.
    chunks = limited_body(request, 6 * max_body + 65536, f"a message, {max_body}")
    data = b"".join([chunk async for chunk in chunks])
    try:
        return msgspec.json.decode(data.decode("utf-8-sig").strip() or "{}", type=kind)
    except DECODE_ERRORS as error:
        raise BadRequestError(f"body: {error}") from None


async def _argument(parameter: inspect.Parameter, request: Request, max_body: int) -> object:
    name, kind = parameter.name, parameter.annotation
    if name in GIVEN:
        return request if name == "request" else asker_of(request)
    if name in request.path_params:
        return request.path_params[name]
    if name == "body":
        return await read_body(request, kind, max_body)
    try:
        if name == "filters":
            return _filters(request, kind)
        if kind == tuple[str, ...]:  # The parameter may be repeated.
            return tuple(request.query_params.getlist(name))
        if name in request.query_params:
            value = request.query_params[name]
            return (
                value if kind in (str, str | None) else msgspec.convert(value, kind, strict=False)
            )
    except DECODE_ERRORS as error:
        raise BadRequestError(f"{name}: {error}") from None
    if parameter.default is inspect.Parameter.empty:
        raise BadRequestError(f"the query parameter {name} is required")
    return parameter.default


def _filters(request: Request, kind: Any) -> object:
    """Only flags are converted. A lax conversion of the rest would read "null" as no value."""
    given: dict[str, object] = dict(request.query_params)
    for field in msgspec.structs.fields(kind):
        if field.type is bool and field.name in given:
            given[field.name] = msgspec.convert(given[field.name], bool, strict=False)
    return msgspec.convert(given, kind)
