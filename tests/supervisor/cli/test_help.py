"""`--help` groups the commands, and each has an example that would be accepted."""

import importlib
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from longwatch.supervisor import cli
from longwatch.supervisor.cli import main
from longwatch.supervisor.cli.contents import SECTIONS


def every_command(group=main, path=()):
    for name, command in group.commands.items():
        yield (*path, name)
        if isinstance(command, click.Group):
            yield from every_command(command, (*path, name))


def help_of(*path):
    return CliRunner().invoke(main, [*path, "--help"], catch_exceptions=False).output


def test_every_command_is_under_one_heading_with_its_whole_first_sentence():
    files = Path(cli.__file__).parent.glob("commands/[!_]*.py")
    modules = [importlib.import_module(f"{cli.__name__}.commands.{file.stem}") for file in files]
    values = [value for module in modules for value in vars(module).values()]
    commands = {value for value in values if isinstance(value, click.Command)}
    groups = [command for command in commands if isinstance(command, click.Group)]
    subcommands = {command for group in groups for command in group.commands.values()}
    written = [command.name for command in commands - subcommands]
    assert sorted(written) == sorted(name for names in SECTIONS.values() for name in names)
    text = help_of()
    for heading, names in SECTIONS.items():
        section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
        assert all(f"\n  {name} " in f"\n{section}" for name in names)
        assert "For example: longwatch " in section and "..." not in section


@pytest.mark.parametrize("path", list(every_command()), ids=" ".join)
def test_a_command_has_an_example_with_its_real_options_and_values(path, tmp_path, monkeypatch):
    words = shlex.split(help_of(*path).partition("Example:\n")[2].replace("~", str(tmp_path)))
    assert words[: len(path) + 1] == ["longwatch", *path]
    for name in ("old-sessions", "fleet"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    command, words = main, words[1:]
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    command.make_context(command.name, words)  # It converts every value, and runs nothing.
