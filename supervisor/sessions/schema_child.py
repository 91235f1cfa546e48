"""The process that judges a JSON Schema, or a value by one. It prints what is wrong, if anything.

A pattern that backtracks holds the GIL, so in a thread it would stop every session.
"""

import json
import resource
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

CPU_SECONDS = 5
MAX_PROBLEMS, MAX_PROBLEM_CHARS = 8, 200


def problems(schema: dict[str, Any], values: list[Any]) -> Iterator[str]:
    """With no value, they are the schema's own."""
    try:
        kind = _draft_of(schema)
        kind.check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _follow_references(root, Registry().resolver_with_root(root))
        # With a registry of its own, it never fetches a reference.
        validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
        validator.is_valid({})  # This finds a reference that only leads back to itself.
        for value in values:
            yield from map(_worded, validator.iter_errors(value))
    except SchemaError as error:
        yield _worded(error)
    except Unresolvable as error:
        yield f"the reference {error.ref[:100]!r} is not within the schema, and none is fetched"
    except RecursionError:
        yield "a reference leads back to itself, or the nesting is too deep"


def _draft_of(schema: dict[str, Any]) -> type[Validator]:
    if (named := schema.get("$schema")) is None:
        return Draft202012Validator
    unknown: Any = None
    if isinstance(named, str) and (kind := validators.validator_for(schema, default=unknown)):
        return kind
    raise SchemaError("$schema names no draft of JSON Schema that is known")


def _follow_references(part: Resource[Any], resolver: Any) -> None:
    for key in ("$ref", "$dynamicRef") if isinstance(part.contents, dict) else ():
        if isinstance(reference := part.contents.get(key), str):
            resolver.lookup(reference)
    for inner in part.subresources():
        _follow_references(inner, resolver.in_subresource(inner))


def _worded(error: SchemaError | ValidationError) -> str:
    """A message begins with the value, which may be long, and ends with what is wrong."""
    text, half = " ".join(error.message.split()), MAX_PROBLEM_CHARS // 2
    text = f"{text[:half]} […] {text[-half:]}" if len(text) > MAX_PROBLEM_CHARS else text
    return f"at {error.json_path[:half]}: {text}"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    given, *to_judge = json.load(sys.stdin.buffer)
    found = "\n".join(islice(problems(given, to_judge), MAX_PROBLEMS))
    sys.stdout.buffer.write(found.encode())
