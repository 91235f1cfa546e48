"""`longwatch` inside the walls, where the table of permissions is a boundary."""

import json

from tests.supervisor.confinement.rig import ALLOW, python, sh

REQUESTS = """
import http.client, json, socket, sys
for first, method, path, body in json.loads(sys.argv[1]):
    client = http.client.HTTPConnection("localhost")
    client.sock = socket.socket(socket.AF_UNIX)
    client.sock.connect("/run/longwatch/daemon.sock")
    client.sock.sendall(first.encode())
    client.request(method, "/v1" + path, json.dumps(body))
    print(client.getresponse().status)
"""


def test_an_agent_cannot_shed_its_name_or_widen_any_walls(site, git):
    site.start().session(id="other")
    session = site.session(id="one", worktree=True, settings=ALLOW)
    cwd = session.get()["cwd"]
    sh(session, f"ln -s {site.home} home")
    wider = (
        {"confine": False},
        {"allow_hosts": ["example.test"]},
        {"allow_read": [str(site.work)]},
        {"allow_write": [str(site.work)]},
        {"env": {"LD_PRELOAD": "x"}},
    )
    requests = [
        ("GET", "/sessions/other", None),
        ("POST", "/shutdown", {}),
        ("POST", "/sessions/one/exec", {}),
        ("POST", "/sessions/one/ports", {"port": 1}),
        ("POST", "/sessions/one/land", {}),
        ("POST", "/sessions", {"cwd": str(site.work)}),
        ("POST", "/sessions", {"cwd": f"{cwd}/home"}),
        ("POST", "/sessions", {"cwd": cwd, "cli_session_id": "theirs"}),
        *(("PATCH", "/sessions/one", {"settings": each}) for each in wider),
        *(("POST", "/sessions", {"cwd": cwd, "settings": each}) for each in wider),
        *(("POST", "/sessions/one/fork", {"settings": each}) for each in wider),
    ]
    tries = [("", *each) for each in requests] + [("\0confined other\n", *requests[0])]
    said = sh(session, f"env -i setsid {python(REQUESTS, json.dumps(tries))}").split()
    assert [*zip(tries, said, strict=True)] == [
        *((each, "403") for each in tries[:-1]),
        (tries[-1], "400"),
    ]


def test_its_children_have_its_walls(site, git):
    settings = ALLOW | {"allow_hosts": ["example.test"], "deny_commands": ["rm *"]}
    session = site.start().session(id="one", worktree=True, settings=settings)
    (secret := site.home / "secret").write_text("planted")
    steps = (
        "mkdir below; cd below",
        "longwatch ask -s guest 'sh touch made; git add .; git commit -qm a'",
        "cd ..; git commit -qm b --allow-empty",
        "longwatch ask -s own --worktree --approvals allow 'sh git log --format=%s'",
    )
    assert "b\na\nfirst" in sh(session, "; ".join(steps))
    for name in ("guest", "own"):
        child = site.get(f"/sessions/{name}")
        assert (child["confined"], child["parent"]) == (True, "one")
        assert child["settings"]["approvals"] == "allow"
        assert child["settings"]["allow_hosts"] == ["example.test"]
        assert child["settings"]["deny_commands"] == ["rm *"]
    (site.root / "outside").mkdir()
    (site.root / "outside/secret").write_text(secret.read_text())
    sh(session, f"mv below old; ln -s {site.root}/outside below")
    site.cli("exec", "guest", "--", "cat", "secret", ok=False)
