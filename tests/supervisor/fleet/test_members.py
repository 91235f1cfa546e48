from datetime import UTC, datetime

import msgspec
import trio

from longwatch.supervisor.fleet import members, streams, subjects
from longwatch.supervisor.service.hosts.host_schemas import HostFacts
from longwatch.supervisor.service.hosts.session_names import qualify
from longwatch.supervisor.service.schemas import SessionPage, SessionSummary

KEY = subjects.entry(subjects.HOSTS, "box")


class Server:
    """A link to a server that holds one entry."""

    def __init__(self, facts):
        self.data, self.reads = msgspec.json.encode(facts), 0

    async def check(self):
        pass

    async def get(self, _stream, question):
        self.reads += 1
        if question.get("seq", 1) == 1:
            return streams.Stored(KEY, 1, datetime.now(UTC), self.data)


def test_an_entry_that_is_overheard_before_it_is_stored_is_read_again(monkeypatch):
    monkeypatch.setattr(streams, "_get", Server.get)
    trio.run(overhear_then_store)


async def overhear_then_store():
    server, joined = Server(HostFacts(name="box")), HostFacts(name="box", version="1")
    known = members.Members(server)
    known.note_introduction(KEY, msgspec.json.encode(joined))
    assert not (await known.current())["box"].version

    server.data = msgspec.json.encode(joined)
    assert (await known.current())["box"] == joined
    reads = server.reads
    await known.current()
    assert server.reads == reads


def test_each_name_in_a_list_of_another_hosts_sessions_gets_its_host():
    page = SessionPage([SessionSummary(id="later", after=("one", "two"))], None)
    as_json = qualify("box", msgspec.json.decode(msgspec.json.encode(page)), SessionPage)
    assert as_json["sessions"][0]["after"] == ["box:one", "box:two"]
    assert qualify("box", page).sessions[0].after == ("box:one", "box:two")
