"""Every way to ask how work ended gets the same answer."""

import pytest
import trio

from longwatch.supervisor.errors import ConflictError, TooLargeError
from longwatch.supervisor.policy.callers import OWNER
from longwatch.supervisor.service.schemas import NewMessage, NewSession, StopRequest

FAILING = "false <check>\n\ntrue"


@pytest.mark.parametrize(
    ("command", "is_stopped", "outcome", "steps"),
    [
        (None, False, "answered", 1),
        ("true", False, "answered", 2),
        (FAILING, False, "failed", 4),
        (None, True, "cancelled", 1),
    ],
)
def test_the_turn_the_summary_and_the_progress_agree(
    in_process, command, is_stopped, outcome, steps
):
    async def test(service):
        session = await in_process.session()
        message = await in_process.send(
            session, "<one>", until=command and {"command": command, "rounds": 2}
        )
        assert (await service.messages.progress(session, message)).status == "running"
        if is_stopped:
            await service.messages.stop(session, StopRequest(message_id=message))
        summary = await in_process.wait(session)
        progress = await service.messages.progress(session, message)
        turns = (await service.history.turns(session, 100, None, "oldest")).turns
        states = [turn.work_state for turn in turns if turn.work_state]
        assert [state.goes_on for state in states] == [True] * (steps - 1) + [False]
        assert states[-1].outcome == progress.status == summary.last_status == outcome
        if outcome == "failed":
            cause = f"Check 2 of 2, `{FAILING}`, failed with exit status 1."
            assert states[-1].cause == cause
            assert progress.cause == summary.last_error == " ".join(cause.split())

    in_process.run(test)


def test_a_held_message_is_told_what_went_wrong(in_process):
    async def test(service):
        session = await in_process.session()
        await in_process.send(session, "<one>", until={"command": "false <check>", "rounds": 1})
        held = await in_process.send(session, "<two>")
        await in_process.wait(session)
        progress = await service.messages.progress(session, held)
        assert progress.status == "held" and "ended as failed: Check 1 of 1" in progress.cause

    in_process.run(test)


def test_starts_side_by_side_make_one_session_and_send_once(in_process):
    async def test(service):
        session, sent = NewSession(id="s", cwd=str(in_process.root)), []

        async def start(**fields):
            sent.append(await service.starter.send_once(session, NewMessage(**fields), OWNER))

        with pytest.raises(TooLargeError):
            await start(id="m", text="x" * 2**21)
        assert service.hosts.session("s").is_removed
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(lambda: start(id="m", text="<one>"))
        assert sorted(sent) == [False, False, True]
        with pytest.raises(ConflictError, match="has been used"):
            await start(id="other", text="<two>")
        await in_process.wait("s")
        assert in_process.promises.on_turn.call_count == 1

    in_process.run(test)
