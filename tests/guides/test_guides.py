"""The README and the guides are run as they are written. `pages.py` explains their markup."""

import re
import shlex

import click
import pytest

from longwatch.supervisor.cli import main
from longwatch.supervisor.config.loader import load_config
from tests.guides.pages import COMMAND, FENCE, GUIDES, PROJECT, blocks, matches
from tests.guides.projects import add_projects
from tests.guides.reader import Reader
from tests.guides.story import Story
from tests.support import model_server
from tests.support.needs import need_bubblewrap

MANUAL = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(PROJECT)))


@pytest.fixture
def reader(site, monkeypatch):
    monkeypatch.setattr(model_server, "script", story := Story())
    with Reader(site, story) as reader:
        yield reader
    story.go_on.set()


@pytest.mark.slow
@each(GUIDES)
def test_a_guide_works_as_it_is_written(page, reader, monkeypatch):
    if page.stem == "issue-to-merge":
        need_bubblewrap(), reader.add_gitea()
    if "--approvals allow" in page.read_text():
        need_bubblewrap()
    if page.stem == "python-and-node":
        monkeypatch.setattr("tests.guides.reader.PATIENCE", 180)  # Each install makes a venv.
        add_projects(reader.laptop)
    reader.follow(page.read_text())


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("```sh\nlongwatch show nothing\n```", "The exit status was 1"),
        ("```console\n$ longwatch --version\nshortwatch\n```", "The page shows"),
        ("```console\n$ false\n$ echo $?\n3\n```", "The page shows"),
        ('```toml\n[notify.a]\nurl = "json://example.invalid"\n```', "beyond loopback"),
    ],
)
def test_a_guide_that_is_wrong_fails(block, complaint, reader):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(block)


def test_only_what_is_unstable_may_differ():
    assert matches("landed as 1a2b3c4 in 2 s\n…\nend", "landed  as 9f8e7d6 in 0.4 s\na\nb\nend")
    assert not matches("1 file, +1", "2 files, +1")
    assert not matches("one", "one\nand a warning")


def longwatch_calls(line):
    """The arguments of each `longwatch` in a line of shell, also inside `$(…)`."""
    for inner in re.findall(r"\$\((longwatch [^()]*)\)", line):
        yield from longwatch_calls(inner)
    lexer = shlex.shlex(line.replace("\\\n", ""), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for part in re.split(r"\0[|&;<>()]+(?=\0)", "\0" + "\0".join(lexer) + "\0"):
        words = part.strip("\0").split("\0")
        if found := re.match(r"(ssh \S+ |sudo -\w+ \S+ )?longwatch\b(?!\S)", " ".join(words)):
            yield words[len(found[0].split()) :]


def parse(arguments, command=main):
    """Raises click's error for an unknown command, option or choice. Nothing is run."""
    context = click.Context(command)
    values, rest, _ = command.make_parser(context).parse_args(list(arguments))
    for parameter in command.params:
        value = values.get(parameter.name)
        if isinstance(parameter.type, click.Choice) and isinstance(value, str):
            parameter.type.convert(value, parameter, context)
    if rest and isinstance(command, click.Group):
        parse(rest[1:], command.resolve_command(context, rest)[1])
    elif rest:
        raise click.UsageError(f"too many arguments: {rest}")


@each(MANUAL)
def test_every_example_has_real_options_and_keys(page, tmp_path):
    text = page.read_text()
    lines = [command.text for block in blocks(text) for command in block.commands]
    indented = re.findall(rf"^ {{4,}}(?:\$ )?({COMMAND})", FENCE.sub("", text), re.MULTILINE)
    if page in GUIDES:
        assert indented == [], "an example that is not in a fence would not be run"
    for line in lines + [line for line in indented if "longwatch " in line]:
        for arguments in longwatch_calls(line):
            parse(arguments)
    for target in re.findall(r"^make ([\w-]+)", "\n".join(lines), re.MULTILINE):
        assert f"\n{target}:" in (PROJECT / "Makefile").read_text()
    for block in blocks(text):
        if block.language == "toml":
            (tmp_path / "config.toml").write_text(block.text)
            load_config(str(tmp_path / "config.toml"))


@pytest.mark.parametrize(
    "line",
    [
        "longwatch service instal",
        "ssh box longwatch chat --no-such-flag",
        'cd "$(longwatch path one two)"',
        "true | longwatch usage --by colour",
    ],
)
def test_an_example_with_a_wrong_option_fails(line):
    [arguments] = longwatch_calls(line)
    with pytest.raises(click.UsageError):
        parse(arguments)
