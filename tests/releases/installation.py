"""A released commit, installed beside today's code. It borrows today's libraries, to be offline."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

PROJECT = Path(__file__).parents[2]
LIBRARIES = sysconfig.get_path("purelib")


def is_in_history(commit):
    probe = ["git", "-C", PROJECT, "cat-file", "-e", f"{commit}^{{commit}}"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def build(commit, directory):
    """Returns a directory that holds the commit's package and its `bin/longwatch`."""
    archive, package = directory / "source.tar", directory / "package"
    export = ["git", "-C", PROJECT, "archive", "--prefix=longwatch/", "-o", archive, commit]
    subprocess.run(export, check=True)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", package]
    subprocess.run([*install, archive], check=True)
    return package


class Installation:
    """A virtual environment that has a release in it, until `upgrade` puts today's code there."""

    def __init__(self, package, directory):
        venv.create(directory, symlinks=True)
        self.python = directory / "bin/python"
        self.command = (self.python, package / "bin/longwatch")
        (packages,) = directory.glob("lib/*/site-packages")
        self._paths = packages / "paths.pth"
        # A plain path does not run the hook in that directory, which would find the checkout.
        self._paths.write_text(f"{package}\n{LIBRARIES}\n")
        assert self._source().is_relative_to(package)

    def upgrade(self):
        self._paths.write_text(f"import site; site.addsitedir({LIBRARIES!r})\n")
        assert self._source().is_relative_to(PROJECT)

    def _source(self):
        code = "import importlib.util as u; print(u.find_spec('longwatch.store').origin, end='')"
        return Path(subprocess.check_output([self.python, "-P", "-c", code], text=True))
