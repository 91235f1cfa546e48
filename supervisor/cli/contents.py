"""Every command, with its heading in `--help`, its module and its example.

A module is imported only when one of its commands is wanted, since a short command's time is
nearly all imports.
"""

import importlib
from collections import UserDict
from typing import NamedTuple

import click


class Entry(NamedTuple):
    module: str
    example: str  # This follows "longwatch NAME". A group's is that of its first subcommand.


# They are in the order in which a newcomer needs them.
SECTIONS = {
    "Ask an agent": {
        "ask": Entry("ask", '-s build "Why does the build fail?"'),
        "chat": Entry("turns", "build"),
        "tail": Entry("turns", "build"),
        "stop": Entry("turns", "build"),
        "resume": Entry("turns", "build"),
        "approvals": Entry("approvals", ""),
        "approve": Entry("turns", "build"),
        "deny": Entry("turns", 'build --reason "Use the staging database"'),
        "wait": Entry("wait", "login search --timeout 30m"),
        "retry": Entry("retry", "build"),
    },
    "Look at sessions": {
        "ls": Entry("sessions", "--state waiting"),
        "show": Entry("show", "build --last 2"),
        "web": Entry("web", ""),
        "search": Entry("history", "flaky test --since 7d"),
        "usage": Entry("history", "--by project --since 30d"),
        "export": Entry("history", "build --format html --output build.html"),
    },
    "Review and land work": {
        "report": Entry("report", "--since 12h"),
        "diff": Entry("diff", "login --stat"),
        "review": Entry("review", "login --provider codex"),
        "compare": Entry("review", "login-claude login-codex --diff"),
        "undo": Entry("undo", "login --to 2"),
        "fork": Entry("fork", "login login-codex --provider codex"),
        "land": Entry("land", 'login -m "Fix the login"'),
        "queue": Entry("land", "--cancel login"),
        "path": Entry("diff", "login"),
        "exec": Entry("walls", "login -- pytest"),
        "port": Entry("walls", "login 3000"),
        "init": Entry("init", '--check "make test"'),
    },
    "Change a session": {
        "set": Entry("settings", "build --permission-mode plan"),
        "agent": Entry("sessions", "build codex"),
        "providers": Entry("settings", "claude"),
        "trust": Entry("trust", "~/code/app"),
        "title": Entry("sessions", "build The broken build"),
        "reset": Entry("sessions", "build"),
        "handoff": Entry("sessions", "build"),
    },
    "Bring in and tidy up": {
        "adopt": Entry("sessions", "73ff60d7-3ccf-4be6-9d28-ee42417bf1c6 -s build"),
        "import-wick": Entry("history", "~/old-sessions --dry-run"),
        "archive": Entry("tidy", "login search"),
        "unarchive": Entry("tidy", "login"),
        "rm": Entry("tidy", "--older-than 30d --dry-run"),
        "trash": Entry("tidy", "login --empty"),
    },
    "Walk away": {
        "schedule": Entry("schedule", 'add deps --cron "0 2 * * *" "Update them"'),
        "notify": Entry("notify", "test phone"),
        "slack": Entry("service", "manifest --name longwatch"),
        "mcp": Entry("mcp", "--project app --approvals allow"),
    },
    "Use several machines": {
        "hosts": Entry("hosts", ""),
        "outbox": Entry("hosts", "--all"),
        "fleet": Entry("fleet", "init ~/fleet --listen hub.example.org:4222"),
    },
    "Run the daemon": {
        "status": Entry("daemon", ""),
        "doctor": Entry("service", ""),
        "service": Entry("service", "install"),
        "start": Entry("daemon", ""),
        "serve": Entry("daemon", "--log-file daemon.log"),
        "restart": Entry("daemon", ""),
        "shutdown": Entry("daemon", ""),
        "fsck": Entry("daemon", "--repair"),
        "completion": Entry("daemon", "bash"),
    },
}
MORE_EXAMPLES = (  # These are for the other subcommands.
    "schedule ls deps",
    "schedule run deps",
    "schedule pause deps",
    "schedule resume deps",
    "schedule rm deps",
    "slack check",
    "fleet serve ~/fleet",
    "fleet invite ~/fleet laptop --control",
    "fleet projects ~/fleet box --add api",
    "fleet revoke ~/fleet laptop",
    "fleet join -",
    "fleet leave",
    "service status",
    "service uninstall",
)
_ENTRIES = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


def example_of(name: str) -> str:
    return f"longwatch {name} {_ENTRIES[name].example}".rstrip()


class Commands(UserDict[str, click.Command]):
    """The root command's subcommands, each loaded when it is first looked up."""

    def __init__(self) -> None:
        self.data = dict.fromkeys(_ENTRIES, _NOT_LOADED)

    def __getitem__(self, name: str) -> click.Command:
        if self.data[name] is _NOT_LOADED:
            self.data[name] = _load(name)
        return self.data[name]


_NOT_LOADED = click.Command(None)


def _load(name: str) -> click.Command:
    module = importlib.import_module(f"{__package__}.commands.{_ENTRIES[name].module}")
    commands = (found for found in vars(module).values() if isinstance(found, click.Command))
    command = next(found for found in commands if found.name == name)
    command.epilog = _epilog(example := example_of(name))
    if isinstance(command, click.Group):
        for line in (example, *(f"longwatch {words}" for words in MORE_EXAMPLES)):
            if (words := line.split())[1] == name:
                command.commands[words[2]].epilog = _epilog(line)
    return command


def _epilog(example: str) -> str:
    return f"\b\nExample:\n  {example}"  # The first character keeps click from rewrapping it.


def write_sections(group: click.Group, formatter: click.HelpFormatter) -> None:
    """Each command has the whole first sentence of its help, and each heading an example."""
    width = max(map(len, group.commands))
    for heading, names in SECTIONS.items():
        rows = [(name.ljust(width), group.commands[name].get_short_help_str(200)) for name in names]
        with formatter.section(heading):
            formatter.write_dl(rows)
            formatter.write(f"  For example: {example_of(next(iter(names)))}\n")
