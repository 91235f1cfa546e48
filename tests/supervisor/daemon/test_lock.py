import subprocess
import threading

import pytest

from longwatch.supervisor.daemon.lock import DaemonLock, DaemonRunningError
from tests.support.site import eventually, is_alive


@pytest.mark.parametrize("is_zombie", [False, True])
def test_the_lock_is_waited_for_only_if_its_daemon_is_dead(tmp_path, is_zombie):
    (orphan := DaemonLock(tmp_path)).lock()
    with pytest.raises(DaemonRunningError):
        DaemonLock(tmp_path).lock()
    dead = subprocess.Popen(["/bin/sh", "-c", ":"], env={})
    eventually(lambda: not is_alive(dead.pid) if is_zombie else dead.poll() == 0)
    (tmp_path / "daemon.pid").write_text(f"{dead.pid}\n")
    threading.Timer(0.1, orphan._lock.release).start()
    (successor := DaemonLock(tmp_path)).lock()
    assert (tmp_path / "daemon.pid").read_text() != f"{dead.pid}\n"
    successor.leave(), dead.wait()
