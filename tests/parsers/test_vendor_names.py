"""Only parsers/ may know a CLI's tool names, input fields, flags and variables."""

import contextlib
import re

import pytest

from longwatch.parsers import PARSERS, NotSupportedError, Options
from longwatch.parsers.codex.tools import TOOL_INPUTS
from longwatch.supervisor.cli import main
from tests.support.places import PROJECT

# The first reads another program's format. The second is itself an agent, which imitates a CLI.
EXEMPT = ("store/wick/", "supervisor/processes/demo_agent.py")
INPUT_FIELDS = ("file_path", "old_string", "new_string", "replace_all", "move_path")


def vendor_pattern():
    words, fragments = {*INPUT_FIELDS, *TOOL_INPUTS}, set()
    for parser in PARSERS.values():
        own = parser.variables
        words |= {*parser.tool_kinds, *parser.environment, *own.private}
        fragments |= {*own.prefixes, *(name.partition("*")[0] for name in own.settings)}
        flags = set()
        for option in ("resume", "permission_mode", "system_prompt", "uploads"):
            with contextlib.suppress(NotSupportedError):
                flags |= {w.partition("=")[0] for w in parser(Options(**{option: "x"})).arguments()}
        words |= {flag for flag in flags if "-" in flag.lstrip("-")}  # Short ones are everyone's.
    words -= {flag for option in main.commands["set"].params for flag in option.opts}  # Also ours.
    # "Read" and "Edit" are also English, so they count only as a whole string or a key.
    english = "|".join(word for word in words if word.istitle())
    others = "|".join(re.escape(word) for word in words if not word.istitle())
    return re.compile(
        rf"""["'`]({english})["'`]|\b({english}):|(?<!\w)({others})\b|\b({"|".join(fragments)})"""
    )


def test_no_other_folder_names_them():
    pattern = vendor_pattern()
    files = [
        path
        for folder in ("store", "supervisor", "systemd")
        for path in (PROJECT / folder).rglob("*.*")
        if path.suffix in (".py", ".js", ".html", ".css", ".service")
        and not str(path.relative_to(PROJECT)).startswith(EXEMPT)
    ]
    found = [(path.name, m[0]) for path in files for m in pattern.finditer(path.read_text())]
    assert len(files) > 100 and found == []


@pytest.mark.parametrize(
    "line",
    [
        'name == "Bash"',
        "{ fileChange: 1 }",
        "input.file_path",
        'environ["CODEX_HOME"]',
        "ANTHROPIC_API_KEY",
        '"--append-system-prompt"',
    ],
)
def test_a_leak_is_noticed(line):
    assert vendor_pattern().search(line)
