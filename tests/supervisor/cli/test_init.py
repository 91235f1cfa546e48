"""`longwatch init`, and projects that change while the daemon runs."""

import stat
import tomllib

import pytest

from longwatch.supervisor.config import project_tables
from longwatch.supervisor.errors import ConfigError
from longwatch.supervisor.workspaces.proposals import propose
from tests.supervisor.workspaces.landing_kit import commit, write
from tests.support.site import eventually

TESTED = '{"scripts": {"test": "vitest"}}'
PROPOSALS = [
    ({"package.json": TESTED, "package-lock.json": ""}, "npm ci", "npm run test"),
    ({"package.json": "[", "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", ""),
    ({"pyproject.toml": "pytest", "uv.lock": ""}, "uv sync --locked", "uv run pytest"),
    (
        {"requirements.txt": "", "tests/test_a.py": ""},
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        ".venv/bin/python -m unittest discover -s tests",
    ),
    ({"Cargo.toml": "", "go.mod": "", "Makefile": "test := 1\ncheck: all\n"}, None, "make check"),
]


def test_commands_are_proposed_from_the_committed_files(site, git):
    write(site.work, {".env": "", "sub/.env": "", "sub/code": "", ".env.example": ""})
    git("add", "."), git("commit", "-qm", "more")
    for files, setup, check in PROPOSALS:
        commit(git, site.work, files)
        setup = setup or "cargo fetch && go mod download"
        assert propose(site.work) == (setup, check, [".env", "sub/.env"])
        git("reset", "-q", "--hard", "HEAD~")


@pytest.mark.parametrize(
    "old",
    [
        "# mine\n[projects.a]  # first\ncwd = 'a'\n\n# about the pool\n[pool]\nmax_agents = 2",
        "\ufeff# mine\r\n[projects.a]\r\ncwd = 'a'\r\n",
        "# mine\nprojects = {a = {cwd = 'a'}}\n",
    ],
)
def test_a_table_is_saved_and_the_rest_of_the_file_stays(tmp_path, old):
    (real := tmp_path / "dotfile").write_bytes(old.encode())
    real.chmod(0o640), (link := tmp_path / "config.toml").symlink_to(real)
    with pytest.raises(ConfigError, match=r"config\.toml: projects\.b\.copy"):
        project_tables.save(link, "b", {"cwd": "b", "copy": ["../x"]})
    assert real.read_bytes() == old.encode()
    project_tables.save(link, "b.c", {"cwd": "b", "check": 'say "a\\b"', "setup": "x"})
    assert real.read_bytes().startswith(old.encode().removesuffix(b"}\n"))
    project_tables.save(link, "b.c", {"setup": ""}), project_tables.save(link, "a", {"base": "m"})
    assert tomllib.loads(real.read_text("utf-8-sig"))["projects"] == {
        "a": {"cwd": "a", "base": "m"},
        "b.c": {"cwd": "b", "check": 'say "a\\b"'},
    }
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.toml", "dotfile"]


@pytest.mark.slow
def test_init_tries_the_commands_and_a_running_daemon_has_the_project(site, git):
    write(site.work, {".env": "secret"})
    before = site.start().config.read_text()
    flags = ("init", "--name", "app", "--setup", f"cp .env {site.root}/ran", "--check")
    assert 'copy = [".env"]' in site.cli(*flags, "false", ok=False).stdout  # Nobody can be asked.
    assert not (site.root / "ran").exists()
    failed = site.cli(*flags, "echo red; false", "--yes", ok=False).stderr
    assert "red\n" in failed and "nothing was added, since the check failed" in failed
    assert site.config.read_text() == before

    site.cli(*flags, "test -e file", "--yes")
    table = tomllib.loads(site.config.read_text())["projects"]["app"]
    assert (table["worktree"], table["base"], table["check"]) == (True, "main", "test -e file")
    assert len(git("worktree", "list").splitlines()) == 1 and git("branch") == "* main\n"
    assert site.session(id="s").get()["branch"] == "longwatch/s"
    assert "restart" not in site.cli("status").stderr

    good = site.config.read_text()
    site.config.write_text(good + "chek = 1\n")
    eventually(lambda: site.logs("the config cannot be used"))  # No request has asked for that.
    assert site.get("/status")["projects"] == ["app"]
    assert "unknown key projects.app.chek" in "".join(site.health("config"))
    site.config.write_text(good.replace("projects.app", "projects.other"))
    assert site.get("/status")["projects"] == ["other"] and site.health("config") == []


@pytest.mark.torture
def test_init_makes_the_first_config(site, git):
    del site.env["LONGWATCH_CONFIG"]
    config = site.home / ".config/longwatch/config.toml"
    assert "[projects.work]" in site.cli("init", "--dry-run").stdout and not config.exists()
    site.cli("start")
    assert "it has no check" in site.cli("init", "--yes").stderr
    assert "nothing was changed" in site.cli("init", "--yes").stderr
    status = site.cli("status", "--json")
    assert '"work"' in status.stdout and status.stderr == ""
    site.cli("shutdown")
