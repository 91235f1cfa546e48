"""Reads the examples out of a page of the manual.

A fence's language says what it holds:

    console   Commands after `$ `, each followed by all that it prints. A line `…` stands for any
              lines. A command must succeed, unless the next one is `echo $?`.
    sh        Commands that must succeed. What they print is not shown, and not checked.
    toml      Text that the reader adds to the config.

A comment on the line before a fence, which a reader does not see, changes how it is used:

    <!-- not run: REASON -->   It is only checked against the real options or config keys.
    <!-- on: HOST -->          It is for that machine, and not for the reader's laptop.
    <!-- meanwhile -->         It is typed in a second terminal, halfway through the answer to
                               the command before it.
    <!-- after: COMMAND -->    The reader gets here only once this command succeeds.
    <!-- notice -->            This text must arrive on the phone.
"""

import re
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).parents[2]
GUIDES = [PROJECT / "README.md", *sorted((PROJECT / "docs/guides").glob("*.md"))]
MARKS = {"not run", "on", "meanwhile", "after", "notice"}
FENCE = re.compile(r"^((?:<!-- .* -->\n)*)```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
COMMAND = r"(?:.*\\\n)*.+"

# Only the first guide shows this, since the reader of the others has a daemon already.
DAEMON_STARTED = re.compile(r"^(started the daemon;|agents get this shell).*\n", re.MULTILINE)

# What differs from one run to the next. The first pattern that fits counts.
UNSTABLE = {
    "TIME": r"(\w{3} )?\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?( CES?T)?",
    "DAY": r"\w{3} \d\d \w{3} \d\d:\d\d CES?T",
    "CODE": r"(?<=code=)[\w-]+",
    "LOAD": r"\d+% CPU and [\d.]+ MiB",
    "ID": r"\b[0-9a-f]{7,40}\b",
    "AGE": r"just now|\b\d+[smh] ago",
    "SECONDS": r"\b\d+(\.\d+)? ?s\b",
    "PORT": r"(?<=127\.0\.0\.1:)\d+",
    "PID": r"(pid|process) \d+",
    "USAGE": r"\d+ tokens, \$[\d.]+",
    "VERSION": r"\b\d+\.\d+\.\d+\b(?!\.)",
}


@dataclass
class Command:
    text: str
    output: str | None


@dataclass
class Block:
    language: str
    text: str
    marks: dict[str, str]

    @property
    def commands(self):
        if self.language == "sh":
            return [Command(text, None) for text in re.findall(COMMAND, self.text)]
        if self.language == "console":
            assert self.text.startswith("$ "), self.text
            found = re.findall(rf"^\$ ({COMMAND})\n((?:(?!\$ ).*\n)*)", self.text, re.MULTILINE)
            return [Command(*pair) for pair in found]
        return []


def blocks(markdown):
    found = []
    for comments, language, text in FENCE.findall(markdown):
        marks = dict(re.findall(r"<!-- ([a-z ]+)(?:: (.*))? -->", comments))
        assert len(marks) == comments.count("\n") and marks.keys() <= MARKS, comments
        found.append(Block(language, text, marks))
    return found


def stable_lines(text):
    text = re.sub(r" · \d+ s$", "", text, flags=re.MULTILINE)  # A quick turn's notice has none.
    for name, pattern in UNSTABLE.items():
        text = re.sub(pattern, f"<{name}>", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def matches(shown, printed):
    if not DAEMON_STARTED.search(shown):
        printed = DAEMON_STARTED.sub("", printed)
    lines = (
        r"(?:.*\n)*" if line == "…" else re.escape(f"{line}\n") for line in stable_lines(shown)
    )
    return bool(re.fullmatch("".join(lines), "".join(f"{x}\n" for x in stable_lines(printed))))
