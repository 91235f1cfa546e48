"""A real Gitea on loopback, with SQLite. `.ci/run` installs it."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx2

from tests.support.needs import need
from tests.support.places import PROJECT
from tests.support.ports import free_port
from tests.support.site import PATIENCE, eventually

PROGRAM = PROJECT / ".tools/gitea/bin/gitea"
PASSWORD = "only-for-tests"
CONFIG = """
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {root}
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$2$32
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


@contextlib.contextmanager
def running():
    """It gives the address. The user `admin` has `PASSWORD`."""
    need(PROGRAM.exists(), "Gitea, which `.ci/run` installs")
    root = Path(tempfile.mkdtemp(prefix="gitea"))
    user, port = pwd.getpwuid(os.getuid()).pw_name, free_port()
    (root / "app.ini").write_text(CONFIG.format(user=user, root=root, port=port))
    command = [PROGRAM, "--config", root / "app.ini"]
    options = {"env": {"HOME": str(root), "PATH": os.defpath, "USER": user}, "cwd": root}
    admin = "--username", "admin", "--password", PASSWORD, "--email", "admin@example.invalid"
    for words in (["migrate"], ["admin", "user", "create", "--admin", *admin]):
        subprocess.run([*command, *words], check=True, stdout=subprocess.DEVNULL, **options)
    server = subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options)
    try:
        eventually(lambda: _answers(url := f"http://127.0.0.1:{port}") and url, "Gitea")
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill(), server.wait(PATIENCE)
        shutil.rmtree(root, ignore_errors=True)


def _answers(url):
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/api/v1/version", trust_env=False).is_success
