"""`make docs`: writes the references of commands, config keys and routes from the code."""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
import msgspec

from longwatch.supervisor.cli import main
from longwatch.supervisor.cli.contents import SECTIONS
from longwatch.supervisor.config import keys
from longwatch.supervisor.config.quantities import Duration, Size
from longwatch.supervisor.config.session_settings import SETTINGS
from longwatch.supervisor.http.operations import GIVEN, Operation
from longwatch.supervisor.http.routes import operations

FOLDER = Path(__file__).with_name("reference")
MADE = "<!-- `make docs` writes this page from the code. -->"
SHARED_BY = 4  # An option that so many commands have in the same words is listed once.


def table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "|" + "|".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + "|"

    names = [*heading]
    return "\n".join([line(names), line("-" for _ in names), *map(line, rows)])


# Commands


def commands() -> Iterator[str]:
    found = {title: [*_commands_of(names)] for title, names in SECTIONS.items()}
    rows = [row for each in found.values() for _, command in each for row in _options(command)]
    shared = {
        row: re.findall(r"--[\w-]+", row[0])[0] for row in rows if rows.count(row) >= SHARED_BY
    }
    settings = {
        row for _, command in _commands_of(["set"]) for row in _options(command) if row in shared
    } - {row for _, command in _commands_of(["show"]) for row in _options(command)}
    yield "# Commands"
    yield "`longwatch COMMAND --help` says more, with an example."
    yield "## Settings"
    yield "A command that takes *settings* takes all of these."
    yield table(("option", "meaning"), (row for row in shared if row in settings))
    yield "## Common options"
    yield table(("option", "meaning"), (row for row in shared if row not in settings))
    for title, each in found.items():
        yield f"## {title}"
        for name, command in each:
            own = [*_options(command)]
            takes_settings = settings <= {*own}
            common = ["settings"] * takes_settings + [
                f"`{shared[row]}`"
                for row in own
                if row in shared and not (takes_settings and row in settings)
            ]
            arguments = command.collect_usage_pieces(click.Context(command))[1:]
            yield f"### {' '.join((name, *arguments))}"
            summary = inspect.cleandoc(command.help or "").partition("\n\n")[0]
            yield " ".join(summary.split()) + f" It takes {', '.join(common)}." * bool(common)
            if rest := [row for row in own if row not in shared]:
                yield "\n".join(f"- {flags} {meaning}".rstrip() for flags, meaning in rest)


def _commands_of(names: Iterable[str]) -> Iterator[tuple[str, click.Command]]:
    for name in names:
        if isinstance(command := main.commands[name], click.Group):
            yield from ((f"{name} {word}", each) for word, each in command.commands.items())
        else:
            yield name, command


def _options(command: click.Command) -> Iterator[tuple[str, str]]:
    for parameter in command.params:
        if isinstance(parameter, click.Option) and (
            record := parameter.get_help_record(click.Context(command))
        ):
            yield f"`{record[0]}`", parameter.help or ""


# Config keys


def config() -> Iterator[str]:
    yield "# Config keys"
    yield "[Configuration](../configuration.md) says where the file is, and how values are written."
    yield from _tables(keys.Settings, "")


def _tables(kind: type[msgspec.Struct], name: str) -> Iterator[str]:
    meanings, fields = _docstrings(kind), msgspec.structs.fields(kind)
    inner = {each.name: found for each in fields if (found := _table_in(each.type))}
    own = [each for each in fields if each.name not in inner]
    yield f"## `[{name}]`" if name else "## Top level"
    if kind is keys.Project:
        yield "It also takes a provider's keys from `model` to `delegate`. Lists add to those."
        own = [each for each in own if each.name not in SETTINGS]
    rows = (
        (f"`{each.name}`", _default(each), _choices(each) + meanings[each.name]) for each in own
    )
    yield table(("key", "default", "meaning"), rows)
    for key, (struct, is_named) in inner.items():
        yield from _tables(struct, f"{name}.{key}".lstrip(".") + ".NAME" * is_named)


def _table_in(kind: Any) -> tuple[type[msgspec.Struct], bool] | None:
    for each in (kind, *get_args(kind)):
        if isinstance(each, type) and issubclass(each, msgspec.Struct):
            return each, get_origin(kind) is dict
    return None


def _docstrings(kind: type) -> dict[str, str]:
    """A key's meaning is the string that follows its field."""
    found = {name: setting.help for name, setting in SETTINGS.items()}
    for base in (each for each in kind.__mro__ if each is kind or each is keys.SlackTarget):
        (definition,) = ast.parse(inspect.getsource(base)).body
        assert isinstance(definition, ast.ClassDef)
        for field, text in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[ast.unparse(field.target)] = ast.literal_eval(text.value)
    return found


def _default(field: msgspec.structs.FieldInfo) -> str:
    if (value := field.default) in (msgspec.NODEFAULT, None, "", ()):
        return ""
    return f"`{json.dumps(str(value) if isinstance(value, Duration | Size) else value)}`"


def _choices(field: msgspec.structs.FieldInfo) -> str:
    if get_origin(field.type) is not Literal:
        return ""
    *others, last = (f"`{word}`" for word in get_args(field.type))
    return f"{', '.join(others)} or {last}. "


# Routes


def routes() -> Iterator[str]:
    yield "# Routes"
    yield (
        "[The HTTP API](../http-api.md) has the rules. `S` stands for `/v1/sessions/{id}`. The "
        "query follows `?`, and the body is in braces. `GET /v1/openapi.json` has every type."
    )
    by_module: dict[str, list[Operation]] = {}
    for operation in operations:
        by_module.setdefault(operation.handler.__module__.rpartition(".")[2], []).append(operation)
    for module, each in sorted(by_module.items()):
        yield f"## {module.capitalize()}"
        yield table(("route", "takes", "meaning"), map(_route, each))


def _route(operation: Operation) -> tuple[str, str, str]:
    query, body = list[str](), list[str]()
    for parameter in operation.parameters:
        names = getattr(parameter.annotation, "__struct_fields__", ())
        if parameter.name == "body":
            body += names or ["…"]
        elif parameter.name not in (*GIVEN, *operation.path_parameters):
            query += names or [parameter.name]
    takes = f"`?{'&'.join(query)}` " * bool(query) + f"`{{{', '.join(body)}}}`" * bool(body)
    path = operation.path.replace("/v1/sessions/{id}", "S").replace(":path", "")
    return f"`{operation.method} {path}`", takes, inspect.getdoc(operation.handler) or ""


def pages() -> dict[Path, str]:
    made = {"commands": commands(), "config": config(), "routes": routes()}
    return {FOLDER / f"{name}.md": "\n\n".join((MADE, *made[name])) + "\n" for name in made}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
