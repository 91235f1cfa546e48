"""Patterns such as `pytest *`, and which commands they match.

A pattern is split into words as a shell would. A last word `*` matches any further words, or
none. Any other `*` matches within one word. No other character is special.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

MAX_PATTERN_CHARS = 500
SHELLS = ("bash", "sh", "zsh", "dash")
# These run the command that their arguments name.
WRAPPERS = (
    *("builtin", "command", "coproc", "doas", "env", "exec", "find", "flock", "ionice", "nice"),
    *("nohup", "setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs"),
)
# These can run their arguments as code, even `test -v 'a[$(b)]'`, or change what later commands
# mean. So a pattern with a `*` never allows one.
SHELL_BUILTINS = (
    *(".", "alias", "bind", "builtin", "command", "compgen", "declare", "enable", "eval", "exec"),
    *("export", "fc", "getopts", "hash", "jobs", "let", "local", "mapfile", "popd", "pushd"),
    *("read", "readarray", "readonly", "set", "shopt", "source", "trap", "typeset", "unset"),
    "wait",
)
_TAKE_A_VARIABLE = ("printf", "test")  # With `-v`, these are like the builtins above.
_SHELL_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""")
_SHELL_SYNTAX = re.compile(r"[;&|<>()`$]")

_HAVE_SUBCOMMANDS = (
    *("bun", "bundle", "cargo", "docker", "dotnet", "gh", "git", "go", "just", "kubectl", "make"),
    *("npm", "npx", "pip", "pnpm", "poetry", "python", "python3", "uv", "uvx", "yarn"),
)
_NEVER_SUGGESTED = (
    *(*SHELLS, *WRAPPERS, *SHELL_BUILTINS),
    *("awk", "cd", "curl", "dd", "node", "perl", "rm", "ruby", "sed", "ssh", "wget"),
    # With other arguments, these subcommands publish, fetch and run code, or destroy work.
    *("api", "apply", "branch", "checkout", "clean", "config", "delete", "deploy", "i", "install"),
    *("publish", "push", "rebase", "reset", "restore", "stash"),
)


class Ruling(NamedTuple):
    allows: bool
    rule: str  # It names the rule as the config does, such as `allow_commands "pytest *"`.


class Word(NamedTuple):
    text: str
    is_exact: bool = True  # Otherwise the shell expands it, and it may become any words.


def check_pattern(pattern: str) -> None:
    """Raises ValueError if the pattern cannot mean what it seems to."""
    if len(pattern) > MAX_PATTERN_CHARS or not pattern.isprintable():
        raise ValueError(f"a pattern is one line of at most {MAX_PATTERN_CHARS} characters")
    try:
        words = shlex.split(pattern)
    except ValueError:
        raise ValueError(f"{pattern!r} has an open quotation mark, or ends in \\") from None
    if found := _SHELL_SYNTAX.search(_QUOTED.sub("", pattern)):
        raise ValueError(
            f"{pattern!r} has {found[0]!r}, but a pattern is the words of one command; "
            "give each command of a list or a pipe a pattern of its own"
        )
    if not words or not words[0] or "=" in words[0] or "*" in words[0]:
        raise ValueError(f"{pattern!r} must begin with a program's whole name, as 'pytest *' does")


def suggest(command: str) -> str:
    """A pattern for more commands like this one. It is empty if there is no modest one."""
    try:
        words = shlex.split(command)
        if script := script_of(words):
            return suggest(script)
    except ValueError:
        return ""
    if not words or "\n" in command or _SHELL_SYNTAX.search(command.removesuffix(" 2>&1")):
        return ""
    length = 1
    if posixpath.basename(words[0]) in _HAVE_SUBCOMMANDS:
        length = 3 if words[1:2] in (["run"], ["exec"], ["-m"]) else 2
    kept = words[:length]
    is_modest = len(kept) == length and re.fullmatch(r"[\w./][\w./:-]*", kept[-1])
    if not is_modest or any(posixpath.basename(word) in _NEVER_SUGGESTED for word in kept):
        return ""
    return f"{shlex.join(kept)} *"


def script_of(words: Sequence[str]) -> str:
    """The script, if these words only have a system's shell run one, as codex's commands do."""
    if len(words) != 3 or words[1] not in ("-c", "-lc") or words[2].startswith(("-", "+")):
        return ""
    folder, name = posixpath.split(words[0])
    return words[2] if name in SHELLS and folder in _SHELL_FOLDERS else ""


def allows(pattern: str, command: Sequence[Word]) -> bool:
    """Whether the command matches for certain, whatever the shell makes of its words."""
    wanted, is_open = _split(pattern)
    if len(command) < len(wanted) or (len(command) > len(wanted) and not is_open):
        return False
    if "*" in pattern and _may_run_its_arguments(command):
        return False
    return all(
        # A `..` would let `cat docs/*` out of its folder.
        word.is_exact and (word.text == own or (_fits(own, word.text) and ".." not in word.text))
        for own, word in zip(wanted, command, strict=False)
    )


def denies(pattern: str, words: Sequence[str]) -> bool:
    """Whether the command is the pattern's, with any path and with its options in any place."""
    (program, *wanted), is_open = _split(pattern)
    if posixpath.basename(program) != posixpath.basename(words[0]):
        return False
    if not all(_has_option(own, words[1:]) for own in wanted if own.startswith("-")):
        return False
    operands = [own for own in wanted if not own.startswith("-")]
    # The word after an option may be its value, so both readings are followed. Each is a count
    # of the operands that it has matched.
    counts, follows_option = {0}, False
    for word in words[1:]:
        if not word.startswith("-"):
            matched = {n + 1 for n in counts if n < len(operands) and _fits(operands[n], word)}
            counts = matched | {
                n for n in counts if follows_option or (is_open and n == len(operands))
            }
        follows_option = word.startswith("-")
    return len(operands) in counts


def may_deny(pattern: str, command: Sequence[Word]) -> bool:
    """Whether the pattern's command could hide in this one, as in `uv run git push`."""
    (program, *wanted), _ = _split(pattern)
    pieces = [piece for word in command for piece in re.split(r"""[\s=!;&|()'"]+""", word.text)]
    if posixpath.basename(program) not in map(posixpath.basename, pieces):
        return False
    return not all(word.is_exact for word in command) or all(
        _has_option(own, pieces) or any(_fits(own, piece) for piece in pieces) for own in wanted
    )


def _split(pattern: str) -> tuple[list[str], bool]:
    """Its words but a last `*`, and whether it has that."""
    words = shlex.split(pattern)
    return (words[:-1], True) if words[1:] and words[-1] == "*" else (words, False)


def _fits(own: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", own))


def _has_option(option: str, words: Sequence[str]) -> bool:
    """`-rf` is also in `-fr` and in `-r -f`, and `--force` in `--force=yes`."""
    letters = "".join(word[1:] for word in words if re.fullmatch(r"-[A-Za-z]+", word))
    if re.fullmatch(r"-[A-Za-z]+", option):
        return set(option[1:]) <= set(letters)
    return any(_fits(option, word) or _fits(option, word.partition("=")[0]) for word in words)


def _may_run_its_arguments(command: Sequence[Word]) -> bool:
    if command[0].text in _TAKE_A_VARIABLE:
        return any(word.text.startswith("-v") or not word.is_exact for word in command)
    return command[0].text in SHELL_BUILTINS
