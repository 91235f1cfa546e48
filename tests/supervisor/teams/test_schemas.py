"""`ask --schema`: a program gets JSON that fits, or nothing."""

import json

import pytest

from longwatch.client import Client, Until
from longwatch.parsers import schemas
from tests.supervisor.teams.team_kit import says
from tests.support.receiver import Receiver
from tests.support.site import Session, eventually

COUNT = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


def saved(site, schema=COUNT, encoding="utf-8"):
    (path := site.root / "schema.json").write_text(
        json.dumps(schema, indent=1), encoding, newline="\r\n"
    )
    return path


def test_the_agent_corrects_itself_and_everyone_is_told_the_value(site):
    with Receiver() as receiver:
        mend = "printf 'Sorry.\\n```json\\n{\"n\": 3}\\n```'"
        site.provider("quick", env={"QUICK_MEND": mend})
        site.configure(notify={"hook": {"webhook": receiver.url}}).start()
        words = "ask", "-s", "one", "--id", "m", "--schema", saved(site, encoding="utf-8-sig")
        done = site.cli(*words, prompt := f"sh {says({'n': 'three'})}")
        assert done.stdout == '{"n": 3}\n' and "at $.n: 'three' is not of type" in done.stderr
        (notice,) = receiver.notices(1)
    assert (notice["status"], notice["value"]) == ("answered", {"n": 3})
    assert Session(site, "one").turns()[-1]["value"] == {"n": 3}
    site.crash_and_start()
    assert site.cli(*words, prompt).stdout == '{"n": 3}\n'
    assert json.loads(site.cli(*words, "--json", prompt).stdout)["value"] == {"n": 3}
    saved(site, {"type": "array"}, "utf-16")
    other = site.cli(*words, prompt, ok=False)
    assert not other.stdout and "another schema" in other.stderr
    assert len(site.prompts_run(Session(site, "one"))) == 2


def test_nothing_is_printed_unless_all_of_the_work_went_well(site):
    site.start()
    for flags, prompt in (
        (("--rounds", 2), "hello"),
        (("--rounds", 1), f"sh {says({'n': 1})}; echo; echo Or so I thought."),
        (("--rounds", 1, "--until", "false"), f"sh {says({'n': 1})}"),
        ((), "die 1"),
    ):
        done = site.cli(
            "ask", "--recover", "none", "--schema", saved(site), *flags, prompt, ok=False
        )
        assert (done.returncode, done.stdout) == (1, "")


def test_the_client_has_any_value_after_the_command_has_passed(site):
    client = Client(site.start().config, start_daemon=False)
    session = client.create(cwd=site.work)
    for value in (None, False, [1, "é"], 10**18):
        message = client.send(session, f"sh {says(value)}", schema={}, until="true")
        result = client.result(message)
        assert (result.ok, result.value, result.check.step) == (True, value, "command")
    said = client.send(session, f"sh printf 'Here it is: '; {says({'n': 2})}", schema=COUNT)
    assert client.result(said).value == {"n": 2}
    failed = client.result(
        client.send(session, """sh echo '{"a": {"n": 1}'""", schema=COUNT, until=Until(rounds=1))
    )
    assert (failed.status, failed.value, failed.check) == ("failed", None, None)


def test_a_bad_schema_is_refused_at_once_and_no_reference_is_fetched(site):
    site.start()
    deep = {}
    for _ in range(60):
        deep = {"items": deep}
    with Receiver() as server:
        server.verify_request = lambda *_: server.tried.append("a request")
        for schema, cause in (
            ({"type": "numbr"}, "not valid"),
            ({"properties": {"unused": {"$ref": server.url}}}, "none is fetched"),
            ({"$ref": saved(site).as_uri()}, "none is fetched"),
            ({"$schema": server.url}, "no draft"),
            ({"$ref": "#"}, "leads back to itself"),
            ({"description": "x" * 40_000}, "over the limit"),
            (deep, "nested more than 50"),
            ([], "not a JSON object"),
        ):
            done = site.cli("ask", "--schema", saved(site, schema), "hello", ok=False)
            assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
        assert not server.tried
    saved(site).write_text("{,")
    assert (
        "line 1 column 2"
        in site.cli("ask", "--schema", site.root / "schema.json", "x", ok=False).stderr
    )
    assert site.get("/sessions")["sessions"] == []


def test_a_kill_between_the_answer_and_its_validation_loses_nothing(site):
    session = site.start().session()
    wait = "touch began; until [ -e go ]; do sleep 0.02; done"
    session.send(f"sh {says({'n': 1})}", schema=COUNT, until={"command": wait})
    eventually((site.work / "began").exists)
    site.kill()
    (site.work / "go").touch()
    site.start()
    assert session.finished()["last_status"] == "answered"
    assert [turn["check"]["step"] for turn in session.turns("system")] == ["command", "schema"]
    assert session.turns()[-1]["value"] == {"n": 1} and len(site.prompts_run(session)) == 1


@pytest.mark.torture
def test_a_pattern_that_never_ends_stops_only_its_own_work(site):
    session = site.start().session()
    session.send(f"sh {says('a' * 60 + '!')}", schema={"pattern": "^(a+)+$"})
    assert site.session().ask("hello")["status"] == "answered"
    assert "took too long" in session.finished()["last_error"]


def test_a_cli_is_given_only_a_schema_that_it_is_sure_to_take():
    drafted = COUNT | {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    assert schemas.plain(drafted) == schemas.plain(drafted, is_strict=True) == COUNT
    optional = COUNT | {"required": []}
    assert (schemas.plain(optional), schemas.plain(optional, is_strict=True)) == (optional, None)
    for other in ({"type": "array"}, COUNT | {"properties": {"n": {"$ref": "#/$defs/n"}}}):
        assert schemas.plain(other) is None


@pytest.mark.slow
def test_the_real_clis_use_their_own_support_and_then_talk_as_before(site, cli, model_server_log):
    site.start()
    prompt = 'tool StructuredOutput {"n": 4}' if cli == "claude" else 'say {"n": 4}'
    words = "ask", "-s", "one", "--provider", cli
    assert site.cli(*words, "--schema", saved(site), prompt).stdout == '{"n": 4}\n'
    first = model_server_log()[0]
    if cli == "claude":
        assert COUNT in [tool.get("input_schema") for tool in first["tools"]]
    else:
        assert first["text"]["format"]["schema"] == COUNT
    assert "StructuredOutput" in site.cli(*words, "recall").stdout or cli == "codex"
    assert site.cli(*words, "say plain words").stdout == "plain words\n"
    assert '"required": ["n"]' not in json.dumps(model_server_log()[-1])
