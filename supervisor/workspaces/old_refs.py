"""Earlier releases kept snapshots under refs in the user's repository. Everything here blocks."""

import os
from collections.abc import Iterable

from .git import PRIVATELY, Git

REFS = "refs/longwatch"


def of_session(repository: Git, session_id: str) -> list[str]:
    return repository.text("for-each-ref", "--format=%(refname)", f"{REFS}/{session_id}/").split()


def delete(repository: Git, refs: Iterable[str]) -> None:
    if commands := "".join(f"delete {ref}\n" for ref in refs):
        quietly = repository.with_settings(PRIVATELY)
        quietly.bytes("update-ref", "--stdin", input=os.fsencode(commands))
