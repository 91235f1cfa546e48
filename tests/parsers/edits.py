"""Files drawn at random, and each real CLI's ways to change them."""

import json
from typing import NamedTuple

# Each turns the lines of a file, which all end in a line feed, into its text.
SHAPES = {
    "plain": "".join,
    "crlf": lambda lines: "".join(lines).replace("\n", "\r\n"),
    "unended": lambda lines: "".join(lines)[:-1],
    "indented": lambda lines: "".join(f"    {line}" if line.strip() else line for line in lines),
    "bom": lambda lines: "\ufeff" + "".join(lines),
    "mixed": lambda lines: "".join(x.replace("\n", "\r\n") if x < "m" else x for x in lines),
}
FILLERS = (
    "",
    "",
    "-- a comment",
    "++ more",
    "naïve “text” 字",
    "\ttabbed",
    "trailing  ",
    "a $& b",
    "\f",
)
WORDS = ("alpha", "beta", "kilo", "lima", "omega", "sigma", "tango", "zulu")
NEW_TEXTS = ("new", "one\ntwo", "cost $1 $&", "-- x\n\n++ y", "é 字", "a\n  \nb", "end\n")


class Edit(NamedTuple):
    prompt: str
    reads: str = ""  # claude changes only a file that it has read.


def tool(name, **fields):
    return f"tool {name} {json.dumps(fields)}"


class Case:
    """A folder with the files `one` and `two`. Each has a line with `unique`, and `twice` twice."""

    def __init__(self, random, folder, shape):
        self.random, self.shape = random, shape
        self.one, self.two, self.absent = (folder / name for name in ("one", "two", "sub/new file"))
        folder.mkdir()
        for path in (self.two, self.one):
            lines = [f"{random.choice(WORDS)} {n}" for n in range(random.randint(2, 14))]
            lines += [*random.sample(FILLERS, 3), "a unique", "twice a", "z twice"]
            random.shuffle(lines)
            lines.append("zero" if random.random() < 0.7 else lines.pop(lines.index("a unique")))
            path.write_bytes(SHAPES[shape]([f"{line}\n" for line in lines]).encode())
        self.new = random.choice(NEW_TEXTS)
        self.margin = "    " if shape == "indented" else ""
        self.whole = "".join(f"{self.margin}{line}\n" for line in self.new.split("\n"))
        self.whole = random.choice([self.whole, self.whole[:-1]])

    def hunk(self):
        added = "".join(f"+{self.margin}{line}\n" for line in self.new.split("\n"))
        return f"@@\n-{self.margin}a unique\n{added}"


def passage_kinds(write, replace):
    """For a CLI that has one tool to write a file, and one to replace a passage."""
    return {
        "create": lambda c: Edit(write(c.absent, c.whole)),
        "overwrite": lambda c: Edit(write(c.one, c.whole), c.one),
        "empty": lambda c: Edit(write(c.one, ""), c.one),
        "replace": lambda c: Edit(replace(c.one, "unique", c.new, False), c.one),
        "remove": lambda c: Edit(replace(c.one, "unique", "", False), c.one),
        "replace all": lambda c: Edit(replace(c.one, "twice", c.new, True), c.one),
        "remove all": lambda c: Edit(replace(c.one, "twice", "", True), c.one),
        "loose match": lambda c: Edit(replace(c.one, "  a unique \n", "found\n", False), c.one),
        "create by edit": lambda c: Edit(replace(c.absent, "", c.whole, False)),
        "through a link": lambda c: Edit(write(link := linked(c), c.whole), link),
    }


def linked(case):
    (link := case.one.with_name("link")).symlink_to(case.one)
    return link


def patch_kinds(send):
    def kind(body):
        return lambda c: Edit(send(f"*** Begin Patch\n{body(c)}*** End Patch"))

    def add(path, case):
        return f"*** Add File: {path}\n" + "".join(f"+{x}\n" for x in case.whole.split("\n"))

    def move(case, target):
        return f"*** Update File: {case.one}\n*** Move to: {target}\n{case.hunk()}"

    return {
        "create": kind(lambda c: add(c.absent, c)),
        "overwrite": kind(lambda c: add(c.one, c)),
        "update": kind(lambda c: f"*** Update File: {c.one}\n{c.hunk()}"),
        "append": kind(lambda c: f"*** Update File: {c.one}\n@@\n+{c.margin}last\n"),
        "delete": kind(lambda c: f"*** Delete File: {c.one}\n"),
        "move": kind(lambda c: move(c, c.absent)),
        "move onto a file": kind(lambda c: move(c, c.two)),
        "several files": kind(
            lambda c: f"{add(c.absent, c)}{add(c.two, c)}*** Update File: {c.one}\n{c.hunk()}"
        ),
        "through a link": kind(lambda c: add(linked(c), c)),
    }


KINDS = {
    "claude": passage_kinds(
        lambda path, text: tool("Write", file_path=str(path), content=text),
        lambda path, old, new, every: tool(
            "Edit", file_path=str(path), old_string=old, new_string=new, replace_all=every
        ),
    ),
    "codex": patch_kinds(
        lambda text: tool("exec_command", cmd=f"apply_patch <<'END'\n{text}\nEND")
    ),
    "gemini": passage_kinds(
        lambda path, text: tool("write_file", file_path=str(path), content=text),
        lambda path, old, new, every: tool(
            "replace",
            file_path=str(path),
            old_string=old,
            new_string=new,
            allow_multiple=every,
            instruction="Change it.",
        ),
    ),
    "opencode": passage_kinds(
        lambda path, text: tool("write", filePath=str(path), content=text),
        lambda path, old, new, every: tool(
            "edit", filePath=str(path), oldString=old, newString=new, replaceAll=every
        ),
    ),
    # opencode gives one family of models this tool in place of the others.
    "opencode-gpt": patch_kinds(lambda text: tool("apply_patch", patchText=text)),
}
del KINDS["claude"]["loose match"]  # It refuses that before it asks.
