"""Lets the server's own process make the calls of `streams`, on its connection in asyncio."""

from collections.abc import Mapping

import nats.errors
from nats.aio.client import Client

from ...errors import FleetDownError
from .. import streams, subjects
from ..frames import Packet
from ..link import REQUEST_SECONDS, NoAnswerError, NobodyListensError


class Requester:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: Mapping[str, str] | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> Packet:
        try:
            answer = await self._client.request(
                subject, data, seconds, headers={**headers} if headers else None
            )
        except nats.errors.NoRespondersError:
            raise NobodyListensError("the fleet's server is not ready") from None
        except TimeoutError:
            raise NoAnswerError(
                f"the fleet's streams did not answer within {seconds:g} s"
            ) from None
        except (nats.errors.Error, OSError) as error:
            raise FleetDownError(f"the fleet's server cannot be used: {error}") from None
        return Packet(answer.subject, answer.data)

    async def entry(self, key: str) -> streams.Stored | None:
        """What the bucket of hosts holds under this subject."""
        return await streams.last(self, subjects.stream_of(subjects.HOSTS), key)
