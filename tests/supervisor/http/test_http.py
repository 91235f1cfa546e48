import socket
import stat

import pytest
from openapi_spec_validator import validate

REFUSALS = [
    ("POST", "/sessions", b'{"id":"../x"}', 400, "not a valid session id"),
    ("POST", "/sessions", b'{"id":""}', 400, "not a valid session id"),
    ("POST", "/sessions", b'{"id":"s"}', 409, "already exists"),
    ("POST", "/sessions", b'{"provider":"gpt"}', 400, "claude, codex, quick"),
    ("POST", "/sessions", b'{"cwd":"/no/such"}', 400, "/no/such"),
    ("POST", "/sessions", b'{"cwd":"/a\\u0000"}', 400, "does not exist"),
    ("POST", "/sessions", b'{"cwd":"here"}', 400, "not an absolute path"),
    ("GET", "/sessions?limit=0", b"", 400, "limit"),
    ("GET", "/sessions?order=odd", b"", 400, "order"),
    ("GET", "/sessions/nobody", b"", 404, "no session nobody"),
    ("GET", "/sessions/%ff%00", b"", 400, "not a valid session id"),
    ("GET", "/sessions/nobody/events", b"", 404, "no session nobody"),
    ("DELETE", "/sessions/nobody", b"", 404, "no session nobody"),
    ("GET", "/sessions/s/events?after=x", b"", 400, "cursor"),
    ("GET", "/sessions/s/events?after=3-0-0", b"", 400, "starts at 3"),
    ("GET", "/sessions/s/events?after=999999-0-0", b"", 400, "past the end"),
    ("GET", "/sessions/s/turns?after=3", b"", 400, "starts at 3"),
    ("GET", "/sessions/s/messages/nothing", b"", 404, "no message"),
    ("POST", "/sessions/s/messages", b"{", 400, "truncated"),
    ("POST", "/sessions/s/messages", b"{}", 400, "text"),
    ("POST", "/sessions/s/messages", b'{"text":" "}', 400, "empty"),
    ("POST", "/sessions/s/messages", b'{"text":"\xff"}', 400, "utf-8"),
    ("POST", "/sessions/s/messages", b'{"text":"\\ud800"}', 400, "body"),
    ("POST", "/sessions/s/messages", b'{"text":"x","txet":1}', 400, "txet"),
    ("POST", "/sessions/s/messages", b'{"text":"x","role":"assistant"}', 400, "role"),
    ("POST", "/sessions/s/messages", b'{"text":"%s"}' % (b"x" * (2**20 + 1)), 413, "1 MiB"),
    ("POST", "/sessions/s/messages", b" " * 20_000_000, 413, "1 MiB"),
    ("POST", "/sessions/s/uploads", b"x", 400, "name"),
    ("POST", "/sessions/nobody/uploads?name=a", b"x", 404, "no session nobody"),
    ("POST", "/sessions/s/agent", b'{"name":"gpt"}', 400, "no provider"),
    ("PUT", "/status", b"", 405, "PUT /v1/status"),
    ("GET", "/nowhere", b"", 404, "/v1/nowhere"),
]


def test_bad_requests_get_a_problem_that_names_the_cause_and_change_nothing(site):
    session = site.start().session(id="s")
    for method, path, body, status, cause in REFUSALS:
        response = site.http.request(method, path, content=body)
        assert response.headers["content-type"] == "application/problem+json", path
        assert response.json()["status"] == response.status_code == status, response.text
        assert cause in response.json()["detail"]
    assert [item["id"] for item in site.get("/sessions")["sessions"]] == ["s"]
    assert session.turns() == [] and session.get()["state"] == "idle"


def test_the_openapi_document_is_valid_and_has_the_schemas(site):
    document = site.start().get("/openapi.json")
    validate(document)
    send = document["paths"]["/v1/sessions/{id}/messages"]["post"]
    assert "202" in send["responses"]
    assert document["components"]["schemas"]["NewMessage"]["required"] == ["text"]


@pytest.mark.parametrize("order", ["oldest", "newest"])
def test_turns_and_sessions_come_in_pages(site, order):
    def every(path, key, **query):
        page = site.get(path, limit=2, **query)
        assert len(page[key]) <= 2
        return page[key] + (
            every(path, key, **query | {"after": page["next"]}) if page["next"] else []
        )

    site.start()
    sessions = [site.session(id=name) for name in "cadeb"]
    for number in range(3):
        sessions[0].ask(str(number))
    turns = every(f"{sessions[0].path}/turns", "turns", order=order)
    assert len(turns) == 6 and turns == sessions[0].turns()[:: 1 if order == "oldest" else -1]
    assert [item["id"] for item in every("/sessions", "sessions")] == list("abcde")
    recent = [item["id"] for item in every("/sessions", "sessions", order="recent")]
    assert recent[0] == "c" and sorted(recent) == list("abcde")


def test_everything_in_the_state_directory_is_private(site):
    session = site.configure(record_raw=True).start().session()
    session.ask("x" * 50_000)
    site.http.post(f"{session.path}/uploads?name=a", content=b"x")
    for path in [site.state, *site.state.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_removing_a_session_ends_its_streams_and_frees_its_id(site):
    session = site.start().session(id="s")
    session.send("gate /never")
    session.until_text("before")
    with session.events() as events:
        assert site.http.delete(session.path).status_code == 204
        assert all(event["type"] in ("text_delta", "turn") for _, event in events)
    assert site.session(id="s").ask("hi")["status"] == "answered" and len(session.turns()) == 2


def test_an_agent_gets_our_environment_less_our_secrets(site):
    site.env |= {"SLACK_BOT_TOKEN": "secret", "INVOCATION_ID": "x", "EDITOR": "ed"}
    session = site.provider("quick", env={"EXTRA": "1"}).start().session()
    session.ask("hi")
    (agent,) = [process for process in site.processes() if process.pid == session.get()["pid"]]
    environment = agent.environ()
    assert (environment["EDITOR"], environment["EXTRA"]) == ("ed", "1")
    assert not environment.keys() & {"SLACK_BOT_TOKEN", "INVOCATION_ID"}
    assert agent.num_fds() == 3 and agent.cwd() == str(site.work)


def test_a_body_that_no_route_reads_can_still_be_sent(site):
    site.start()
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(str(site.state / "daemon.sock"))
        line.sendall(b"POST /v1/sessions/x/reset HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n")
        assert site.http.post("/sessions/x/reset").status_code == 404  # By now it could have left.
        line.sendall(b"{}")
        assert line.recv(100).startswith(b"HTTP/1.1 404")
