"""A member with no daemon, which asks the clerk for whatever a test tells it to."""

import secrets

import msgspec

from longwatch.supervisor.errors import error_for
from longwatch.supervisor.fleet import errands, nats_connection, subjects
from longwatch.supervisor.service.hosts.host_schemas import HostFacts


class PlainMember:
    @classmethod
    async def join(cls, membership, projects):
        self = cls()
        self.name, self.line = membership.name, secrets.token_hex(16)
        self.client = await nats_connection.connect(membership, membership.servers[0])
        await self.ask(errands.Hello(keys=(self.line,), place=self.line, machine="plain"))
        facts = HostFacts(
            version="plain",
            protocol=subjects.PROTOCOL,
            agents=("a",),
            projects=dict.fromkeys(projects, "a"),
        )
        await self.ask(errands.Introduce(facts))
        return self

    def packed(self, errand, protocol=subjects.PROTOCOL):
        call = errands.Call(protocol, self.line, msgspec.Raw(msgspec.msgpack.encode(errand)))
        return msgspec.msgpack.encode(call)

    async def ask(self, errand, kind=object, **how):
        subject = subjects.clerk(1, self.name)
        answer = await self.client.request(subject, self.packed(errand, **how), 30)
        if (reply := msgspec.msgpack.decode(answer.data, type=errands.Reply)).error:
            raise error_for(reply.error_code, reply.error)
        return msgspec.msgpack.decode(reply.result, type=kind)
