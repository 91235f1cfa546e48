"""A real systemd user manager and journal, in namespaces of their own. The host needs neither."""

import contextlib
import os
import shutil
from pathlib import Path

import psutil

from tests.support.needs import need
from tests.support.site import LONGWATCH, eventually

BOOT = """
set -e
PATH=/usr/bin:/bin:/usr/sbin:/sbin
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /run  # credentials are mounted there from another namespace
mkdir -p /run/systemd/system /run/systemd/journald.conf.d /run/user/0
printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=\\n' \\
    >/run/systemd/journald.conf.d/test.conf
echo 0123456789abcdef0123456789abcdef >/run/machine-id
mount --bind /run/machine-id /etc/machine-id
/lib/systemd/systemd-journald &
until [ -S /run/systemd/journal/stdout ]; do sleep 0.01; done
/lib/systemd/systemd --user &
wait
"""


class UserManager:
    def __init__(self, site, pid):
        self.site = site
        self._enter = [
            shutil.which("nsenter"),
            "-t",
            str(pid),
            "-m",
            "-p",
            "-C",
            f"--wd={site.work}",
        ]

    def run(self, *command, ok=True):
        return self.site.cli(*command, command=self._enter, ok=ok)

    def longwatch(self, *arguments, ok=True):
        return self.run(LONGWATCH, *arguments, ok=ok)

    def systemctl(self, *arguments):
        return self.run("systemctl", "--user", *arguments).stdout.strip()

    def show(self, name):
        return self.systemctl("show", "--value", "-p", name, "longwatch")


@contextlib.contextmanager
def user_manager(site):
    need(os.geteuid() == 0, "root, to run a user manager in namespaces")
    need(os.path.exists("/lib/systemd/systemd") and shutil.which("unshare"), "systemd and unshare")
    mounts = [p.mountpoint for p in psutil.disk_partitions(all=True) if p.fstype == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    need(mounts and os.access(Path(mounts[0], own), os.W_OK), "a writable cgroup2 hierarchy")
    (cgroup := Path(mounts[0], own, site.root.name)).mkdir()
    (site.bin / "systemctl").symlink_to(shutil.which("systemctl"))
    site.env["XDG_RUNTIME_DIR"] = "/run/user/0"
    isolate = "--pid --fork --kill-child --mount --mount-proc --cgroup"
    script = (
        f'echo $$ >{cgroup}/cgroup.procs && exec {shutil.which("unshare")} {isolate} sh -c "$0"'
    )
    outer = site.spawn("-c", script, BOOT, command=["sh"], stdout=None, stderr=None)
    try:
        init = eventually(lambda: outer.poll() is not None or psutil.Process(outer.pid).children())
        need(init is not True, "the right to make namespaces")
        manager = UserManager(site, init[0].pid)
        eventually(lambda: os.path.exists(f"/proc/{init[0].pid}/root/run/user/0/systemd/private"))
        manager.systemctl("start", "default.target")
        yield manager
    finally:
        outer.kill()
        eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)
