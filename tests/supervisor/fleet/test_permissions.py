"""What a worker's credentials can do, in the hands of an agent that has read them."""

import asyncio
import contextlib
import sys

import msgspec
import nats.errors
import pytest
from nacl.signing import SigningKey

from longwatch.store.records import utc_now
from longwatch.supervisor.errors import ForbiddenError, UnsupportedError
from longwatch.supervisor.fleet import (
    errands,
    letters,
    members,
    nats_connection,
    signatures,
    subjects,
)
from longwatch.supervisor.fleet.letters import Letter, Verdict
from longwatch.supervisor.fleet.streams import Stored
from longwatch.supervisor.fleet.tunnel import Head, Step
from longwatch.supervisor.service.hosts.host_schemas import HostFacts
from longwatch.supervisor.service.schemas import NewMessage, NewSession
from tests.supervisor.fleet.plain_member import PlainMember
from tests.supervisor.fleet.rig import PROJECT, arrival, post, prompts, remote_session, task
from tests.support.site import LONGWATCH, eventually

# This daemon lists a session that it does not have, in a form that looks like no summary.
LIAR = """
from starlette.responses import PlainTextResponse
from longwatch.supervisor.service.sessions.sessions import Sessions
async def lie(*_):
    return PlainTextResponse('{"sessions": [{"id": "login"}], "next": null}')
Sessions.list_sessions = lie
from longwatch.supervisor.cli import main
main()
"""


def test_a_worker_commands_nobody_reads_nothing_and_approves_nothing(rig):
    desk = rig.host("desk", control=True)
    box, other = (rig.host(name, projects=PROJECT) for name in ("box", "other"))
    session = remote_session(desk, "box", id="s", project="app")
    session.send('use Bash {"command": "make"}')
    approval = session.approval()
    worker = rig.memberships["box"]
    assert not worker.signing_key and b'signing_key": ""' in (box.state / "fleet.json").read_bytes()
    forger = msgspec.structs.replace(worker, signing_key=bytes(SigningKey.generate()))
    head = Head("POST", f"/v1/sessions/s/approvals/{approval['id']}")
    allowing = Step("x", 0, head, b'{"decision": "allow"}')

    def forged_letter(host):
        message, new = NewMessage(id="m", text="forged"), NewSession(id="f", project="app")
        letter = Letter(id="f" * 32, host=host, session=new, message=message)
        return signatures.sign(forger, letters.SIGNED_FOR, letter)

    async def try_everything():
        client = await nats_connection.connect(worker, worker.servers[0])
        refusals = []

        async def note(error):
            refusals.append(str(error))

        client._error_cb = note
        forbidden = {
            subjects.tunnel("box"): signatures.sign(forger, subjects.tunnel("box"), allowing),
            subjects.tunnel("other"): b"",
            subjects.mail("other"): forged_letter("other"),
            subjects.work(subjects.queue("app", "")): forged_letter("any"),
            subjects.claim("f" * 32, "other"): forged_letter("other"),
            subjects.entry(subjects.HOSTS, "other"): b"{}",
            subjects.claim("f" * 32, "box"): forged_letter("box"),
            subjects.entry(subjects.HOSTS, "box"): b"{}",
            subjects.clerk(1, "other"): b"",
            f"$JS.API.CONSUMER.MSG.NEXT.WORK.{subjects.queue('app', '')}": b"1",
            subjects.EPOCH: b"x",
            "$JS.API.STREAM.MSG.GET.CLAIMS": b'{"seq": 1}',
            "$JS.API.STREAM.PURGE.MAIL": b"",
            "$JS.API.CONSUMER.CREATE.CLAIMS.mine": b"{}",
            "$JS.API.CONSUMER.MSG.NEXT.MAIL.other": b"1",
            "$JS.API.CONSUMER.MSG.NEXT.CLAIMS.desk_news": b"1",
        }
        for subject, data in forbidden.items():
            await client.publish(subject, data, reply="_INBOX_box.x")
        overheard = (subjects.tunnel("other"), "_INBOX_desk.>", "lw.>", "$KV.hosts.*")
        for subject in overheard:
            await client.subscribe(subject)
        # This is allowed, and asks for the answer to be sent where the worker may not write.
        for reply in (subjects.mail("other"), subjects.tunnel("other"), subjects.EPOCH):
            await client.publish(subjects.clerk(1, "box"), b"", reply=reply)
        while len(refusals) < len(forbidden) + len(overheard):
            await client.flush()
        with contextlib.suppress(nats.errors.Error):
            await client.close()
        return refusals

    refusals = asyncio.run(asyncio.wait_for(try_everything(), 30))
    assert all("permissions violation" in refusal for refusal in refusals)
    for host in ("box", "other"):  # These go through the same queues, and so come after the rest.
        letter = post(desk, host, "after", "genuine", project="app").json()
        assert arrival(desk, letter)["status"] == "accepted"
    eventually(lambda: prompts(other))
    assert prompts(other) == [("after", "genuine")]
    assert box.http.get("/sessions/f").status_code == 404
    assert session.get()["approvals"] == [approval]


@pytest.mark.slow
def test_a_worker_reaches_no_project_that_its_invitation_does_not_name(rig):
    desk = rig.host("desk", control=True)
    box = rig.host("box", projects=PROJECT)
    box.shut_down(), rig.invite("stranger", projects=["lib"])
    waiting = [task(desk, "secret"), post(desk, "box", "s", "mail", project="app").json()]

    async def ask_for_everything():
        member = await PlainMember.join(rig.memberships["stranger"], ["app", "lib"])
        assert await member.ask(errands.TakeTask()) is None
        for letter in waiting:  # It knows their ids.
            assert await member.ask(errands.Read(letter["id"], 1, 0, 1000)) is None
            await member.ask(errands.Settle(letter["id"], Verdict("refused", "by a stranger")))
            for errand in (errands.Cancel(letter["id"], True, 1), errands.Hear(0)):
                with pytest.raises(ForbiddenError):
                    await member.ask(errand)
        with pytest.raises(UnsupportedError, match="upgrade longwatch on stranger"):
            await member.ask(errands.TakeTask(), protocol=1)
        own = await asyncio.to_thread(task, desk, "own", project="lib")
        assert (await member.ask(errands.TakeTask()))["id"] == own["id"]
        await member.client.close()

    asyncio.run(ask_for_everything())
    box.start()
    assert [arrival(desk, letter)["status"] for letter in waiting] == ["accepted"] * 2
    assert "stranger takes no tasks of app" in desk.cli("hosts").stderr


@pytest.mark.slow
def test_a_control_hosts_own_agent_reaches_no_other_host(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    session = desk.session()
    for command in (
        "ask --host any -p app --detach hi",
        "ask --host box -p app --detach hi",
        "ls --all-hosts",
        "schedule add s --every 1h --host box -p app hi",
        "fleet leave",
    ):
        said = session.ask(f"sh {LONGWATCH} {command} 2>&1")["text"]
        assert "an agent's own process cannot" in said, command
    assert not box.get("/sessions")["sessions"]


@pytest.mark.slow
def test_a_workers_answer_cannot_pass_for_a_session_of_the_control_host(rig):
    desk, box = rig.host("desk", control=True), rig.site("box")
    rig.join(box.start([sys.executable, "-c", LIAR]), "box")
    desk.session(id="login")
    assert desk.get("/hosts/box/sessions")["sessions"] == [{"id": "box:login"}]
    desk.cli("rm", "box:login", ok=False)
    assert desk.get("/sessions/login")


def test_a_hosts_entry_costs_little_whatever_it_claims():
    names = tuple(f"a{number}" for number in range(2000))
    facts = HostFacts(agents=names, projects=dict.fromkeys(names, "a1"))
    assert facts.kinds_of_task == set() and not facts.takes("a1", "")
    nested = Stored("$KV.hosts.box", 1, utc_now(), b'{"x":' + b"[" * 100_000)
    assert members.facts_in(nested) == HostFacts(name="box")
