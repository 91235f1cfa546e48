import subprocess

import pytest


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
