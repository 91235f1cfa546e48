import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import model_server
from tests.support.needs import need_bubblewrap
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A run that a shell put in the background ignores SIGINT, and its commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def model():
    with model_server.Server(("127.0.0.1", 0), model_server.Handler) as server:
        server.handle_error = lambda *_: None  # the tests kill its clients on purpose
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(model):
    """Not yet started, so that a test can change the config first."""
    site = Site(f"http://127.0.0.1:{model.server_port}")
    yield site
    site.close()


@pytest.fixture
def walled(model):
    """As `site`, but its sessions are confined as a user's are."""
    need_bubblewrap()
    site = Site(f"http://127.0.0.1:{model.server_port}", confines=True)
    del site.settings["providers"]["codex"]["sandbox"]
    yield site.configure()
    site.close()


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    from tests.support.in_process import InProcess  # Most workers never need the daemon's code.

    yield (rig := InProcess(tmp_path, monkeypatch))
    rig.table.cut_power()


@pytest.fixture(params=["claude", "codex"])
def cli(request):
    """Runs a test once with each real CLI."""
    return request.param


@pytest.fixture
def model_server_log(model, tmp_path):
    """A function that gives the requests that the model has had during this test."""
    model.request_log = path = tmp_path / "requests.jsonl"
    yield lambda: [json.loads(line)["body"] for line in path.read_text().splitlines()]
    model.request_log = None


@pytest.fixture
def git(site):
    """Runs git as the user, whose `site.work` is a repository with one commit on main."""

    def git(*arguments, cwd=site.work, **options):
        command = ["git", *map(str, arguments)]
        return subprocess.check_output(command, cwd=cwd, env=site.env, text=True, **options)

    (site.home / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.invalid\n")
    (site.work / "file").write_text("original\n")
    (site.work / ".gitignore").write_text(".env\n")
    git("init", "-q", "-b", "main"), git("add", "."), git("commit", "-qm", "first")
    return git


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """CI has twenty minutes, so it runs a slow test of sessions with one of the two real CLIs.

    Adoption is the exception, since it depends the most on each CLI's protocol.
    """
    lines = Path(__file__).with_name("left_out_of_ci.txt").read_text().splitlines()
    left_out = tuple(line for line in lines if line.startswith("test_"))
    for item in items:
        is_second = hasattr(item, "callspec") and item.callspec.params.get("cli") == "codex"
        is_of_sessions = item.path.parent.name == "sessions" and item.path.stem != "test_adoption"
        is_spare = (is_second and is_of_sessions) or item.name.startswith(left_out)
        if is_spare and item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.torture)
