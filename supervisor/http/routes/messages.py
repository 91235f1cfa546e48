"""The routes of a session's messages, its requests and its attachments."""

from starlette.requests import Request
from starlette.responses import FileResponse, Response

from longwatch.store import Attachment

from ...policy.callers import Asker
from ...service import schemas
from ..api import Api, route
from ..operations import SANDBOXED, SESSION, limited_body


@route("POST", SESSION + "/messages", 202)
async def send_message(
    api: Api, asker: Asker, id: str, body: schemas.NewMessage, compare: bool = False
) -> schemas.Receipt:
    """Accept a message. It is on disk by the answer, and a repeated id changes nothing."""
    receipt = await api.service.messages.send(id, body, asker)
    return receipt if compare else schemas.Receipt(receipt.id, receipt.status, receipt.turn_id)


@route("POST", SESSION + "/typing", 204)
async def expect_message(api: Api, id: str) -> None:
    """A person has begun to type. If a slot is spare, an agent that has left starts now."""
    await api.service.messages.expect_message(id)


@route("GET", SESSION + "/messages/{message:path}")
async def get_message(api: Api, id: str, message: str) -> schemas.Receipt:
    """What became of a message."""
    return await api.service.messages.get_message(id, message)


@route("DELETE", SESSION + "/messages/{message:path}")
async def cancel_message(api: Api, id: str, message: str) -> schemas.Receipt:
    """Cancel a message that is still queued."""
    return await api.service.messages.cancel_message(id, message)


@route("POST", SESSION + "/approvals/{approval}")
async def decide(
    api: Api, id: str, approval: str, body: schemas.NewDecision
) -> schemas.SessionView:
    """Allow, deny or answer. The first decision wins."""
    await api.service.messages.decide(id, approval, body)
    return await api.service.sessions.get_session(id)


@route("POST", SESSION + "/interrupt")
async def interrupt(api: Api, asker: Asker, id: str, body: schemas.StopRequest) -> schemas.Stopped:
    """End the turn and keep the conversation. It answers when the turn is stored."""
    return await api.service.messages.stop(id, body, asker)


@route("POST", SESSION + "/resume")
async def resume(api: Api, id: str, body: schemas.ResumeRequest) -> schemas.Resumed:
    """Let the messages run that are held behind work that went wrong, and try paused work now."""
    return await api.service.messages.resume(id, body)


@route("POST", "/v1/resume")
async def resume_all(api: Api) -> schemas.Resumed:
    """Try all paused work now, without waiting for a usage limit's reset or the next try."""
    return api.service.messages.resume_all()


@route("POST", SESSION + "/uploads", 201, consumes="application/octet-stream")
async def upload(api: Api, request: Request, id: str, name: str) -> Attachment:
    """Store the request's body as a file, for messages to attach."""
    return await _upload(api, request, id, name)


@route("POST", "/v1/uploads", 201, consumes="application/octet-stream")
async def stage_upload(api: Api, request: Request, name: str) -> Attachment:
    """The same, for the first message of a session that `/v1/start` is yet to make."""
    return await _upload(api, request, None, name)


async def _upload(api: Api, request: Request, id: str | None, name: str) -> Attachment:
    limit = api.service.config.limits.upload_size
    mime = request.headers.get("content-type", "").partition(";")[0].strip()
    # These are what clients send when they do not know.
    if mime in ("application/octet-stream", "application/x-www-form-urlencoded"):
        mime = ""
    chunks = limited_body(request, limit, f"a file, {limit}")
    return await api.service.messages.upload(id, name, mime, chunks)


@route("GET", SESSION + "/uploads/{stored_name}", produces="application/octet-stream")
async def download(api: Api, id: str, stored_name: str) -> Response:
    """An uploaded file."""
    attachment = await api.service.messages.find_upload(id, stored_name)
    return FileResponse(
        attachment.abs_path, headers=SANDBOXED, media_type=attachment.mime, filename=attachment.name
    )


@route("POST", SESSION + "/retry", 202)
async def retry(
    api: Api, asker: Asker, id: str, body: schemas.RetryRequest, dry_run: bool = False
) -> schemas.Receipt:
    """Send the last message again if it failed. A repeated id sends nothing."""
    return await api.service.retries.retry(id, body, asker, dry_run=dry_run)


@route("GET", SESSION + "/progress")
async def get_progress(api: Api, id: str, message: str) -> schemas.Progress:
    """How far a message has come, with all the rounds of its check."""
    return await api.service.messages.progress(id, message)
