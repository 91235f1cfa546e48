import json
import shutil
import subprocess
import sys

import pytest

from tests.releases.installation import PROJECT
from tests.support.needs import need
from tests.work_model.__main__ import ALONE, NEWEST_GIT


@pytest.fixture
def play(tmp_path):
    """Returns the faults, the count of each kind of step, and what was printed."""
    can_mount = shutil.which(ALONE[0]) and subprocess.run([*ALONE, "true"]).returncode == 0
    need(can_mount, "a mount namespace of its own")
    need(shutil.which("git-lfs"), "git-lfs")

    def play(git, *flags):
        need(git == "system" or NEWEST_GIT.exists(), "the newest git, which .ci/run installs")
        command = [sys.executable, "-m", "tests.work_model", "--json", tmp_path / "result"]
        command += ["--git", git, *map(str, flags)]
        with subprocess.Popen(command, cwd=PROJECT, stdout=subprocess.PIPE, text=True) as process:
            try:
                printed, _ = process.communicate()
            finally:
                process.terminate()  # After a timeout, this lets it end its daemon and agents.
        result = json.loads((tmp_path / "result").read_text())
        return result["faults"], result["steps"], printed

    return play
