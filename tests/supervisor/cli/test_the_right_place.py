"""Work goes to the project and the repository in which the caller stands."""

import pytest

from longwatch.client import Client, LongwatchError
from tests.support.repositories import repository


def test_a_folder_inside_a_project_is_that_project(site):
    app, twins = repository(site, "app"), repository(site, "twins")
    (app / ".git/info/exclude").write_text(".env\nready\n")
    (app / ".env").write_text("secret")
    project = {"cwd": str(app), "worktree": True, "copy": [".env"], "setup": "touch ready"}
    twin = {"cwd": str(twins)}
    site.configure(projects={"app": project, "a": twin, "b": twin}).start()

    said = site.cli("ask", "-s", "fix", "sh touch new; cat ../.env; ls ..", cwd=app / "src").stdout
    assert said.split() == ["secretready", "src"]
    assert not (app / "src/new").exists()
    assert site.get("/sessions/fix")["project"] == "app"
    assert site.cli("ask", "--no-worktree", "cwd", cwd=app).stdout.strip() == str(app)
    assert "choose with --project" in site.cli("ask", "hello", cwd=twins, ok=False).stderr

    (app / ".venv").mkdir()
    (app / ".venv/pyvenv.cfg").touch()
    checked = site.cli("ask", "--until", f"{app}/.venv/bin/pytest -q", "hello", cwd=app, ok=False)
    assert "would test your checkout" in checked.stderr

    site.configure(projects={"new": {"cwd": str(site.work), "worktree": True}})
    assert "a worktree needs a git repository" in site.cli("ask", "sh touch here", ok=False).stderr


def test_a_session_of_another_repository_needs_confirming(site):
    one, other = repository(site, "one"), repository(site, "other")
    site.start().cli("ask", "-s", "fix", "hello", cwd=one / "src")
    assert "another repository" in site.cli("ask", "-s", "fix", "hi", cwd=other, ok=False).stderr
    with pytest.raises(LongwatchError, match="another repository"):
        Client(site.config).create("fix", exist_ok=True, cwd=other)

    site.cli("ask", "-s", "fix", "--exact", "hello", cwd=other)
    site.cli("ask", "-s", "fix", "--cwd", one / "src", "hello", cwd=other)
    site.cli("ask", "-s", "fix", "hello", cwd=one)
    site.cli("ask", "-s", "fix", "hello", cwd=site.home)
