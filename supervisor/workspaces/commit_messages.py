"""The message of a landing for which nobody gave one. Everything here blocks."""

import re
from collections.abc import Collection, Sequence

from longwatch.store.worktrees.snapshots import Snapshot

from ..wording.text import exact_line, plural, show_controls
from .commits import STAND_IN_EMAIL
from .git import Git, shown
from .trees import Change, changes_between

LONGEST_SUBJECT = 72
MAX_COMMITS, MAX_CHARS = 100, 20_000
_SENTENCE_END = re.compile(r"(?<=\w\w)[.!?](?:\s+(?=[A-Z])|$)")


def summary_of(prompt: str) -> str:
    """Its first line, or else its first sentence, if that makes a subject without being cut."""
    line = " ".join(prompt[:1000].strip().partition("\n")[0].lstrip("# ").split())
    if len(line) > LONGEST_SUBJECT:
        line = _SENTENCE_END.split(line)[0]
    is_whole = len(line) <= LONGEST_SUBJECT and not line.endswith(("…", "...", ",", ":"))
    return show_controls(line.removesuffix(".")) if is_whole else ""


def compose(git: Git, files: Snapshot, summary: str, arrivals: Collection[str]) -> str:
    """The agent's first commit gives the message, and its others are listed below that.

    `arrivals` are the commits that other sessions have landed on its branch.
    """
    if not (messages := _own_messages(git, files, arrivals)):
        return summary or _of_changes(changes_between(git, files.base, files.tree))
    first, *others = messages
    subjects = dict.fromkeys(message.partition("\n")[0] for message in others)
    later = [f"- {subject}" for subject in subjects if subject not in first]
    return "\n\n".join(filter(None, (first, "\n".join(later))))[:MAX_CHARS]


def _own_messages(git: Git, files: Snapshot, arrivals: Collection[str]) -> list[str]:
    own = ("--no-merges", "--first-parent", "--reverse", files.head, f"^{files.base}", "--")
    listing = git.bytes("rev-list", "--no-commit-header", "--format=%H:%ce %B%x00", *own)
    records = (r.strip().partition(" ") for r in listing.decode(errors="replace").split("\0"))
    marks = ((*mark.partition(":")[::2], text) for mark, _, text in records if text)
    kept = [
        text for commit, email, text in marks if email != STAND_IN_EMAIL and commit not in arrivals
    ]
    return kept[:MAX_COMMITS]


def _of_changes(changes: Sequence[Change]) -> str:
    verb = "Update"
    if not any(change.old.exists for change in changes):
        verb = "Add"
    elif not any(change.new.exists for change in changes):
        verb = "Remove"
    *most, last = [exact_line(shown(change.path)) for change in changes[:4]] or [""]
    named = f"{verb} {', '.join(most)}{' and ' * bool(most)}{last}"
    is_short = 0 < len(changes) < 4 and len(named) <= LONGEST_SUBJECT
    return named if is_short else f"{verb} {plural(len(changes), 'file')}"
