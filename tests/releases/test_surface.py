"""Nothing that a release's user docs showed has gone, or asks more of its callers."""

import json
from importlib.metadata import entry_points

import click
import msgspec
import pytest
from click.testing import CliRunner

from tests.releases import RELEASES, introspection, manual, observation, recorded
from tests.releases.surface import breaks


def read(release, name):
    return json.loads((recorded(release) / f"{name}.json").read_text())


def broken(release, part, today):
    released = read(release, "surface")[part]
    return list(breaks(released, today, manual.shows(read(release, "manual")[part])))


def accepted_keys(keys, file, path=()):
    """Those of the config's keys that today's code knows.

    Each is given a value that fits no key. The complaint tells a known key from an unknown one, and
    lists the choices of a key that has some.
    """
    (script,) = entry_points(group="console_scripts", name="longwatch")
    found = {}
    for name, children in keys.items():
        key = ".".join((*path, name))
        file.write_text(f"{key} = 00:00:00\n")
        result = CliRunner().invoke(script.load(), ["--config", str(file), "serve", "--check"])
        assert result.exit_code == 1 and key in result.output, result.output
        if "unknown key" not in result.output:
            words = result.output.replace(",", " ").replace(";", " ").split()
            inner = {child: children[child] for child in children if not child.startswith("=")}
            found[name] = {f"={word}": {} for word in words}
            found[name] |= accepted_keys(inner, file, (*path, name))
    return found


def test_python_names(release):
    assert broken(release, "python", introspection.python_names()) == []


def test_commands_and_flags(release):
    assert broken(release, "commands", introspection.commands()) == []


def test_config_keys(release, tmp_path):
    today = accepted_keys(read(release, "surface")["config"], tmp_path / "config.toml")
    assert broken(release, "config", today) == []


def test_routes_metrics_and_events(site):
    today = {
        "routes": observation.routes(site.start().get("/openapi.json")),
        "metrics": observation.metrics(site),
        "events": observation.events(observation.converse(site.session("claude"))),
    }
    for release in RELEASES:
        assert [found for part in today for found in broken(release, part, today[part])] == []


# Each check can fail.


@pytest.mark.parametrize(
    ("part", "path", "is_guarded"),
    [
        ("python", ["longwatch.client", "Client", "land", "(arguments)", "onto"], True),
        ("python", ["longwatch.client", "Client", "(arguments)", "start_daemon"], True),
        ("python", ["longwatch.client", "Landing", "conflicts"], True),
        ("python", ["longwatch.client", "Landing", "(arguments)"], False),
        ("python", ["longwatch.parsers", "Description", "is_excerpt"], False),
        ("commands", ["longwatch", "schedule", "add", "--no-catch-up"], True),
        ("config", ["projects", "NAME", "approvals", "=deny"], True),
        ("routes", ["POST /v1/sessions/*/land", "200", "application/json", "has_markers"], True),
        ("routes", ["GET /v1/sessions/*/changes", "?turn"], True),
        ("events", ["tool_result", "is_error"], True),
        ("metrics", ["longwatch_turns_total"], True),
        ("metrics", ["longwatch_turns_created"], False),
    ],
)
def test_a_name_is_guarded_if_the_docs_show_it(part, path, is_guarded):
    today = parent = read("63275e3", "surface")[part]
    for name in path[:-1]:
        parent = parent[name]
    del parent[path[-1]]
    assert broken("63275e3", part, today) == [f"{' > '.join(path)} is gone"] * is_guarded


def test_a_changed_class_is_noticed():
    class Before(msgspec.Struct):
        __module__ = "longwatch.example"
        text: str
        size: int = 0

        def send(self, to, urgent=False): ...
        def close(self): ...

    class After(msgspec.Struct):
        __module__ = "longwatch.example"
        text: str
        colour: str = ""

        def send(self, to, *, urgent=False, by, later=False): ...

    assert sorted(breaks(introspection.describe(Before), introspection.describe(After))) == [
        "(arguments) > size is gone",
        "close is gone",
        "send > (arguments) > by is now required",
        "send > (arguments) > urgent > (position 2) is gone",
        "size is gone",
    ]


def test_a_changed_command_is_noticed():
    before = [click.Option(["-a", "--all"], is_flag=True), click.Argument(["s"], required=False)]
    after = [click.Option(["--all"]), click.Option(["--new"]), click.Argument(["renamed"])]
    described = [
        introspection.describe_command(click.Group(commands=commands))
        for commands in (
            [click.Command("stop", params=before), click.Command("rm")],
            [click.Command("stop", params=after)],
        )
    ]
    assert sorted(breaks(*described)) == [
        "rm is gone",
        "stop > (argument 1) is now required",
        "stop > --all > (takes no value) is gone",
        "stop > -a is gone",
    ]


def test_a_lost_config_key_or_choice_is_noticed(tmp_path):
    imagined = {"pool": {"max_agents": {}, "colour": {}}, "log_level": {"=info": {}, "=loud": {}}}
    found = breaks(imagined, accepted_keys(imagined, tmp_path / "config.toml"))
    assert list(found) == ["pool > colour is gone", "log_level > =loud is gone"]


def test_a_changed_route_is_noticed(site):
    document = site.start().get("/openapi.json")
    before, paths = observation.routes(document), document["paths"]

    def schema_of(body):
        reference = body["content"]["application/json"]["schema"]["$ref"]
        return document["components"]["schemas"][reference.rpartition("/")[2]]

    del paths["/v1/shutdown"]
    search = paths["/v1/search"]["get"]
    search["parameters"] = [entry for entry in search["parameters"] if entry["name"] != "limit"]
    del schema_of(paths["/v1/ready"]["get"]["responses"]["200"])["properties"]["instance"]
    schema_of(paths["/v1/sessions"]["post"]["requestBody"])["required"] = ["cwd"]
    assert sorted(breaks(before, observation.routes(document))) == [
        "GET /v1/ready > 200 > application/json > instance is gone",
        "GET /v1/search > ?limit is gone",
        "POST /v1/outbox > request > application/json > session > cwd is now required",
        "POST /v1/sessions > request > application/json > cwd is now required",
        "POST /v1/shutdown is gone",
        "POST /v1/start > request > application/json > session > cwd is now required",
    ]
