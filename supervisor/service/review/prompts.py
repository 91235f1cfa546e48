"""What an agent is told when its work could not land."""

from longwatch.store.worktrees.landings import Intent
from longwatch.store.worktrees.queue_entries import Fault

from ...workspaces import tree_merges
from ..schemas import OWN_SOURCES as OWN_SOURCES

SOURCE, REVIEW_SOURCE = OWN_SOURCES
MAX_FILES_IN_PROMPT = 200
_ADVICE = {
    "setup": "The setup works without your changes. Find what they break, and mend that.",
    "check": (
        "The check passes without your changes. It runs in a clean checkout, so it has no file "
        "that git ignores unless the setup makes it. Mend your work so that it passes together "
        "with what others have landed, and undo none of theirs."
    ),
    "hook": (
        "Mend what the hook complains of. The commit's message is that of the oldest commit on "
        "your branch, so reword that one if the message is what it refuses."
    ),
}


def of_round(merge: Intent, fault: Fault) -> str:
    """`merge` has brought the base into the agent's files since the fault was found."""
    paragraphs = [of_conflict(merge)] if merge.conflicts else []
    if advice := _ADVICE.get(fault.kind):
        headline, _, output = fault.text.partition("\n\n")
        paragraphs += [
            f"Your work could not land on {merge.branch}, since {headline}. Your files now have "
            f"all that is on {merge.branch}. {advice} It is tried again when you have answered.",
            output,
        ]
    elif not paragraphs:
        paragraphs = [of_merge(merge)]
    return "\n\n".join(filter(None, paragraphs))


def of_merge(merge: Intent) -> str:
    return f"{merge.branch} is now merged into your files. Check that your work fits it."


def of_conflict(intent: Intent) -> str:
    names = [f"- {path}" for path in intent.conflicts[:MAX_FILES_IN_PROMPT]]
    if more := len(intent.conflicts) - len(names):
        names.append(f"- and {more:,} more")
    paragraphs = (
        f"Your work conflicts with newer commits on {intent.branch}. Those are now merged into "
        "your files, and these are left to resolve, named from the top of the repository:",
        "\n".join(names),
        intent.explanation,
        f'Conflict markers show your side as "{tree_merges.OUR_LABEL}", then the text that both '
        f"began from, and then the side of {intent.branch}. Edit each file so that it does what "
        "both sides meant, and remove every marker. A binary file has no markers, and is your "
        "version. A file that one side deleted has none either: keep it or delete it. The user "
        "then chooses a side for each file that has no markers, so say which you advise. Only edit "
        "files. There is no merge to finish in git, and nothing to commit.",
    )
    return "\n\n".join(filter(None, paragraphs))
