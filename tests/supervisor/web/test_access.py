"""Who gets in over TCP."""

import contextlib
import socket
import sys

import httpx2
import psutil
import pytest

from longwatch.supervisor.http.routes import operations
from longwatch.supervisor.http.server import MAX_TCP_CONNECTIONS
from tests.supervisor.web.browsers import client, sign_in
from tests.support.site import LONGWATCH, PATIENCE, eventually, trace


def bearer(site):
    return {"Authorization": f"Bearer {(site.state / 'token').read_text().strip()}"}


def listening(site):
    found = psutil.Process(site.daemon.pid).net_connections("tcp")
    return {tuple(c.laddr) for c in found if c.status == "LISTEN"}


@pytest.mark.slow
def test_tcp_is_off_until_asked_for_and_then_on_loopback_until_a_shutdown(site):
    assert not listening(site.start()) and not (site.state / "token").exists()
    opener = site.bin / "browser"
    opener.write_text(f'#!{site.bin}/sh\necho "$1" > {site.root}/opened\n')
    opener.chmod(0o700)
    link = site.cli("web", env=site.env | {"BROWSER": str(opener)}).stdout.strip()
    assert (site.root / "opened").read_text().strip() == link
    ((host, port),) = listening(site)
    assert host == "127.0.0.1" and link.startswith(f"http://{host}:{port}/login?code=")
    assert (site.state / "token").stat().st_mode & 0o777 == 0o600

    with client(f"http://{host}:{port}") as browser:
        sign_in(browser, link)
        site.cli("restart")
        assert browser.get("/v1/status").is_success
        site.crash_and_start()
        assert browser.get("/v1/status").is_success
    site.shut_down()
    assert not listening(site.start())


def test_every_route_needs_the_token(site, address):
    session = site.start().session()
    wrong = [{}, {"Authorization": "Bearer x"}, {"Authorization": b"Bearer \xff"}]
    with client(address) as stranger:
        for operation in operations:
            path = operation.path.replace("{id}", session.id)
            for headers in wrong:
                response = stranger.request(operation.method, path, headers=headers)
                assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
        assert stranger.get("/static/%2e%2e/access.py").status_code == 401
        assert stranger.get("/v1/status", headers=bearer(site)).is_success
        for path in ("/v1/web", f"/v1{session.path}/handoff"):
            refusal = stranger.post(path, json={"pid": 1}, headers=bearer(site))
            assert refusal.status_code == 403 and "unix socket" in refusal.text


@pytest.mark.slow
def test_a_link_works_once_and_becomes_a_strict_cookie(site, address):
    link = site.start().cli("web").stdout.strip()
    with client(address) as first, client(address) as second:
        cookie = sign_in(first, link)[0].headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "Secure" not in cookie
        assert bearer(site)["Authorization"].split()[1] not in cookie + link
        assert first.get("/v1/status").is_success
        assert "set-cookie" not in second.get(link).headers

        name, value = cookie.partition(";")[0].split("=")
        for forged in (f"9{value}", value[:-1], "", ".", "\xe9.\xe9"):
            headers = {"Cookie": f"{name}={forged}".encode("latin-1")}
            headers["Longwatch-Key"] = first.headers["Longwatch-Key"]
            assert second.get("/v1/status", headers=headers).status_code == 401

        (site.state / "token").unlink()
        site.cli("restart")
        assert first.get("/v1/status").status_code == 401


def test_what_another_port_can_get_of_a_sign_in_opens_nothing(site, address):
    session = site.start().session()
    file = site.http.post(f"{session.path}/uploads?name=a.txt", content=b"text").json()["url"]
    with client(address) as browser:
        _, file_key = sign_in(browser, site.post("/web")["url"])
        key, (cookie,) = browser.headers.pop("Longwatch-Key"), browser.cookies.values()
        browser.headers.update({"Origin": address, "Sec-Fetch-Site": "same-origin"})

        def status(path, key, method="GET"):
            return browser.request(method, path, params={"console_key": key}).status_code

        for operation in operations:
            path = operation.path.replace("{id}", session.id)
            assert browser.request(operation.method, path).status_code == 401
        assert 'name="keys"' not in browser.get("/login", follow_redirects=True).text
        for wrong in (cookie, file_key):
            assert browser.get("/v1/status", headers={"Longwatch-Key": wrong}).status_code == 401
            assert (
                status("/v1/sessions", wrong) == status(f"/v1{session.path}/events", wrong) == 401
            )
        assert status(file, cookie) == status("/v1/sessions", key, "POST") == 401
        assert status(file, file_key) == status("/v1/sessions", key) == 200
        browser.cookies.clear()
        assert status(file, file_key) == status("/v1/sessions", key) == 401


def test_other_sites_and_names_are_refused(site, address):
    site.configure(http={"hosts": ["Watch.example"]}).start()
    with client(address) as browser:
        sign_in(browser, site.post("/web")["url"])

        def status(method="GET", **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return browser.request(method, "/v1/sessions", headers=headers).status_code

        assert status("POST", Origin=address) == 201
        assert status(Host="localhost:9000") == 200  # an SSH tunnel
        assert status("POST", Host="watch.example", Origin="https://watch.example") == 201
        assert status(Host="rebound.example") == status(Host="localhost.example") == 403
        assert status(Origin="http://127.0.0.1:3000") == status("POST", Origin="null") == 403
        assert status("POST") == status(Sec_Fetch_Site="same-site") == 401
        assert (
            "default-src 'none'; script-src 'self'"
            in browser.get("/").headers["content-security-policy"]
        )

        link = site.cli("web", "--via", "https://watch.example/").stdout.strip()
        path = link.removeprefix("https://watch.example")
        proxied = browser.get(path, headers={"Host": "watch.example", "X-Forwarded-Proto": "https"})
        assert "Secure" in proxied.headers["set-cookie"]


@pytest.mark.slow
def test_an_agent_cannot_sign_in_or_approve_over_tcp(site, address):
    asker = site.provider("codex", approvals="allow").start().session("claude")
    asker.send("run touch made.txt")
    url = f"{address}/v1{asker.path}/approvals/{asker.approval()['id']}"
    (site.work / "approve.py").write_text(
        f"import httpx2; print(httpx2.post({url!r}, json={{'decision': 'allow'}}, "
        f"headers={bearer(site)}, trust_env=False).text)"
    )
    turn = site.session("codex").ask(f"run {sys.executable} approve.py; {LONGWATCH} web")
    (result,) = trace(turn, "tool_result")
    assert "cannot decide an approval" in result["text"] and "cannot sign in" in result["text"]
    with client(headers=bearer(site)) as person:
        assert person.post(url, json={"decision": "deny"}).is_success


def test_a_port_that_is_taken_is_reported_and_the_daemon_works_on(site, address):
    with socket.create_server(("127.0.0.1", httpx2.URL(address).port)):
        assert "already in use" in site.start().cli("status").stdout
        assert "already in use" in site.cli("web", ok=False).stderr
        assert site.session().ask("hi")["status"] == "answered"
    assert site.cli("web").stdout.startswith(address)
    assert "already in use" not in site.cli("status").stdout


@pytest.mark.slow
def test_connections_past_the_limit_are_closed_and_the_unix_socket_still_serves(site, address):
    [where] = listening(site.start())
    with contextlib.ExitStack() as held:
        for _ in range(MAX_TCP_CONNECTIONS):
            last = held.enter_context(socket.create_connection(where, PATIENCE))
            last.sendall(b"GET /v1/ready HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b" 401 " in last.recv(100)
        assert held.enter_context(socket.create_connection(where, PATIENCE)).recv(1) == b""
        assert site.session().ask("hi")["status"] == "answered"

    def serves():
        with contextlib.suppress(httpx2.TransportError), client(address) as browser:
            return browser.get("/").is_success

    eventually(serves)


def test_rendering_has_a_limit(site):
    assert site.start().post("/render", texts=["*a*", ""])["html"] == ["<p><em>a</em></p>\n", ""]
    refusal = site.http.post("/render", json={"texts": ["a" * 100_001] * 2})
    assert refusal.status_code == 413 and "200,000" in refusal.text


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"listen": "7878"}, "http.listen"),
        ({"listen": "localhost:65536"}, "http.listen"),
        ({"listen": "http://localhost:7878"}, "http.listen"),
        ({"hosts": ["https://watch.example"]}, "http.hosts"),
    ],
)
def test_a_bad_address_is_named(site, settings, key):
    assert key in site.configure(http=settings).cli("serve", "--check", ok=False).stderr
