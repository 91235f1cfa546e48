"""A git that gave no answer is not taken to have said no."""

import pytest

from longwatch.supervisor.workspaces.git import Git, GitError


@pytest.mark.parametrize("question", [Git.merge_base, Git.is_ancestor])
@pytest.mark.parametrize(
    "script",
    ["exit 128", '[ "$3" = version ] || kill -KILL $$'],
    ids=["cannot_run", "killed_once"],
)
def test_a_failed_git_does_not_deny_a_shared_history(tmp_path, monkeypatch, script, question):
    program = tmp_path / "git"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitError):
        question(Git(tmp_path), "one", "other")
