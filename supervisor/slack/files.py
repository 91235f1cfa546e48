"""Brings a message's files from Slack into its session."""

from collections.abc import AsyncIterator

import httpx2
import trio

from longwatch.parsers.wire import as_object

from ..errors import BadRequestError, TooLargeError
from .errors import RefusedError
from .records import File, read_file
from .thread import Thread

DOWNLOAD_SECONDS = 120
ATTEMPTS = 3
SCOPE_ADVICE = "check that the app has the scope files:read"


async def complete(thread: Thread, file: File) -> File:
    """A file from another organisation comes as only an id. Raises `BadRequestError`."""
    if file.url_private_download or file.url_private or not file.id:
        return file
    try:
        answer = await thread.workspace.web.call("files.info", file=file.id)
    except RefusedError as error:
        raise BadRequestError(str(error)) from None
    return read_file({"id": file.id} | as_object(answer.get("file")))


async def fetch(thread: Thread, file: File) -> str:
    """Its stored name. A file that cannot be had raises `BadRequestError`, with the reason."""
    address = file.url_private_download or file.url_private
    limit = thread.workspace.service.config.limits.upload_size
    if not address:
        raise BadRequestError(f"Slack gave no address for it; {SCOPE_ADVICE}")
    if not thread.workspace.web.may_have_token(address):
        raise BadRequestError("it is not stored at Slack")
    if (file.size or 0) > limit:
        raise BadRequestError(f"it is over the limit of {limit}")
    with trio.move_on_after(DOWNLOAD_SECONDS):
        for attempt in range(ATTEMPTS):
            try:
                return await _download(thread, file, address)
            except TooLargeError as error:
                raise BadRequestError(str(error)) from None
            except httpx2.HTTPError:
                await trio.sleep(attempt)
    raise BadRequestError("the download did not finish")


async def _download(thread: Thread, file: File, address: str) -> str:
    async with thread.workspace.web.download(address) as response:
        if response.status_code >= 500:
            response.raise_for_status()
        if response.status_code != 200:
            raise BadRequestError(f"Slack answered {response.status_code}; {SCOPE_ADVICE}")
        # Without the scope, Slack sends its sign-in page, and calls that a success.
        is_page = response.headers.get("content-type", "").startswith("text/html")

        async def checked() -> AsyncIterator[bytes]:
            size = 0
            async for chunk in response.aiter_bytes():
                size += len(chunk)
                yield chunk
            is_expected = size == file.size if file.size else file.mimetype == "text/html"
            if is_page and not is_expected:
                raise BadRequestError(f"Slack sent a sign-in page; {SCOPE_ADVICE}")

        stored = await thread.hosted.upload(file.name or "file", file.mimetype, checked())
        return stored.stored_name
