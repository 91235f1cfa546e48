"""The OpenAPI document, drawn from the handlers' own annotations."""

import inspect
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from .operations import GIVEN, Operation, Problem

Json = dict[str, Any]
BINARY = {"type": "string", "format": "binary"}


def document(operations: Iterable[Operation]) -> Json:
    wanted: list[tuple[Any, Json]] = []

    def schema(kind: Any) -> Json:
        """All are filled in at the end, since only then can two types of one name be told apart."""
        wanted.append((kind, {}))
        return wanted[-1][1]

    paths: dict[str, Json] = {}
    for operation in operations:
        handler = operation.handler
        returned = operation.returns
        success: Json = {"description": "Done."}
        if operation.produces:
            success["content"] = {operation.produces: {"schema": BINARY}}
        elif returned is not type(None):
            success["content"] = {"application/json": {"schema": schema(returned)}}
        failure = {"application/problem+json": {"schema": schema(Problem)}}
        described: Json = {
            "operationId": operation.name,
            "summary": inspect.getdoc(handler),
            "parameters": [],
            "responses": {
                str(operation.status): success,
                "default": {"description": "What went wrong.", "content": failure},
            },
        }
        if operation.consumes:
            described["requestBody"] = {"content": {operation.consumes: {"schema": BINARY}}}
        for parameter in operation.parameters:
            if parameter.name == "body":
                content = {"application/json": {"schema": schema(parameter.annotation)}}
                described["requestBody"] = {"content": content}
            elif parameter.name == "filters":
                described["parameters"] += [
                    {"name": field.name, "in": "query", "schema": schema(field.type)}
                    for field in msgspec.structs.fields(parameter.annotation)
                ]
            elif parameter.name not in GIVEN:
                described["parameters"].append(
                    {
                        "name": parameter.name,
                        "in": "path" if parameter.name in operation.path_parameters else "query",
                        "required": parameter.default is inspect.Parameter.empty,
                        "schema": schema(parameter.annotation),
                    }
                )
        path = operation.path.replace(":path}", "}")
        paths.setdefault(path, {})[operation.method.lower()] = described
    kinds, places = zip(*wanted, strict=True)
    schemas, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    for place, found in zip(places, schemas, strict=True):
        place.update(found)
    return {
        "openapi": "3.1.0",
        "info": {"title": "longwatch", "version": version("longwatch")},
        "paths": paths,
        "components": {"schemas": components},
    }
