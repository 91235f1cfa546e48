"""Waits are on the wall clock, which may jump either way while the monotonic one does not."""

from datetime import timedelta
from unittest.mock import Mock

import pytest
import trio
from trio.testing import MockClock

from longwatch.store import ConversationTurn, Layout
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import Recovery, utc_now
from longwatch.supervisor.config.keys import Limits
from longwatch.supervisor.sessions import pauses

START, HOUR = utc_now(), timedelta(hours=1)
MESSAGE = Message(id="m", at=START, agent="a", text="go")


def at_a_limit(subject):
    turn = ConversationTurn(id="t", ts=START, role="assistant", text="", resets_at=START + 5 * HOUR)
    subject.note_limit("s", "claude", turn)
    return MESSAGE


def before_a_try(subject):
    counts = {"number": 1, "fruitless": 1, "crashes": 0}
    planned = Recovery(
        message_id="m",
        of=("first",),
        since=START,
        cause="outage",
        not_before=START + HOUR,
        **counts,
    )
    return Message(id="m", at=START, agent="a", text="go", recovery=planned)


def over_the_daily_limit(subject):
    subject.spending.add(START, 10, 0.0)
    return MESSAGE


@pytest.mark.parametrize("jump", [26 * HOUR, -26 * HOUR], ids=["asleep", "set back"])
@pytest.mark.parametrize("begin", [at_a_limit, before_a_try, over_the_daily_limit])
def test_a_wait_ends_within_a_second_of_a_jump(tmp_path, monkeypatch, begin, jump):
    clock, wake = Mock(return_value=START), Mock()
    monkeypatch.setattr(pauses, "utc_now", clock)

    async def main():
        subject = pauses.Pauses(Layout(tmp_path), Limits(daily_tokens=10), Mock(), Mock(), wake)
        message = begin(subject)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(subject.keep_time)
            assert subject.wait_of("s", "claude", message, is_attended=False)
            await trio.sleep(100)
            wake.assert_not_called()
            clock.return_value = START + jump
            await trio.sleep(1.01)
            wake.assert_called_with("s")
            assert not subject.wait_of("s", "claude", message, is_attended=False)
            nursery.cancel_scope.cancel()

    trio.run(main, clock=MockClock(autojump_threshold=0))
