"""The routes, metrics and events of a running daemon, as its clients see them."""

import re

from tests.releases.surface import leaves, merge, required_if


def routes(document):
    """From an OpenAPI document. Schemas are written out in place, as their names are private."""

    def fields(schema, is_input, within=()):
        if reference := schema.get("$ref"):
            named = document["components"]["schemas"][reference.rpartition("/")[2]]
            return {} if reference in within else fields(named, is_input, (*within, reference))
        found = leaves(f"={value}" for value in schema.get("enum", ()))
        # An answer may stop being null. A request may not lose the right to be.
        if (kind := schema.get("type")) and (is_input or kind != "null"):
            found[f"({kind})"] = {}
        inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
        for member in inner:
            merge(found, fields(member, is_input, within) if isinstance(member, dict) else {})
        for name, member in schema.get("properties", {}).items():
            found[name] = fields(member, is_input, within)
            found[name] |= required_if(is_input and name in schema.get("required", ()))
        return found

    def content(body, is_input):
        kinds = body.get("content", {})
        return {kind: fields(kinds[kind]["schema"], is_input) for kind in kinds}

    found = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = found[f"{method.upper()} {re.sub(r'{[^}]*}', '*', path)}"] = {}
            for parameter in operation["parameters"]:
                if parameter["in"] != "path":
                    facts = fields(parameter["schema"], True)
                    route[f"?{parameter['name']}"] = facts | required_if(parameter.get("required"))
            route["request"] = content(operation.get("requestBody", {}), True)
            for status, response in operation["responses"].items():
                route[status] = content(response, False)
    return found


def metrics(site):
    lines = site.http.get("http://localhost/metrics").text.splitlines()
    return leaves(line.split()[2] for line in lines if line.startswith("# TYPE longwatch_"))


def converse(session):
    """Have claude cause every kind of event. Returns them as a live follower got them."""
    seen = []
    with session.events("0") as stream:

        def until(kind):
            for _, event in stream:
                seen.append(event)
                if event["type"] == kind:
                    return event
            raise AssertionError(f"the stream ended with no {kind}")

        session.send("think", id="first", author="Ada", context="Some background.")
        until("turn")
        session.send("run touch made.txt")
        session.decide({"id": until("approval_request")["approval_id"]}, "deny", reason="Not now")
        until("turn")
        session.send("ask")
        request = until("approval_request")
        answers = {question["text"]: "Blue" for question in request["questions"]}
        session.decide({"id": request["approval_id"]}, answers=answers)
        until("turn")
        session.send("count 1000 30")
        until("text_delta")
        session.post("interrupt")
        until("turn")
        for prompt in ("drop", "/clear"):
            session.send(prompt)
            until("turn")
    return seen


def events(seen):
    """The OpenAPI document does not describe these."""

    def fields(value):
        if isinstance(value, list):
            found = {}
            for item in value:
                merge(found, fields(item))
            return found
        return {name: fields(value[name]) for name in value} if isinstance(value, dict) else {}

    return fields([{event["type"]: event} for event in seen])


def stored_events(session):
    """The stream from the start of the session to the end of its last finished turn."""
    last, seen = session.turns()[-1]["id"], []
    with session.events("0") as stream:
        for position, event in stream:
            seen.append([position, event])
            if event.get("turn", {}).get("id") == last:
                break
    return seen


def limited_to(released, today):
    """Today's value without the fields that were added since."""
    if isinstance(released, dict) and isinstance(today, dict):
        return {name: limited_to(released[name], today[name]) for name in released if name in today}
    if isinstance(released, list) and isinstance(today, list):
        return [*map(limited_to, released, today), *today[len(released) :]]
    return today
