"""Every pair of a message's statuses, against the inbox and the ledger."""

from itertools import product
from typing import get_args

import pytest

from longwatch.store import Layout, catalog
from longwatch.store.inbox.inbox_log import Inbox, Message, Progress
from longwatch.store.inbox.statuses import (
    OPEN_STATUSES,
    TRANSITIONS,
    ImpossibleTransitionError,
    Status,
)
from longwatch.store.ledger import Ledger
from longwatch.store.records import utc_now
from tests.support.watched_disk import WatchedDisk

STATUSES = [status for part in get_args(Status) for status in get_args(part)]
MESSAGE = Message(id="m", at=utc_now(), agent="main", text="hello")
# This is written out again, so that a change to the table has to be meant.
ALLOWED = {
    "queued": {"sent", "running", "cancelled"},
    "sent": {"queued", "running"},
    "running": {"answered", "failed", "interrupted"},
}
# Each operation has the statuses that it starts from, and the one that it ends in.
OPERATIONS = {
    "accept": (lambda ledger: ledger.accept(MESSAGE), (), "queued"),
    "send": (lambda ledger: ledger.note_sending(MESSAGE), ("queued",), "sent"),
    "requeue": (lambda ledger: ledger.requeue(MESSAGE), ("sent",), "queued"),
    "cancel": (lambda ledger: ledger.cancel(MESSAGE), ("queued",), "cancelled"),
    "fail": (lambda ledger: ledger.fail([MESSAGE], "failed", "no"), OPEN_STATUSES, "failed"),
}


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda fd: None)
    catalog.create_session(layout := Layout(tmp_path), "s", catalog.new_meta(utc_now()), [])
    with Ledger(layout, "s", record_raw=False, on_repair=print) as ledger:
        ledger.open()
        yield ledger


def stored_status(ledger, key="m"):
    return Inbox(ledger.layout, "s", print).read().status_of(key)


def assert_refused_with_nothing_written(ledger, action):
    with WatchedDisk(ledger.layout.root) as disk:
        before = disk.image("kill")
        with pytest.raises(ImpossibleTransitionError):
            action()
        assert not disk.steps and disk.image("kill") == before


def test_the_inbox_writes_only_what_the_table_allows_and_reads_anything(ledger):
    assert len(STATUSES) == 7 and all(reason.endswith(".") for reason in TRANSITIONS.values())
    for before, after in product([None, *STATUSES], STATUSES):
        change = Progress(key := f"{before} to {after}", after)
        if before:
            ledger.inbox.add(Message(id=key, at=utc_now(), agent="main", text=""))
            ledger.inbox.add_unchecked(Progress(key, before))
        if after in ALLOWED.get(before, ()):
            ledger.inbox.add(change)
        else:
            assert_refused_with_nothing_written(ledger, lambda c=change: ledger.inbox.add(c))
            assert ledger.inbox.status_of(key) == before
            ledger.inbox.add_unchecked(change)
        assert stored_status(ledger, key) == after


@pytest.mark.parametrize("before", STATUSES)
@pytest.mark.parametrize("name", OPERATIONS)
def test_the_ledger_refuses_before_it_writes_to_any_file(ledger, name, before):
    operate, starts, after = OPERATIONS[name]
    ledger.inbox.add_unchecked(MESSAGE, Progress("m", before))
    if before in starts:
        operate(ledger)
        assert stored_status(ledger) == after
    else:
        assert_refused_with_nothing_written(ledger, lambda: operate(ledger))


@pytest.mark.parametrize("before", STATUSES)
def test_the_conversation_overrules_the_table(ledger, before):
    ledger.accept(MESSAGE)
    ledger.fail([MESSAGE], "failed", "no")
    ledger.inbox.add_unchecked(MESSAGE, Progress("m", before))
    ledger.close()
    ledger.layout.inbox_doubt_mark("s").touch()
    with Ledger(ledger.layout, "s", record_raw=False, on_repair=print) as reopened:
        reopened.open()
    assert stored_status(reopened) == "failed"
