"""Changes as a person reads them. Nothing in a file or its name can act on the terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator

from ...client.transport import Json
from ...wording.text import exact, exact_line
from .terminal import has_colour

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
COLOURS = {"+": GREEN, "-": RED, "@": CYAN, "\\": DIM}
LETTERS = {"added": "A", "deleted": "D", "modified": "M", "renamed": "R", "type_changed": "T"}


def patch_lines(lines: Iterable[str]) -> Iterator[str]:
    """The lines have no endings. A binary file's data is left out."""
    paint, part = _painter(), "header"
    for line in lines:
        if line.startswith("diff --git "):
            part = "header"
        elif part == "header" and line.startswith("@@"):
            part = "text"
        elif part == "header" and line == "GIT binary patch":
            part = "binary"
            yield paint("(a binary file)", DIM)
        if part != "binary":
            yield paint(exact(line), BOLD if part == "header" else COLOURS.get(line[:1], ""))


def file_lines(files: list[Json]) -> Iterator[str]:
    paint = _painter()
    for file in files:
        if file["is_cut"]:
            size = "binary" if file["is_binary"] else " ".join(_counts(file))
            yield paint(f"(cut: {name_of(file)}, {size})", YELLOW)
        else:
            yield from patch_lines(file["patch"].split("\n")[:-1])


def stat_lines(changes: Json) -> Iterator[str]:
    paint, files = _painter(), changes["files"]
    counts = [*map(_counts, files)]
    left, right = (max(3, *map(len, column)) for column in zip(*counts, strict=True))
    for file, (added, removed) in zip(files, counts, strict=True):
        size = f"{paint(added.rjust(left), GREEN)} {paint(removed.rjust(right), RED)}"
        if file["is_binary"]:
            size = "binary".rjust(left + 1 + right)
        modes = file["old_mode"], file["new_mode"]
        mode = f" (mode {' → '.join(modes)})" if all(modes) and modes[0] != modes[1] else ""
        yield f"{LETTERS[file['status']]}  {size}  {name_of(file)}{mode}"
    yield paint(totals_text(changes["totals"]), BOLD)


def totals_text(totals: Json) -> str:
    from longwatch.store.worktrees.snapshots import Changes

    return str(Changes(totals["files"], totals["added"], totals["removed"]))


def name_of(file: Json) -> str:
    return " → ".join(exact_line(name) for name in (file["old_path"], file["path"]) if name)


def _counts(file: Json) -> tuple[str, str]:
    return f"+{file['added']:,}", f"\N{MINUS SIGN}{file['removed']:,}"


def _painter() -> Callable[[str, str], str]:
    """It asks about the terminal once, and not for each line."""
    is_coloured = has_colour(sys.stdout)
    return lambda text, code: f"\x1b[{code}m{text}\x1b[0m" if is_coloured and code else text
