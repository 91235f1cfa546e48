"""A write helper outlives its daemon, so today's daemon can meet one that a release started."""

import fcntl
import os


def test_nothing_is_written_while_a_helper_of_0df752e_holds_the_fifo(site):
    session = site.start().session()
    session.ask("first")
    pid = session.get()["pid"]
    site.kill()
    (path,) = session.directory.glob("runs/*/stdin")
    with open(os.open(path, os.O_RDWR), "wb", buffering=0) as fifo:
        fcntl.flock(fifo, fcntl.LOCK_EX)
        fifo.write(b'{"type": "control_request", "request_id": "old", ')
        site.start()
        message = session.send("second")
        assert site.session().ask("hello")["status"] == "answered"  # so it has had time to try
        fifo.write(b'"request": {"subtype": "harmless"}}\n')
    assert session.answer(message)["text"] == "You said: second"
    assert session.get()["pid"] == pid  # a line with another in its middle would have ended it
