"""The gate. A proxy of our own stands for the internet, since tests stay on loopback."""

import base64
import socket
import urllib.request

import pytest

from longwatch.supervisor.gate import hosts
from longwatch.supervisor.gate.hosts import Target
from longwatch.supervisor.gate.keeper import Keeper, RefusedError, Rules
from tests.supervisor.confinement.rig import ALLOW, Files, fetch, python, serving, sh, warnings_in
from tests.support.site import eventually, trace

SERVER = """
import http.server as h, sys
class Handler(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(sys.argv[1].encode())
server = h.HTTPServer(("127.0.0.1", 3000), Handler)
open(sys.argv[1], "w").close()
server.serve_forever()
"""


@pytest.fixture
def internet(site):
    with serving(Files) as proxy:
        site.env["HTTP_PROXY"] = f"http://user:p%40ss@127.0.0.1:{proxy.server_port}"
        yield proxy


def test_a_refused_host_is_named_and_can_be_allowed(site, internet):
    session = site.start().session(settings=ALLOW)
    assert sh(session, fetch("http://pypi.org/simple/")) == "served"
    login = f"Basic {base64.b64encode(b'user:p@ss').decode()}"
    assert internet.seen == [("http://pypi.org/simple/", login)]
    assert "p%40ss" not in sh(session, "env")

    turn = session.ask(f"sh {fetch('http://example.test/')}; {fetch('http://example.test/')}")
    remedy = f"longwatch set {session.id} --allow-host example.test"
    assert turn["text"].startswith("403") and [remedy in w for w in warnings_in(turn)] == [True]
    until = {"command": f"{fetch('http://example.test/')} >&-; false", "rounds": 1}
    session.send("count 1", until=until)
    assert remedy in eventually(lambda: [t for t in session.turns() if t.get("check")])[0]["text"]
    assert len(internet.seen) == 1

    pid = session.get()["pid"]
    site.cli(*remedy.split()[1:])
    assert not warnings_in(turn := session.ask(f"sh {fetch('http://example.test/')}"))
    assert turn["text"].strip() == "served" and session.get()["pid"] == pid
    assert sh(session, fetch("http://example.test:8080/")).startswith("403")


def test_the_network_stays_up_and_a_refusal_is_told_while_no_daemon_runs(site, internet):
    session = site.start().session(settings=ALLOW)
    wait = "touch began; while [ ! -e go ]; do sleep 0.02; done"
    both = f"{fetch('http://pypi.org/')}; {fetch('http://example.test/')}"
    message = session.send(f"sh {wait}; {both}; touch ended")
    eventually((site.work / "began").exists)
    site.kill()
    (site.work / "go").touch()
    eventually((site.work / "ended").exists)
    site.start()
    turn = session.answer(message)
    assert turn["text"].startswith("served") and len(warnings_in(turn)) == 1


def test_with_ask_another_host_is_a_request_that_outlives_the_daemon(site, internet):
    session = site.start().session(settings={"confine": True})
    twice = f"sh {fetch('http://example.test/')}; {fetch('http://example.test/')}"
    message = session.send(twice)
    request = session.approval()
    assert request["detail"] == "Connect to example.test" and not internet.seen
    site.crash_and_start()
    assert session.approval()["id"] == request["id"]
    session.decide(request)
    assert session.answer(message)["text"].split() == ["served"] * 2

    message = session.send(twice)
    session.decide(session.approval(), "deny")
    assert session.answer(message)["text"].count("403") == 2
    message = session.send(twice)
    session.decide(session.approval(), "allow_session")
    session.answer(message)
    assert not trace(session.ask(twice), "approval_request") and len(internet.seen) == 6
    assert session.get()["settings"]["allow_hosts"] == ["example.test"]

    message = session.send(
        f"sh {fetch('http://slow.test/')} >&- 2>&- & until [ -e go ]; do sleep 0.02; done"
    )
    session.approval()
    (site.work / "go").touch()
    assert "--allow-host slow.test" in warnings_in(session.answer(message))[0]


def test_a_local_service_is_reached_only_if_it_is_named(site):
    with serving(Files) as named, serving(Files) as other:
        settings = ALLOW | {"allow_hosts": [f"localhost:{named.server_port}"]}
        session = site.start().session(settings=settings)
        assert sh(session, fetch(f"http://localhost:{named.server_port}/")) == "served"
        for host in ("localhost", "127.0.0.1", "0.0.0.0", "2130706433", "[::ffff:127.0.0.1]"):
            by_proxy = f"no_proxy= {fetch(f'http://{host}:{other.server_port}/')}"
            assert sh(session, by_proxy).startswith("403")
        assert not other.seen


def test_each_session_has_its_own_ports(site):
    site.start()
    sessions = [site.session(id=name, settings=ALLOW) for name in ("one", "two")]
    assert "nothing runs" in site.cli("port", "one", 3000, ok=False).stderr
    for session in sessions:
        sh(session, f"{python(SERVER, session.id)} >/dev/null 2>&1 &")
        eventually((site.work / session.id).exists)
    urls = [site.cli("port", session.id, 3000).stdout.strip() for session in sessions]
    assert site.cli("port", "one").stdout == f"3000\t{urls[0]}\n"
    entered = site.cli("exec", "two", "--", "sh", "-c", fetch("http://localhost:3000/"))
    site.kill()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert [direct.open(url).read() for url in urls] == [b"one", b"two"]
    assert entered.stdout == "two\n"


@pytest.mark.parametrize(
    ("entry", "covered", "others"),
    [
        (
            "Example.org",
            ["example.org:443", "example.org.:80"],
            ["example.org:22", "aexample.org:80"],
        ),
        ("*.example.org", ["a.b.example.org:443"], ["example.org:443", "notexample.org:443"]),
        ("example.org:22", ["example.org:22"], ["example.org:443"]),
        ("*", ["example.org:443"], ["localhost:80", "127.0.0.1:80", "10.0.0.1:80", "[::1]:443"]),
        ("10.0.0.0/8", ["10.1.2.3:443"], ["11.0.0.1:443", "ten:443"]),
        ("localhost:5432", ["127.0.0.1:5432"], ["localhost:5433", "127.0.0.2:5432"]),
    ],
)
def test_what_an_entry_covers(entry, covered, others):
    listed = hosts.entry(entry)
    assert [t for t in (*covered, *others) if listed.covers(Target.parse(t))] == covered


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "10.0.0.1", "169.254.0.7", "0.0.0.0", "::ffff:10.0.0.1", "fd00::1"]
)
def test_a_listed_name_may_not_lead_to_a_private_address(address, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (address, 443))])
    monkeypatch.setattr(socket, "create_connection", lambda place, _: place)
    keeper, target = Keeper("one", str(tmp_path / "log")), Target("a.example.test", 443)
    keeper.obey(Rules(["*.example.test", "*"], [], [], {}, ""))
    with pytest.raises(RefusedError, match="private address") as refusal:
        keeper.connect(target)
    remedy = str(refusal.value).split("`")[1].split()[-1]
    for allowed, services in ((["*.example.test", remedy], []), ([], ["a.example.test"])):
        keeper.obey(Rules(allowed, services, [], {}, ""))
        assert keeper.connect(target) == (address, 443)


@pytest.mark.parametrize("address", ["10.0.0.1", "127.0.0.1", "169.254.0.7", "0.0.0.0"])
def test_a_registry_may_be_a_cache_on_the_network_but_not_on_this_machine(
    address, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (address, 443))])
    monkeypatch.setattr(socket, "create_connection", lambda place, _: place)
    keeper, target = Keeper("one", str(tmp_path / "log")), Target("pypi.org", 443)
    keeper.obey(Rules(["pypi.org"], [], [], {}, ""))
    if address == "10.0.0.1":
        assert keeper.connect(target) == (address, 443)
    else:
        with pytest.raises(RefusedError):
            keeper.connect(target)
