"""Finds the commands in a script, with tree-sitter's grammar of bash. Only the child imports this.

That grammar differs from bash. It drops `\\ `, joins some lines that bash keeps apart, and gives
the words after a redirection to the redirection. So `all_commands` takes only the structure from
the tree, and itself checks every byte of the words and of the gaps between them.
"""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from ...config.command_patterns import SHELLS, WRAPPERS, Word, script_of

MAX_NESTED_SHELLS = 5

_PARSER = Parser(Language(tree_sitter_bash.language()))
# These nodes hold statements, and may have these tokens among them.
_PUNCTUATION = {
    "program": (";", "comment"),
    "list": ("&&", "||"),
    "pipeline": ("|", "|&"),
    "subshell": ("(", ";", ")"),
    "command_substitution": ("$(", ";", ")"),
}
# tree-sitter takes these for programs in some places.
_KEYWORDS = (
    *("case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if"),
    *("in", "select", "then", "time", "until", "while"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_BETWEEN_WORDS = re.compile(rb"[ \t]+(\\\n[ \t]*)*")
_BETWEEN_STATEMENTS = re.compile(rb"([ \t\n]|[ \t]\\\n)*")
_HARMLESS_REDIRECTION = re.compile(rb"[12]?>&[12]|([12]?>>?|&>|<) */dev/null")
_SUBSTITUTED = "\0"  # This stands for a `$(…)` in a word. No script that is read has one.
_PIECE = re.compile(
    r"""(?P<plain>[\w@%+=:,./^~*?\[\]\0-]+)
    | \\(?P<escaped>[^\n\0])
    | '(?P<single>[^'\0]*)'
    | "(?P<double>(?:[^"\\$`] | \\[^\0] | \$(?=[" ]))*)"
    """,
    re.VERBOSE,
)
_EXPANDS = re.compile(r"[*?\[]|(^|[=:])~|^=")  # zsh expands `=name` to a program's path.


class Doubt(Exception):
    """The script may do something besides running commands that can be named."""


def all_commands(script: str, depth: int = 0) -> Iterator[list[Word]]:
    """Every command that the script can run, in order. It raises `Doubt` if it cannot tell."""
    source = script.encode()
    root = _PARSER.parse(source).root_node
    around = source[: root.start_byte] + source[root.end_byte :]
    if root.has_error or around.strip() or _CONTROL.search(script) or depth > MAX_NESTED_SHELLS:
        raise Doubt
    for command in _commands_in(root, source):
        is_exact = all(word.is_exact for word in command)
        if is_exact and (inner := script_of([word.text for word in command])):
            yield from all_commands(inner, depth + 1)
        else:
            yield command


def _commands_in(node: Node, source: bytes) -> Iterator[list[Word]]:
    if node.type in ("command", "redirected_statement"):
        if not all(_BETWEEN_WORDS.fullmatch(gap) for _, gap, _ in _gaps(node, source)):
            raise Doubt
        parts = [part for part in node.children if not _is_harmless_redirection(part, source)]
        if node.type == "command":
            yield from _simple_command(parts, source)
        elif len(parts) == 1:
            yield from _commands_in(parts[0], source)
        else:
            raise Doubt
        return
    if node.type not in _PUNCTUATION or source.startswith((b"((", b"$(("), node.start_byte):
        raise Doubt
    punctuation = _PUNCTUATION[node.type]
    for before, gap, after in _gaps(node, source):
        needs_new_line = before.type not in punctuation and after.type not in punctuation
        if not _BETWEEN_STATEMENTS.fullmatch(gap) or (after.type == "comment" and not gap):
            raise Doubt
        if needs_new_line and b"\n" not in gap.replace(b"\\\n", b""):
            raise Doubt
    for child in node.children:
        if child.type not in punctuation:
            yield from _commands_in(child, source)


def _gaps(node: Node, source: bytes) -> Iterator[tuple[Node, bytes, Node]]:
    for before, after in pairwise(node.children):
        yield before, source[before.end_byte : after.start_byte], after


def _is_harmless_redirection(node: Node, source: bytes) -> bool:
    found = _HARMLESS_REDIRECTION.fullmatch(source, node.start_byte, node.end_byte)
    return node.type == "file_redirect" and bool(found)


def _simple_command(parts: list[Node], source: bytes) -> Iterator[list[Word]]:
    words = []
    for part in parts:
        text, done = b"", part.start_byte
        for substitution in _substitutions(part):
            yield from _commands_in(substitution, source)
            text += source[done : substitution.start_byte] + _SUBSTITUTED.encode()
            done = substitution.end_byte
        words.append(_word((text + source[done : part.end_byte]).decode()))
    if not words or words[0].text in _KEYWORDS or "=" in words[0].text:
        raise Doubt
    yield words


def _substitutions(node: Node) -> Iterator[Node]:
    if node.type == "command_substitution":
        yield node
    else:
        for child in node.children:
            yield from _substitutions(child)


def _word(written: str) -> Word:
    text, is_exact, position = "", _SUBSTITUTED not in written, 0
    while position < len(written):
        if not (piece := _PIECE.match(written, position)):
            raise Doubt
        value, position = piece[piece.lastgroup or 0], piece.end()
        if piece.lastgroup == "double":
            value = re.sub(r'\\(?:\n|([$`"\\]))', r"\1", value)
        elif piece.lastgroup == "plain" and _EXPANDS.search(value):
            is_exact = False
        text += value
    return Word(text, is_exact)


def apparent_commands(script: str, depth: int = 0) -> Iterator[list[str]]:
    """The commands that can be made out in any script, also behind wrappers such as `sudo`."""
    source = script.encode()
    pending = [_PARSER.parse(source).root_node]
    while pending:
        pending += (node := pending.pop()).children
        if node.type != "command":
            continue
        parts = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
        inputs = []
        for redirection in _redirections(node):
            parts += redirection.children_by_field_name("destination")[1:]
            if redirection.type == "herestring_redirect":
                inputs.append(_unquoted(redirection.children[-1], source))
            bodies = (part for part in redirection.children if part.type == "heredoc_body")
            inputs += [source[body.start_byte : body.end_byte].decode() for body in bodies]
        words = [_unquoted(part, source) for part in parts if part]
        is_wrapper = words and posixpath.basename(words[0]) in WRAPPERS
        for start in range(len(words)) if is_wrapper else range(len(words[:1])):
            yield words[start:]
            if depth < MAX_NESTED_SHELLS:
                for inner in _scripts_run_by(words[start:], inputs):
                    yield from apparent_commands(inner, depth + 1)


def _redirections(command: Node) -> Iterator[Node]:
    """The grammar hangs those of a list's or a pipe's last command on the whole of it."""
    node = command
    yield from node.children_by_field_name("redirect")
    while node.parent and node.parent.end_byte == command.end_byte:
        node = node.parent
    if node.parent and node.parent.type == "redirected_statement":
        yield from node.parent.children[1:]


def _unquoted(node: Node, source: bytes) -> str:
    written = source[node.start_byte : node.end_byte].decode()
    with contextlib.suppress(Doubt):
        return _word(written).text
    with contextlib.suppress(ValueError):
        return " ".join(shlex.split(re.sub(r"""\$(?=['"])""", "", written)))
    return written


def _scripts_run_by(words: list[str], inputs: list[str]) -> list[str]:
    program, arguments = posixpath.basename(words[0]), words[1:]
    if program == "eval":
        return [" ".join(arguments)]
    if program in (*SHELLS, "su", "ksh", "fish"):
        flags = (n for n, word in enumerate(arguments) if re.fullmatch(r"-[a-z]*c[a-z]*", word))
        return inputs if (flag := next(flags, None)) is None else arguments[flag + 1 :]
    return [word for word in arguments if " " in word] if program in ("env", "watch") else []
