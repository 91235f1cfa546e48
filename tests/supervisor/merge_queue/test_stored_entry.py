import errno
from unittest import mock

import pytest
import trio

from longwatch.store import Layout, disk
from longwatch.store.records import utc_now
from longwatch.store.worktrees.queue_entries import ENTRY, Entry, Fault, Terms
from longwatch.supervisor.service.merge_queue.stored_entry import StoredEntry


@pytest.mark.parametrize("fault", [None, Fault(kind="cancelled", text="by a person")])
def test_if_its_end_cannot_be_written_only_what_has_landed_is_left_for_the_next_daemon(
    tmp_path, fault
):
    layout, times = Layout(tmp_path), {"asked_at": utc_now(), "since": utc_now()}
    entry = Entry(id="e", repository="/", branch="main", terms=Terms(), state="in_line", **times)
    layout.session("s").mkdir(parents=True), ENTRY.write(layout.queue_entry("s"), entry)
    stored = StoredEntry(mock.Mock(layout=layout), "s", entry, lambda: None)
    failing = mock.patch.object(disk, "replace_file", side_effect=OSError(errno.EIO, "EIO"))
    with failing, pytest.raises(OSError, match="EIO"):
        trio.run(lambda: stored.change(state="ended", fault=fault))
    assert layout.queue_entry("s").exists() == (fault is None)
