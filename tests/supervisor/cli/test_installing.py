"""Outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.places import PROJECT

SOURCES = ("pyproject.toml", "README.md", "client", "supervisor", "store", "parsers", "systemd")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.torture)])
def test_it_runs_when_installed(site, source):
    def run(*command, cwd=site.root):
        environment = site.env | {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    (copy := site.root / "source").mkdir()
    for name in SOURCES:
        (shutil.copytree if (PROJECT / name).is_dir() else shutil.copy)(PROJECT / name, copy / name)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation")
    if source == "wheel":
        run(*pip, "wheel", *offline, copy)
        (target,) = site.root.glob("*.whl")
    else:
        run("git", "init", cwd=copy)
        run("git", "add", ".", cwd=copy)
        run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test", cwd=copy)
        target = f"git+file://{copy}"
    run(*pip, "install", *offline, "--target", installed := site.root / "installed", target)
    shutil.rmtree(copy)
    assert {path.name for path in installed.glob("[!_]*") if "." not in path.name} == {
        "longwatch",
        "bin",
    }

    # A bare interpreter with the libraries on its path, but not the hook that finds the checkout.
    run(sys.executable, "-m", "venv", "--without-pip", venv := site.root / "venv")
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{installed}\n{sysconfig.get_path('purelib')}\n")
    python = venv / "bin/python"
    assert str(installed) in run(python, "-c", "import longwatch.store as s; print(s.__file__)")
    del site.env["LONGWATCH_CONFIG"]
    assert "demo agent" in run(python, installed / "bin/longwatch", "ask", "hello")
    run(python, installed / "bin/longwatch", "restart")
    program = "from longwatch.client import Client; print(Client().create('made').state)"
    assert run(python, "-c", program) == "idle\n"
    assert len(list(installed.glob("longwatch/*/py.typed"))) == 4
    console = "supervisor/web/static"
    assert set(os.listdir(installed / "longwatch" / console)) == set(os.listdir(PROJECT / console))
