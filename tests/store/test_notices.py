"""Turns of our own."""

from longwatch.store import Layout, history
from longwatch.store.ledger import Ledger


def test_a_notice_that_is_repeated_after_other_turns_is_stored_once(site):
    session = site.start().session()
    site.shut_down()
    layout = Layout(site.state)
    with Ledger(layout, session.id, record_raw=False, on_repair=print) as ledger:
        for key in ("first", "second", "first"):
            ledger.announce("worktree", "It has moved.", key)
    assert [line.record.id for line in history.skim(layout, session.id)] == ["second", "first"]
