"""Reads what a request would do from its description, in the same way for every agent."""

import json
import os
import re
import secrets
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

import structlog

from longwatch.parsers.descriptions import NO_FILE, Description

from ...config.command_patterns import Ruling
from ...config.quantities import Duration
from ...processes import short_run
from ...processes.launch import Launch

log = structlog.get_logger()

MAX_COMMAND_CHARS = 64 * 1024
TIME_LIMIT = Duration(5)
CHILD = (sys.executable, "-P", "-m", f"{__package__}.child")

# Only its risks tell that a request also opens the network, goes on in the background or is
# remembered by the agent. So a risk is a doubt unless it begins like one of these.
_REMARKS = (
    "A sub-agent asks this",
    "claude's reason for asking: ",
    "codex gives this reason for asking: ",
    "If you deny it, ",
    "It touches ",
    "The agent cannot deny it just once",
)
_COMMAND_REMARKS = (
    *_REMARKS,
    'It has this input: {"is_background":false}',
    "It may run outside the sandbox, and codex does not say",  # `leaves_sandbox` says so too.
)
_EDIT_REMARKS = (
    *_REMARKS,
    *("It deletes ", "It inserts ", "It moves ", "It replaces ", "Its files have changed "),
    "The agent says: ",
)
# gemini gives a command's directory only in this note. The model writes both the directory and
# the words in parentheses, so with a second `]` nobody can tell where the first ends.
_GEMINIS_NOTE = re.compile(
    r"The agent says: \[(?:in|current working directory) ([^\]]*)\](?: \([^\]]*\))?"
)
_DIFF_HEADER = re.compile(r"^--- (.*)\n\+\+\+ (.*)$", re.MULTILINE)


def judge_command(
    description: Description, is_bash: bool, cwd: str, allow: Sequence[str], deny: Sequence[str]
) -> Ruling | None:
    if not (allow or deny) or len(description.subject) > MAX_COMMAND_CHARS:
        return None
    directory = _directory_if_plain(description, cwd)
    if not directory or not is_bash:
        allow = ()
    if not (allow or deny):
        return None
    case = {"script": description.subject, "cwd": os.path.realpath(cwd), "directory": directory}
    case_text = json.dumps(case | {"allow": list(allow), "deny": list(deny)})
    # The child must find the same packages as the daemon, and needs nothing else.
    kept = {
        name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "HOME"))
    }
    launch = Launch(CHILD, kept, "/", f"rules-{secrets.token_hex(8)}")
    try:
        ended = short_run.run(launch, case_text.encode(), time_limit=TIME_LIMIT)
        if ended.status or ended.excess:
            raise ValueError(ended.excess or ended.stderr or f"exit status {ended.status}")
        answer = json.loads(ended.stdout)
    except (OSError, ValueError) as error:
        log.warning("a command could not be judged by the rules", error=str(error))
        return None
    return Ruling(*answer) if answer else None


def _directory_if_plain(description: Description, cwd: str) -> str:
    """Where the command starts. It is empty if the request is more than a command inside `cwd`."""
    directory = description.directory
    for risk in description.risks:
        if (note := _GEMINIS_NOTE.fullmatch(risk)) and not directory:
            directory = note[1]
        elif not risk.startswith(_COMMAND_REMARKS):
            return ""
    return "" if _is_in_doubt(description) else _real_path_inside(directory, cwd)


def judge_edit(description: Description, cwd: str, protected: Sequence[str]) -> Ruling | None:
    # With a digest, the daemon made the diff, from all the files that the request names.
    if _is_in_doubt(description) or not description.files_digest:
        return None
    paths = {path for pair in _DIFF_HEADER.findall(description.diff) for path in pair} - {NO_FILE}
    # A file of which nothing can be shown is named only in such a risk, and so remains a doubt.
    remarks = (
        *_EDIT_REMARKS,
        *(f"The exact change to {path} cannot be known, since " for path in paths),
        *(f"{path} leads through a link to " for path in paths),
    )
    is_plain = paths and all(risk.startswith(remarks) for risk in description.risks)
    if is_plain and all(_may_edit(path, cwd, (".git", *protected)) for path in paths):
        return Ruling(True, "allow_edits")
    return None


def _is_in_doubt(description: Description) -> bool:
    return description.is_cut or description.leaves_sandbox or description.takes_only_options


def _real_path_inside(path: str, cwd: str) -> str:
    """It is empty if the path leads out of `cwd`, or if an agent may read it otherwise than we do.

    Agents expand `~`, trim spaces and take `..` away before they follow links. A diff has a path
    in quotation marks if it cannot be printed.
    """
    is_odd = path.startswith(("~", '"', "@", "file:")) or path != path.strip()
    if is_odd or not path.isprintable() or ".." in path.split("/"):
        return ""
    real = os.path.realpath(os.path.join(cwd, path))
    return real if Path(real).is_relative_to(os.path.realpath(cwd)) else ""


def _may_edit(path: str, cwd: str, protected: Sequence[str]) -> bool:
    # To delete or move a link changes the folder that has it, wherever the link leads.
    real, folder = _real_path_inside(path, cwd), _real_path_inside(os.path.dirname(path), cwd)
    if not (real and folder):
        return False
    root = os.path.realpath(cwd)
    spellings = (
        os.path.relpath(os.path.join(cwd, path), cwd),
        os.path.relpath(os.path.join(folder, os.path.basename(path)), root),
        os.path.relpath(real, root),
    )
    for name in protected:
        if any(_folded(name) in _folded(spelling) for spelling in spellings):
            return False
        if _folded(real).startswith(_folded(os.path.realpath(os.path.join(root, name)))):
            return False  # The protected name is a link to it.
    try:
        status = os.stat(real)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    # A file's other names may be anywhere, such as in a package manager's cache.
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def _folded(path: str) -> str:
    """In this form only whole names match, and in either case, as some file systems have it."""
    return f"/{path.strip('/').casefold()}/"
