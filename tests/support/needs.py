import functools
import os
import shutil
import subprocess

import pytest


def need(is_there, what):
    """Skip a test that this machine cannot run. CI must be able to run them all."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def chiefly(cli):
    """For a slow test that is not about the CLI. The other one is left to `make torture`."""
    other = pytest.param("codex" if cli == "claude" else "claude", marks=pytest.mark.torture)
    return pytest.mark.parametrize("cli", [cli, other])


@functools.cache
def has_bubblewrap():
    program = shutil.which("bwrap", path=os.defpath)
    trial = [program, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return bool(program) and subprocess.run(trial, capture_output=True).returncode == 0


def need_bubblewrap():
    need(has_bubblewrap(), "bubblewrap, and leave to make namespaces")
