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
        "ask": Entry("ask_command", '-s build "Why does the build fail?"'),
        "chat": Entry("turn_commands", "build"),
        "tail": Entry("turn_commands", "build"),
        "stop": Entry("turn_commands", "build"),
        "resume": Entry("turn_commands", "build"),
        "approve": Entry("turn_commands", "build"),
        "deny": Entry("turn_commands", 'build --reason "Use the staging database"'),
        "wait": Entry("wait_command", "login search --timeout 30m"),
        "retry": Entry("fork_commands", "build"),
    },
    "Look at sessions": {
        "ls": Entry("session_commands", "--state waiting"),
        "show": Entry("session_commands", "build --last 2"),
        "web": Entry("web_command", ""),
        "search": Entry("history_commands", "flaky test --since 7d"),
        "usage": Entry("history_commands", "--by project --since 30d"),
        "export": Entry("history_commands", "build --format html --output build.html"),
    },
    "Review and land work": {
        "diff": Entry("diff_commands", "login --stat"),
        "undo": Entry("undo_command", "login --to 2"),
        "fork": Entry("fork_commands", "login login-codex --provider codex"),
        "land": Entry("land_command", 'login -m "Fix the login"'),
        "path": Entry("diff_commands", "login"),
    },
    "Change a session": {
        "set": Entry("settings_commands", "build --permission-mode plan"),
        "agent": Entry("session_commands", "build codex"),
        "providers": Entry("settings_commands", "claude"),
        "trust": Entry("trust_command", "~/code/app"),
        "title": Entry("session_commands", "build The broken build"),
        "reset": Entry("session_commands", "build"),
        "handoff": Entry("session_commands", "build"),
    },
    "Bring in and tidy up": {
        "adopt": Entry("session_commands", "73ff60d7-3ccf-4be6-9d28-ee42417bf1c6 -s build"),
        "import-wick": Entry("history_commands", "~/old-sessions --dry-run"),
        "archive": Entry("tidy_commands", "login search"),
        "unarchive": Entry("tidy_commands", "login"),
        "rm": Entry("tidy_commands", "--older-than 30d --dry-run"),
        "trash": Entry("tidy_commands", "login --empty"),
    },
    "Walk away": {
        "schedule": Entry("schedule_commands", 'add deps --cron "0 2 * * *" "Update them"'),
        "notify": Entry("notify_commands", "test phone"),
        "slack": Entry("service_commands", "manifest --name longwatch"),
    },
    "Use several machines": {
        "hosts": Entry("host_commands", ""),
        "outbox": Entry("host_commands", "--all"),
        "fleet": Entry("fleet_commands", "init ~/fleet --listen hub.example.org:4222"),
    },
    "Run the daemon": {
        "status": Entry("daemon_commands", ""),
        "doctor": Entry("service_commands", ""),
        "service": Entry("service_commands", "install"),
        "start": Entry("daemon_commands", ""),
        "serve": Entry("daemon_commands", "--log-file daemon.log"),
        "restart": Entry("daemon_commands", ""),
        "shutdown": Entry("daemon_commands", ""),
        "fsck": Entry("daemon_commands", "--repair"),
        "completion": Entry("daemon_commands", "bash"),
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
    module = importlib.import_module(f"{__package__}.{_ENTRIES[name].module}")
    command: click.Command = next(found for found in module.COMMANDS if found.name == name)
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
    added = [name for name in group.commands if name not in _ENTRIES]
    for heading, names in (*SECTIONS.items(), ("Other", added)):
        rows = [(name.ljust(width), group.commands[name].get_short_help_str(200)) for name in names]
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)
                if (first := next(iter(names))) in _ENTRIES:
                    formatter.write(f"  For example: {example_of(first)}\n")
