"""Which JSON Schemas a CLI's own support for them can be trusted with.

One that it does not take fails the turn or the start, so any doubt means no. The agent is then
only asked, and the answer is validated in either case.
"""

from .wire import Json, as_object

_EVERYWHERE = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"),
    *("title", "description"),
}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "const"}
MAX_DEPTH = 5


def plain(schema: Json | None, *, is_strict: bool = False) -> Json | None:
    """The schema as a CLI takes it, if it describes an object in keywords that all drafts share.

    OpenAI's models are strict: each object must be closed, and require all of its properties.
    """
    if not schema or schema.get("type") != "object" or "anyOf" in schema:
        return None
    bare = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}
    return bare if _is_plain(bare, is_strict, 0) else None


def _is_plain(schema: object, is_strict: bool, depth: int) -> bool:
    known = _EVERYWHERE if is_strict else _EVERYWHERE | _BOUNDS
    if not isinstance(schema, dict) or not schema.keys() <= known or depth > MAX_DEPTH:
        return False
    properties, kind = as_object(schema.get("properties")), schema.get("type")
    kinds = kind if isinstance(kind, list) else [kind]
    required, others = schema.get("required", []), schema.get("additionalProperties", True)
    if not ((kind or "anyOf" in schema) and isinstance(required, list) and others in (True, False)):
        return False
    if (
        is_strict
        and "object" in kinds
        and (others or not properties or {*required} != {*properties})
    ):
        return False
    inner = [*properties.values(), *schema.get("anyOf", ())]
    inner += [schema.get("items")] * ("array" in kinds or "items" in schema)
    return all(_is_plain(each, is_strict, depth + 1) for each in inner)
