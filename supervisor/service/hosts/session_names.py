"""Gives the sessions in another host's answer the names by which this host knows them.

Or else one could pass for a session of this host. An answer's type says where the names are.
"""

import functools
from collections.abc import Iterator
from typing import Any, TypeVar

from msgspec import Struct, inspect, structs

from longwatch.store.records import NAMES_A_SESSION

from ...config.host_names import qualified

T = TypeVar("T")
Place = tuple[str, ...]  # These fields lead to a name. Lists on the way are passed through.


@functools.cache
def places_in(kind: Any) -> tuple[Place, ...]:
    return tuple(_places(inspect.type_info(kind), ()))


def _places(kind: inspect.Type, place: Place) -> Iterator[Place]:
    if isinstance(kind, inspect.Metadata):
        yield from [place] if kind.extra == NAMES_A_SESSION else _places(kind.type, place)
    elif isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield from _places(field.type, (*place, field.name))
    elif isinstance(kind, inspect.CollectionType):
        yield from _places(kind.item_type, place)
    elif isinstance(kind, inspect.UnionType):
        for member in kind.types:
            yield from _places(member, place)


def qualify(host: str, answer: T, kind: Any = None) -> T:
    """It changes the answer, which is a struct, or else the JSON of one of that kind."""
    kind = type(answer) if isinstance(answer, Struct) else kind
    for place in places_in(kind) if host else ():
        _rename(host, answer, place)
    return answer


def _rename(host: str, found: Any, place: Place) -> None:
    for item in found if isinstance(found, list | tuple) else [found]:
        value = item.get(place[0]) if isinstance(item, dict) else getattr(item, place[0], None)
        if value and place[1:]:
            _rename(host, value, place[1:])
        elif value and isinstance(item, dict):
            item[place[0]] = _qualified(host, value)
        elif value and isinstance(item, Struct):
            structs.force_setattr(item, place[0], _qualified(host, value))


def _qualified(host: str, names: Any) -> Any:
    if isinstance(names, list | tuple):
        return type(names)(qualified(host, str(name)) for name in names)
    return qualified(host, str(names))
