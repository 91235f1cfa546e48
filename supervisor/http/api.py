"""The routes. docs/http-api.md is their manual."""

from functools import partial
from typing import Protocol

from starlette.requests import Request
from starlette.responses import FileResponse, Response

from longwatch.store import Attachment
from longwatch.store.search.queries import Filters, Grouping

from ..automation.schedules.scheduler import Scheduler
from ..errors import TooLargeError
from ..fleet.switch import FleetSwitch
from ..render.renderer import Renderer
from ..service import schemas
from ..service.history.todo_lists import TodoList
from ..service.hosts import waiting_anywhere
from ..service.hosts.anywhere import is_remote
from ..service.messages.starter import StartRequest
from ..service.review.origins import WorktreeOrigin
from ..service.service import Service
from ..service.sessions.summaries import SessionOrder, TurnOrder
from ..wording.findings import Check
from . import fork_routes, land_routes, openapi, overview_routes
from .callers import asker_of
from .operations import SANDBOXED, SESSION, Limit, Offset, Operations, json_response, limited_body
from .routes import fleet as fleet_routes
from .routes import review, schedules, tidy, trust
from .sse import EventStream, all_events

operations = Operations(
    [
        *schedules.operations,
        *review.operations,
        *land_routes.operations,
        *fork_routes.operations,
        *fleet_routes.operations,
        *tidy.operations,
        *trust.operations,
        *overview_routes.operations,
    ]
)
route = operations.add


class Lifecycle(Protocol):
    async def restart(self) -> None: ...
    def shut_down(self) -> None: ...
    async def open_console(self) -> str: ...
    async def try_notify_targets(self, name: str | None) -> list[Check]: ...


class Api(
    schedules.ScheduleRoutes,
    review.ChangeRoutes,
    land_routes.LandRoutes,
    fork_routes.ForkRoutes,
    fleet_routes.FleetRoutes,
    tidy.TidyRoutes,
    trust.TrustRoutes,
    overview_routes.OverviewRoutes,
):
    def __init__(
        self,
        service: Service,
        lifecycle: Lifecycle,
        renderer: Renderer,
        scheduler: Scheduler,
        fleet: FleetSwitch,
    ) -> None:
        super().__init__(scheduler)
        self._service = service
        self._lifecycle = lifecycle
        self._renderer = renderer
        self._fleet, self._jobs = fleet, scheduler.jobs

    @route("GET", "/v1/status")
    async def status(self) -> schemas.Status:
        """The daemon's version, its counts, and the repairs of this boot."""
        return await self._service.status()

    @route("GET", "/v1/ready")
    async def ready(self) -> schemas.Ready:
        """Succeeds if the daemon takes work. It touches no file."""
        return self._service.ready()

    @route("GET", "/metrics", produces="text/plain")
    async def metrics(self) -> Response:
        """Prometheus metrics."""
        return Response(await self._service.metrics(), media_type="text/plain; version=0.0.4")

    @route("GET", "/v1/openapi.json", produces="application/json")
    async def openapi_document(self) -> Response:
        """This document."""
        return json_response(openapi.document(operations))

    @route("POST", "/v1/restart", 202)
    async def restart(self) -> None:
        """Load new code and config. Agents work on. A bad config is refused."""
        await self._lifecycle.restart()

    @route("POST", "/v1/shutdown", 202)
    async def shut_down(self) -> None:
        """End the agents, store their open turns as truncated, keep the queues, and exit."""
        self._lifecycle.shut_down()

    @route("POST", "/v1/web", 201)
    async def open_console(self) -> schemas.Link:
        """Open TCP, and make a link that signs one browser in. Only on the unix socket."""
        return schemas.Link(
            await self._lifecycle.open_console(), self._service.config.http.public_url
        )

    @route("POST", "/v1/notify/test")
    async def try_notify_targets(self, body: schemas.NotifyTest) -> schemas.NotifyResults:
        """Send a test notice to each target of notifications, or to the one that is named."""
        checks = await self._lifecycle.try_notify_targets(body.name)
        return schemas.NotifyResults([schemas.NotifyResult(*check) for check in checks])

    @route("POST", "/v1/render")
    async def render(self, body: schemas.RenderRequest) -> schemas.Rendered:
        """Markdown as HTML that can run no script and fetches nothing."""
        if sum(map(len, body.texts)) > (limit := schemas.MAX_RENDERED_CHARS):
            raise TooLargeError(f"the texts have more than {limit:,} characters in all")
        return schemas.Rendered([await self._renderer.to_html(text) for text in body.texts])

    @route("GET", "/v1/providers")
    async def providers(self, refresh: bool = False) -> schemas.ProviderList:
        """Each agent's version, models, modes and capabilities. A CLI is asked once a day."""
        return await self._service.providers(refresh=refresh)

    @route("POST", "/v1/sessions", 201)
    async def create_session(
        self, request: Request, body: schemas.NewSession
    ) -> schemas.SessionView:
        """Make a session. No agent starts until it has a message."""
        return await self._service.create_session(body, asker_of(request))

    @route("POST", "/v1/start", 201)
    async def start(self, request: Request, body: StartRequest) -> schemas.SessionView:
        """Make a session with its first message, or neither. It is safe to repeat."""
        return await self._service.starter.start(body, asker_of(request))

    @route("GET", "/v1/sessions")
    async def list_sessions(
        self,
        request: Request,
        filters: schemas.SessionFilter,
        limit: Limit = 100,
        after: str | None = None,
        order: SessionOrder = "id",
        partial: bool = False,
        all_hosts: bool = False,
    ) -> schemas.SessionPage:
        """A page of sessions. With `partial`, a long look ends early, with a short page."""
        if await self._reaches_out(request, all_hosts):
            return await self._service.gathering.sessions(filters, limit, after, order)
        return await self._service.list_sessions(
            filters, limit, after, order, partial, asker_of(request)
        )

    @route("GET", "/v1/events", produces="text/event-stream")
    async def follow_all(
        self, request: Request, after: str | None = None, changes: bool = False
    ) -> Response:
        """The turns that end and the requests that wait, in all sessions, from now or an id."""
        after = request.headers.get("last-event-id") or after
        return EventStream(lambda *_: all_events(self._service, after, with_changes=changes))

    @route("POST", "/v1/wait")
    async def wait(self, request: Request, body: schemas.WaitRequest) -> schemas.Waited:
        """Answers when the sessions are idle, or the time is up."""
        if any(map(is_remote, body.sessions)):
            await self._service.guard.admit(asker_of(request), "reach_another_host")
            return await waiting_anywhere.wait(self._service, body)
        return await self._service.wait(body, asker_of(request))

    @route("GET", "/v1/search")
    async def search(
        self,
        request: Request,
        q: str,
        filters: Filters,
        limit: Limit = 20,
        after: str | None = None,
        all_hosts: bool = False,
    ) -> schemas.HitPage:
        """The turns that have all the words, newest first."""
        if await self._reaches_out(request, all_hosts or is_remote(filters.session or "")):
            return await self._service.gathering.search(q, filters, limit, after)
        return await self._service.history_search.search(q, filters, limit, after)

    @route("GET", "/v1/usage")
    async def usage(
        self, request: Request, filters: Filters, by: Grouping = "day", all_hosts: bool = False
    ) -> schemas.UsageReport:
        """Tokens and cost."""
        if await self._reaches_out(request, all_hosts or is_remote(filters.session or "")):
            return await self._service.gathering.usage(by, filters)
        return await self._service.history_search.usage(by, filters)

    async def _reaches_out(self, request: Request, is_wanted: bool) -> bool:
        """Only a control host knows any other."""
        if is_wanted := is_wanted and bool(self._service.anywhere.others):
            await self._service.guard.admit(asker_of(request), "reach_another_host")
        return is_wanted

    @route("PATCH", SESSION)
    async def change_session(
        self, request: Request, id: str, body: schemas.SessionChange
    ) -> schemas.SessionView:
        """Set the title, the directory or the settings. They hold from the next turn."""
        return await self._service.change(id, body, asker_of(request))

    @route("GET", SESSION)
    async def get_session(self, id: str) -> schemas.SessionView:
        """A snapshot, with the cursor at which the event stream goes on from it."""
        return await self._service.get_session(id)

    @route("DELETE", SESSION, 204)
    async def remove_session(self, id: str, force: bool = False, if_unused: bool = False) -> None:
        """End the agent and remove the session. Work in its worktree goes only with `force`."""
        await self._service.remove_session(id, force=force, if_unused=if_unused)

    @route("POST", SESSION + "/messages", 202)
    async def send_message(
        self, request: Request, id: str, body: schemas.NewMessage, compare: bool = False
    ) -> schemas.Receipt:
        """Accept a message. It is on disk by the answer, and a repeated id changes nothing."""
        receipt = await self._service.send(id, body, asker_of(request))
        return receipt if compare else schemas.Receipt(receipt.id, receipt.status, receipt.turn_id)

    @route("POST", SESSION + "/typing", 204)
    async def expect_message(self, id: str) -> None:
        """A person has begun to type. If a slot is spare, an agent that has left starts now."""
        await self._service.expect_message(id)

    @route("GET", SESSION + "/messages/{message:path}")
    async def get_message(self, id: str, message: str) -> schemas.Receipt:
        """What became of a message."""
        return await self._service.get_message(id, message)

    @route("DELETE", SESSION + "/messages/{message:path}")
    async def cancel_message(self, id: str, message: str) -> schemas.Receipt:
        """Cancel a message that is still queued."""
        return await self._service.cancel_message(id, message)

    @route("GET", SESSION + "/turns")
    async def list_turns(
        self,
        id: str,
        limit: Limit = 100,
        after: str | None = None,
        order: TurnOrder = "oldest",
        count: bool = False,
        before: Offset | None = None,
    ) -> schemas.TurnPage:
        """A page of finished turns, with their whole texts."""
        return await self._service.turns(id, limit, after, order, count, before)

    @route("GET", SESSION + "/turns/{turn}")
    async def find_turn(self, id: str, turn: str) -> schemas.TurnPlace:
        """Where a finished turn is, with an answer's number and what it changed."""
        return await self._service.find_turn(id, turn)

    @route("GET", SESSION + "/origin")
    async def get_origin(self, id: str) -> WorktreeOrigin:
        """Where the session's worktree came from."""
        return await self._service.origins.describe(id)

    @route("GET", SESSION + "/events", produces="text/event-stream")
    async def follow_events(self, request: Request, id: str, after: str | None = None) -> Response:
        """The events after `Last-Event-ID` or `after`, or else from the start of the open turn."""
        after = request.headers.get("last-event-id") or after
        return EventStream(partial(self._service.follow, id, after, asker=asker_of(request)))

    @route("POST", SESSION + "/approvals/{approval}")
    async def decide(
        self, id: str, approval: str, body: schemas.NewDecision
    ) -> schemas.SessionView:
        """Allow, deny or answer. The first decision wins."""
        await self._service.decide(id, approval, body)
        return await self._service.get_session(id)

    @route("GET", SESSION + "/todos")
    async def todos(self, id: str) -> TodoList:
        """The agent's own to-do list, as it stands now."""
        return await self._service.todo_lists.current(id)

    @route("POST", SESSION + "/interrupt")
    async def interrupt(
        self, request: Request, id: str, body: schemas.StopRequest
    ) -> schemas.Stopped:
        """End the turn and keep the conversation. It answers when the turn is stored."""
        return await self._service.stop(id, body, asker_of(request))

    @route("POST", SESSION + "/resume")
    async def resume(self, id: str, body: schemas.ResumeRequest) -> schemas.Resumed:
        """Let the messages run that are held behind work that went wrong."""
        return await self._service.resume(id, body)

    @route("POST", SESSION + "/agent")
    async def choose_agent(
        self, request: Request, id: str, body: schemas.AgentChoice
    ) -> schemas.SessionView:
        """Choose the agent that gets new messages, adding it if it is new."""
        return await self._service.choose_agent(id, body, asker_of(request))

    @route("POST", SESSION + "/reset")
    async def reset(self, id: str) -> schemas.SessionView:
        """Make the agents forget the conversation. The stored turns stay."""
        return await self._service.reset(id)

    @route("POST", SESSION + "/undo")
    async def undo(
        self, id: str, body: schemas.UndoRequest, dry_run: bool = False
    ) -> schemas.Undone:
        """Put a worktree's files back as they were. The agent is told with its next message."""
        return await self._service.undo(id, body, dry_run=dry_run)

    @route("POST", SESSION + "/handoff")
    async def hand_off(self, id: str, body: schemas.HandoffRequest) -> schemas.Handoff:
        """End our agent, and hold the queue while process `pid` lives. Only on the unix socket."""
        return await self._service.hand_off(id, body)

    @route("POST", SESSION + "/uploads", 201, consumes="application/octet-stream")
    async def upload(self, request: Request, id: str, name: str) -> Attachment:
        """Store the request's body as a file, for messages to attach."""
        return await self._upload(request, id, name)

    @route("POST", "/v1/uploads", 201, consumes="application/octet-stream")
    async def stage_upload(self, request: Request, name: str) -> Attachment:
        """The same, for the first message of a session that `/v1/start` is yet to make."""
        return await self._upload(request, None, name)

    async def _upload(self, request: Request, id: str | None, name: str) -> Attachment:
        limit = self._service.config.limits.upload_size
        mime = request.headers.get("content-type", "").partition(";")[0].strip()
        # These are what clients send when they do not know.
        if mime in ("application/octet-stream", "application/x-www-form-urlencoded"):
            mime = ""
        chunks = limited_body(request, limit, f"a file, {limit}")
        return await self._service.upload(id, name, mime, chunks)

    @route("GET", SESSION + "/uploads/{stored_name}", produces="application/octet-stream")
    async def download(self, id: str, stored_name: str) -> Response:
        """An uploaded file."""
        attachment = await self._service.find_upload(id, stored_name)
        return FileResponse(
            attachment.abs_path,
            headers=SANDBOXED,
            media_type=attachment.mime,
            filename=attachment.name,
        )
