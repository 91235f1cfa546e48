"""The names that a release's user docs show. Only those are promised to its users."""

import re
import subprocess

from tests.releases.installation import PROJECT

FOR_CONTRIBUTORS = ("architecture.md", "edge-cases.md", "proof.md")
OF_EVENTS = ("http-api.md", "api-fields.md", "storage.md")
CODE = re.compile(r"^ *```.*?^ *```|^ {4}[^\n]*|`[^`]+`", re.MULTILINE | re.DOTALL)
# A word that is followed by a bracket counts with it too, as in `Client(`.
WORD = re.compile(r"(?=(?<![\w-])(--?\w[\w-]*|\w[\w-]*\(?))|(?=\b(\w+))")


def words(text):
    """Those that are set as code."""
    found = {
        word for code in CODE.findall(text) for pair in WORD.findall(code) for word in pair if word
    }
    return found | {word.removesuffix("(") for word in found}


def read(commit):
    """For each part of the surface, the words of the pages that describe it."""

    def git(*arguments):
        return subprocess.check_output(["git", "-C", PROJECT, *arguments], text=True)

    names = git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split()
    names = [name for name in names if name.endswith(".md") and not name.endswith(FOR_CONTRIBUTORS)]
    pages = {name: git("show", f"{commit}:{name}") for name in names}
    programs = re.findall(r"```python.*?```", "".join(pages.values()), re.DOTALL)
    example = git("show", f"{commit}:config.example.toml")
    everywhere = set().union(*map(words, pages.values()))
    parts = {
        "python": words("\n".join([pages["docs/python-api.md"], *programs])),
        "commands": everywhere,
        "config": everywhere | set(re.findall(r"\w+", example)),
        "routes": everywhere,
        "events": words("\n".join(pages[name] for name in pages if name.endswith(OF_EVENTS))),
        "metrics": {f"longwatch_{word}" for word in words(pages["docs/operations.md"])},
    }
    return {part: sorted(found) for part, found in parts.items()}


def shows(words):
    """Returns the test of whether these words show the last name of a path in a surface."""
    words = set(words)

    def is_shown(path):
        *parents, name = path
        if name == "(arguments)" and parents[-1][0].isupper():
            return f"{parents[-1]}(" in words  # A class that is only returned may change these.
        if member := re.fullmatch(r"\((?:includes|is a) (\w+)\)", name):
            return member[1] in words or member[1].endswith("Exception")
        if route := re.fullmatch(r"[A-Z]+ (?:/v1)?(/.*)", name):
            return set(re.findall(r"[\w-]+", route[1])) <= words
        if re.fullmatch(r"\(.*\)|__\w+__|\d{3}|default|request|NAME|\w+/.*|longwatch\.\w+", name):
            return True  # This is a fact about its parent, or a place for other names.
        return name.lstrip("?=") in words

    return is_shown
