"""HTTPS_PROXY and NO_PROXY hold for the socket as they do for the API."""

import json

import pytest

from tests.supervisor.slack.proxy import Proxy, TlsFront, make_certificate

API_HOST, SOCKET_HOST = "localhost", "127.0.0.1"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def proxy(site, slack, certificate):
    with TlsFront(slack.server_port, *certificate) as front, Proxy() as proxy:
        site.configure(slack={"api_url": f"https://{API_HOST}:{front.port}/api/"})
        slack.socket_url = f"wss://{SOCKET_HOST}:{front.port}"
        site.env["SSL_CERT_FILE"] = str(certificate[0])
        site.env["HTTPS_PROXY"] = f"http://me:hunter2@127.0.0.1:{proxy.port}"
        yield proxy


def check(site, ok):
    output = site.cli("slack", "check", "--json", ok=ok).stdout
    assert "secret-ticket" not in output and "hunter2" not in output
    return {found["name"]: found for found in json.loads(output)}


def test_the_api_and_the_socket_use_the_proxy(site, slack, proxy):
    assert slack.answers(slack.connect().mention("hi"), 1) == ["You said: hi"]
    assert set(proxy.hosts) == {API_HOST, SOCKET_HOST} and proxy.logins == {
        "Basic bWU6aHVudGVyMg=="
    }


def test_the_check_opens_the_socket_and_no_proxy_is_obeyed(site, slack, proxy):
    proxy.blocked.add(SOCKET_HOST)
    found = check(site, ok=False)
    assert (found["app token"]["result"], found["socket"]["result"]) == ("ok", "failed")
    assert SOCKET_HOST in found["socket"]["remedy"]

    proxy.hosts.clear()
    site.env["NO_PROXY"] = SOCKET_HOST
    assert check(site, ok=True)["socket"]["result"] == "ok" and set(proxy.hosts) == {API_HOST}


def test_a_proxy_that_cannot_be_used_is_named(site, slack):
    site.env["HTTPS_PROXY"] = "ftp://me:hunter2@127.0.0.1:1"
    assert "HTTPS_PROXY" in check(site, ok=False)["proxy"]["detail"]
