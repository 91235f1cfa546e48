"""A check tests its worktree, although the Python on the PATH has the checkout installed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.site import package_file

PYPROJECT = '[project]\nname = "shop"\nversion = "1"\n'


# setuptools adds a path for the first layout, and installs a finder for the second.
@pytest.mark.slow
@pytest.mark.parametrize("package", ["src/shop", "shop"])
def test_a_check_imports_the_worktrees_code(site, git, package):
    (site.work / package).mkdir(parents=True)
    (site.work / package / "__init__.py").write_text("PRICE = 1\n")
    (site.work / "pyproject.toml").write_text(PYPROJECT)
    (site.work / ".gitignore").write_text("*.egg-info\n__pycache__\n")
    git("add", "."), git("commit", "-qm", "shop")
    (python := site.bin / "python3").symlink_to(Path(sys.executable).resolve())
    tools = Path(package_file("setuptools", "__init__.py")).parents[1]
    install = ("install", "-q", "--user", "--no-index", "--no-build-isolation", "-e", site.work)
    env = site.env | {"PYTHONPATH": str(tools), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    subprocess.run([python, "-m", "pip", *install], env=env, check=True)

    # As with the `pytest` program, the working directory is not searched.
    check = "python3 -P -c 'import shop; print(\"it costs\", shop.PRICE); exit(shop.PRICE != 1)'"
    edit = f"sh echo 'PRICE = 22' > {package}/__init__.py"
    asked = site.cli("ask", "--worktree", "--rounds", "1", "--until", check, edit, ok=False)
    assert "it costs 22" in asked.stderr
    assert "it costs 1" in site.cli("ask", "--until", check, "hi").stderr
