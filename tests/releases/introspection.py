"""The Python names and the commands of whichever longwatch this interpreter has."""

import dataclasses
import importlib.util
import inspect
import json
import sys
import typing
from importlib.metadata import entry_points

import click
import msgspec

from tests.releases.surface import leaves, merge, required_if

PACKAGES = ("longwatch.parsers", "longwatch.store", "longwatch.supervisor", "longwatch.client")
PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__call__")


def python_names():
    present = filter(importlib.util.find_spec, PACKAGES)  # An earlier release has fewer.
    return {name: describe(importlib.import_module(name)) for name in present}


def describe(thing):
    if inspect.ismodule(thing):
        return {name: describe(getattr(thing, name)) for name in thing.__all__}
    if members := typing.get_args(thing):
        return leaves(f"(includes {getattr(member, '__name__', member)})" for member in members)
    if inspect.isclass(thing):
        return _class(thing)
    return {"(arguments)": _arguments(thing)} if inspect.isroutine(thing) else {}


def _class(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("longwatch.")]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    found = leaves(field.name for field in fields if not field.name.startswith("_"))
    for name in {name for base in ours for name in vars(base)}:
        if not name.startswith("_") or name in PROTOCOLS:
            member = getattr(kind, name)
            found[name] = describe(member) if inspect.isroutine(member) else {}
    if issubclass(kind, BaseException):
        found |= leaves(f"(is a {base.__name__})" for base in kind.__mro__[1:-2])
    if issubclass(kind, msgspec.Struct) and (tag := kind.__struct_config__.tag):
        found[f"(tagged {tag})"] = {}
    if not issubclass(kind, BaseException) or inspect.isfunction(kind.__init__):
        found["(arguments)"] = _arguments(kind)
    return found


def _arguments(function):
    found = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found[f"({parameter.kind.description})"] = {}
        elif parameter.name != "self":
            found[parameter.name] = ways = required_if(parameter.default is parameter.empty)
            if parameter.kind != parameter.KEYWORD_ONLY:
                ways[f"(position {position})"] = {}
            if parameter.kind != parameter.POSITIONAL_ONLY:
                ways["(by name)"] = {}
    return found


def commands():
    (script,) = entry_points(group="console_scripts", name="longwatch")
    return {"longwatch": describe_command(script.load())}


def describe_command(command):
    context, found, position = click.Context(command), {}, 0
    for parameter in command.params:
        facts = required_if(parameter.required)
        facts |= leaves(getattr(parameter.type, "choices", ()))
        if parameter.multiple or parameter.nargs == -1:
            facts["(repeats)"] = {}
        if isinstance(parameter, click.Argument):
            found[f"(argument {(position := position + 1)})"] = facts
        else:
            facts["(takes no value)" if parameter.is_flag else "(takes a value)"] = {}
            found |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        found[name] = describe_command(command.get_command(context, name))
    return found


def config_keys(kind):
    """This needs a private name, so it only records. Today's keys are found by trying them."""
    if typing.get_origin(kind) is typing.Literal:
        return leaves(f"={choice}" for choice in typing.get_args(kind))
    if typing.get_origin(kind) is dict:
        inner = config_keys(typing.get_args(kind)[1])
        return {"NAME": inner} if inner else {}
    if inspect.isclass(kind) and issubclass(kind, msgspec.Struct):
        return {field.name: config_keys(field.type) for field in msgspec.structs.fields(kind)}
    found = {}
    for member in typing.get_args(kind):
        merge(found, config_keys(member))
    return found


if __name__ == "__main__":
    from longwatch.supervisor.config.keys import Settings

    parts = {"python": python_names(), "commands": commands(), "config": config_keys(Settings)}
    json.dump(parts, sys.stdout)
