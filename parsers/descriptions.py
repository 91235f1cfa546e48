"""What a tool call does, in the same words for every CLI, and the means to say it."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from . import wire
from .file_changes import FileChange
from .wire import Json, as_text, as_texts

Kind = Literal["run", "edit", "read", "search", "plan", "question", "other"]
FileEdit = tuple[FileChange, ...]  # This is all that one request does to files.

NO_FILE = "/dev/null"  # A diff has this in place of the path of a new or a deleted file.
OUTSIDE_SANDBOX = "It runs outside the sandbox."
MAY_REPLACE = "It replaces the file, if there is one."
MAX_RISKS = 20
MAX_COMPARED_LINES = 2000  # More changed lines than this are shown as one block.
CONTEXT_LINES = 3
MAX_NOTE_CHARS = 4096  # This bounds a label, a directory and each risk.

# Tools of all kinds, those of MCP servers too, tend to use these names for their input.
_SUBJECT_FIELDS = ("command", "file_path", "path", "pattern", "query", "url", "description", "tool")
_UNSEARCHED_FIELDS = ("content", "old_string", "new_string", "cwd")


class Description(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that a screen needs to draw a tool call or an approval, whichever CLI made it."""

    kind: Kind
    label: str = ""  # A name for the tool, where its own name is not meant for people.
    subject: str = ""  # The command, the paths, the pattern or the first question.
    directory: str = ""  # Where it acts. It is empty unless the CLI says so.
    diff: str = ""  # A unified diff.
    # The CLI gave only the old and the new passage, so the diff's lines count from their start.
    is_excerpt: bool = False
    risks: tuple[str, ...] = ()  # Each is a sentence.
    is_cut: bool = False  # Something was too long, so only the event's own fields tell it all.
    # The rest are only for requests.
    leaves_sandbox: bool = False  # If it is allowed, the agent's sandbox may not hold it.
    takes_only_options: bool = False  # Its questions take no answer in other words.
    files_digest: str = ""  # This stands for the files from which the daemon made the diff.

    def within(self, limit: int) -> Self:
        """This, with a subject and a diff of at most `limit` characters each.

        A diff that is too long is left out, because a part of one would pass for the whole.
        """
        # Every risk must be said, so those past the limit share the last place.
        risks, rest = self.risks[: MAX_RISKS - 1], self.risks[MAX_RISKS - 1 :]
        risks += (" ".join(rest),) if rest else ()
        bounded = replace(
            self,
            label=self.label[:MAX_NOTE_CHARS],
            subject=self.subject[:limit],
            directory=self.directory[:MAX_NOTE_CHARS],
            diff=self.diff if len(self.diff) <= limit else "",
            risks=tuple(risk[:MAX_NOTE_CHARS] for risk in risks),
        )
        is_whole = bounded == replace(self, risks=risks)
        return bounded if is_whole else replace(bounded, is_cut=True)


class ComparedWithoutDescription:
    """Leaves the field `description` out of a struct's `==` and hash.

    A description restates its event. So an event that a program makes without one is still equal
    to the one that a parser or the store gives.
    """

    __slots__ = ()
    __struct_fields__: tuple[str, ...]

    def _compared(self) -> tuple[object, ...]:
        return tuple(getattr(self, n) for n in self.__struct_fields__ if n != "description")

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._compared() == other._compared()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._compared())


def guess(fields: Json) -> Description:
    """Describes a tool that no parser knows, by the names of its input's fields."""
    subject = next((fields[name] for name in _SUBJECT_FIELDS if fields.get(name)), "")
    return Description(
        kind="run" if as_text(fields.get("command")) else "other",
        subject=subject if isinstance(subject, str) else wire.to_json(subject),
    )


def searchable_fields(fields: Json) -> list[str]:
    """The texts of an input, less the contents of a file."""
    return as_texts([fields[name] for name in fields if name not in _UNSEARCHED_FIELDS])


def diff_header(old_path: str, new_path: str) -> str:
    return f"--- {_quoted(old_path)}\n+++ {_quoted(new_path)}\n"


def diff_hunk(old: str, new: str) -> str:
    """One hunk that turns `old` into `new`. The lines that both begin or end with are context.

    It looks for no shared lines in between, since that can take quadratic time.
    """
    before, after = _whole_lines(old), _whole_lines(new)
    if not before and not after:
        return ""
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    marked = (
        (" ", before[:head]),
        ("-", before[head : len(before) - tail]),
        ("+", after[head : len(after) - tail]),
        (" ", before[len(before) - tail :]),
    )
    ranges = [f"{min(1, len(lines))},{len(lines)}" for lines in (before, after)]
    body = "".join(mark + mark.join(lines) for mark, lines in marked if lines)
    return f"@@ -{ranges[0]} +{ranges[1]} @@\n{body}"


def excerpt_hunk(old: str, new: str) -> str:
    """A passage may end in the middle of a line, which says nothing of the file's end."""
    return diff_hunk(*(text and text.removesuffix("\n") + "\n" for text in (old, new)))


def unified_diff(old_path: str, new_path: str, old: str, new: str) -> str:
    """The diff of two whole files, with a few lines of context and their true line numbers."""
    return diff_header(old_path, new_path) + hunks_between(old, new)


def hunks_between(old: str, new: str) -> str:
    before, after = _whole_lines(old), _whole_lines(new)
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    head, tail = (max(0, shared - CONTEXT_LINES) for shared in (head, tail))
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    groups: Iterable[Sequence[tuple[str, int, int, int, int]]]
    if max(len(before), len(after)) > MAX_COMPARED_LINES:
        groups = [[("replace", 0, len(before), 0, len(after))]]
    else:
        groups = difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT_LINES)
    lines = []
    for group in groups:
        (_, old_first, _, new_first, _), (_, _, old_last, _, new_last) = group[0], group[-1]
        old_range = _range(head + old_first, old_last - old_first)
        new_range = _range(head + new_first, new_last - new_first)
        lines.append(f"@@ -{old_range} +{new_range} @@\n")
        for change, old_start, old_end, new_start, new_end in group:
            lines += [f"{' ' if change == 'equal' else '-'}{x}" for x in before[old_start:old_end]]
            lines += [f"+{x}" for x in after[new_start:new_end] if change != "equal"]
    return "".join(lines)


def _range(lines_before: int, length: int) -> str:
    return f"{lines_before + min(1, length)},{length}"


def _whole_lines(text: str) -> list[str]:
    *finished, rest = text.split("\n")
    lines = [f"{line}\n" for line in finished]
    return [*lines, f"{rest}\n\\ No newline at end of file\n"] if rest else lines


def _shared(ours: list[str], theirs: list[str]) -> int:
    pairs = enumerate(zip(ours, theirs, strict=False))
    differing = (index for index, (one, other) in pairs if one != other)
    return next(differing, min(len(ours), len(theirs)))


def _quoted(path: str) -> str:
    """A newline in a path must not start a line of the diff."""
    return path if path.isprintable() else wire.to_json(path)
