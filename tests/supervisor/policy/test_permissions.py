"""The table of permissions: every route has a row, and an agent reaches only its own family."""

import json
import re
import shlex
import sys

from longwatch.supervisor.http.routes import operations
from longwatch.supervisor.policy.permissions import TABLE, Reach, row_of
from tests.support.repositories import repository
from tests.support.site import LONGWATCH, Session

# It makes each request that is in a file, and prints their statuses.
CALLER = """
import http.client, json, socket, sys
statuses = []
for method, path, body in json.load(open(sys.argv[2])):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(sys.argv[1])
    connection.request(method, path, json.dumps(body))
    statuses.append(connection.getresponse().status)
print(json.dumps(statuses))
"""
BODIES = {
    "send_message": {"text": "hello"},
    "decide": {"decision": "allow"},
    "choose_agent": {"name": "quick"},
    "hand_off": {"pid": 1},
    "take_issue": {"number": 1},
    "open_port": {"port": 1},
    "see": {"turn_id": "x"},
    "see_several": {"turns": {}},
}


def statuses_for(agent, requests):
    site = agent.site
    (site.root / "caller.py").write_text(CALLER)
    (site.root / "requests.json").write_text(json.dumps(requests))
    files = site.root / "caller.py", site.state / "daemon.sock", site.root / "requests.json"
    return json.loads(agent.ask(f"sh {shlex.join(map(str, [sys.executable, *files]))}")["text"])


def test_every_route_has_a_row_and_the_default_is_refusal():
    assert {operation.name for operation in operations} == TABLE.keys() - {"reach_another_host"}
    assert set(row_of("something_new")[1:5]) == {Reach.NONE}


def test_an_agent_can_use_no_route_on_another_session(site):
    site.start()
    agent, other = site.session(settings={"approvals": "allow"}), site.session()
    other.ask("hello")
    query = "?name=x&after=0&message=x&q=x&action=remove"
    requests = [
        (op.method, re.sub("{.*?}", "x", op.path.replace("{id}", other.id)) + query, body)
        for op in operations
        if op.path.startswith("/v1/sessions/") and (body := BODIES.get(op.name, {})) is not None
    ]
    requests = [(m, p.replace("name=x&", "") if "/agent" in p else p, b) for m, p, b in requests]
    requests = [(m, p.replace("message=x&", "") if "/land" in p else p, b) for m, p, b in requests]
    requests += [
        ("POST", "/v1/shutdown", {}),
        ("POST", "/v1/restart", {}),
        ("POST", "/v1/web", {}),
        ("POST", "/v1/remove", {"sessions": [other.id], "force": True}),
        ("POST", "/v1/remove", {"older_than": 0.001}),
        ("POST", "/v1/start", {"session": {"id": other.id}, "message": {"id": "m", "text": "x"}}),
        ("GET", "/v1/search?q=hello", {}),
        ("GET", "/v1/events", {}),
        ("DELETE", f"/v1/sessions/{agent.id}?force=true", {}),
    ]
    found = zip(requests, statuses_for(agent, requests), strict=True)
    assert [(request, status) for request, status in found if status != 403] == []
    assert f"such as {other.id}" in agent.ask(f"sh {LONGWATCH} rm --force {other.id}")["text"]
    [seen] = json.loads(agent.ask(f"sh {LONGWATCH} wait --json {other.id}")["text"])["sessions"]
    assert (seen["last_status"], seen["title"], seen["cwd"]) == ("answered", "", "")


def test_an_agent_directs_its_children_while_they_are_no_looser(site):
    site.start()
    agent, stranger = site.session(), site.session()
    child = "/v1/sessions/child"
    send = ("POST", f"{child}/messages", {"text": "hello"})
    requests = [
        ("POST", "/v1/sessions", {"id": "child", "cwd": str(site.work)}),
        send,
        ("POST", "/v1/wait", {"sessions": ["child"]}),
        ("POST", "/v1/sessions", {"id": "far", "cwd": str(site.home)}),
    ]
    assert statuses_for(agent, requests) == [201, 202, 200, 403]
    listed = json.loads(agent.ask(f"sh {LONGWATCH} ls --json")["text"])
    assert {session["id"] for session in listed} == {agent.id, "child"}
    assert statuses_for(stranger, [send]) == [403]

    site.cli("set", "child", "--approvals", "allow")
    assert statuses_for(agent, [send, ("POST", f"{child}/reset", {})]) == [403, 200]

    site.cli("rm", agent.id)  # A later session of the same name is no parent of the child's.
    heir = site.session(id=agent.id)
    assert statuses_for(heir, [("DELETE", child, {})]) == [403]
    assert Session(site, "child").get()["parent"] == agent.id


def test_an_agent_gets_no_setup_run_on_its_files_and_none_of_the_owners_schedules(site):
    app = repository(site, "app")
    site.configure(projects={"app": {"cwd": str(app), "worktree": True, "setup": "true"}}).start()
    assert site.http.put("/schedules/nightly", json={"text": "x", "every": 86400}).is_success
    agent = site.session(cwd=str(app))
    requests = [
        ("POST", f"/v1{agent.path}/fork", {}),
        ("POST", "/v1/sessions", {"project": "app", "base": f"longwatch/{agent.id}"}),
        ("POST", "/v1/schedules/nightly/run", {}),
        ("GET", "/v1/schedules/nightly", {}),
        ("POST", "/v1/sessions", {"project": "app"}),
    ]
    assert statuses_for(agent, requests) == [403, 403, 403, 403, 201]
