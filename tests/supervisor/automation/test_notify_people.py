"""Notices for people, through Apprise, and the commands that check a target."""

import itertools
import json
import shutil
import socket
import threading
import time
from email.utils import formatdate

import httpx2
import pytest

from longwatch.store.records import utc_now
from longwatch.supervisor.automation.notifications import apprise_child, notices
from longwatch.supervisor.automation.notifications.notices import Notice
from longwatch.supervisor.automation.notifications.refusals import refusal
from longwatch.supervisor.config.loader import load_config
from longwatch.supervisor.config.notify_addresses import strays_to_ntfy_sh
from longwatch.supervisor.config.notify_settings import NotifySettings
from longwatch.supervisor.errors import ConfigError
from tests.support.needs import need
from tests.support.notices import USE_BASH, faults
from tests.support.places import PROJECT
from tests.support.ports import free_address, free_port
from tests.support.site import PATIENCE, eventually

NTFY = shutil.which("ntfy", path=PROJECT / ".tools/ntfy/bin")


@pytest.mark.slow
def test_ntfy_gets_one_summary_after_its_outage_and_then_each_notice(site):
    need(NTFY, "ntfy in .tools/ntfy, which .ci/run installs")
    address, console = free_address(), free_address()
    site.configure(
        notify={"phone": {"url": f"ntfy://{address}/hunter2?image=no", "excerpt": True}},
        http={"listen": console, "public_url": "https://watch.example"},
    ).start()
    busy, asking = site.session(id="busy"), site.session(id="asking")
    asking.send(USE_BASH)
    for number in range(12):
        busy.ask(f"turn {number}")
    (fault,) = eventually(lambda: faults(site))
    assert "cannot be reached" in fault and "hunter2" not in fault + site.log_file.read_text()
    site.kill()
    (site.root / "ntfy.yml").write_text(f'listen-http: "{address}"\n')
    site.spawn("serve", "--config", site.root / "ntfy.yml", command=[NTFY])

    def published(count):
        def poll():
            try:
                lines = httpx2.get(f"http://{address}/hunter2/json?poll=1", trust_env=False).text
            except httpx2.TransportError:
                return None
            return len(found := lines.splitlines()) >= count and [[*map(json.loads, found)]]

        return eventually(poll)[0]

    published(0)
    site.start()
    (summary,) = published(1)
    assert summary["title"] == "longwatch: 1 waiting for you, 12 answered"
    assert summary["message"].startswith(f"Waiting for you: {USE_BASH} (asking)\n")
    assert "\nAnswered: turn 0 (busy), 10 turns\n" in summary["message"]
    assert "and 2 more turns" in summary["message"]
    site.http.patch(busy.path, json={"title": "Größe ✓"})
    turn = busy.ask("naïve")
    _, notice = published(2)
    assert notice["title"] == "Answered: Größe ✓"
    assert notice["message"].startswith("You said: naïve\n")
    assert notice["message"].endswith(f"\nhttps://watch.example/#/s/busy?turn={turn['id']}")
    page = httpx2.get(f"http://{console}/", headers={"Host": "watch.example"}, trust_env=False)
    assert page.is_success


@pytest.mark.slow
def test_a_burst_comes_one_by_one_as_text_and_a_refused_notice_in_brief(site, receiver):
    site.configure(notify={"mail": {"url": f"json://{receiver.address}/hunter2?format=html"}})
    session, release = site.start().session(), threading.Event()
    receiver.answer = lambda post: (
        release.wait(PATIENCE) and (400 if b"poison" in post.body else 200)
    )
    session.ask("first")
    eventually(lambda: receiver.tried)
    assert not any("hunter2" in " ".join(argv) for argv in site.commands().values())
    for text in ("<b>bold</b> @everyone <@U1> ![a](b) me@example.org", "third", "fourth"):
        session.ask(text)
    release.set()
    told = receiver.notices(4, "/hunter2")
    assert [notice["title"] for notice in told] == ["Answered: first"] * 4
    for kept in ("&lt;\u200bb&gt;", "]\u200b(b)", "@\u200beveryone", "@\u200bU1", "me@example.org"):
        assert kept in told[1]["message"]
    session.ask("poison")
    assert receiver.notices(5, "/hunter2")[4]["title"] == f"Answered: {session.id}"


@pytest.mark.slow
def test_an_open_topic_gets_only_outcomes_and_ids_also_in_a_summary(site, receiver):
    topic = {"url": f"ntfy://{receiver.address}/topic"}
    site.configure(notify={"phone": topic}, projects={"private": {"cwd": "work"}}).start()
    session = site.session(id="job", project="private", cwd=None)
    session.send("private words", until={"command": "false private", "rounds": 1})
    (failed,) = receiver.notices(1)
    assert (failed["title"], failed["message"]) == ("Failed: job", "session job")
    receiver.answer = lambda post: 503
    session.ask("private words")
    session.send('use Bash {"command": "make private"}')
    session.approval()
    eventually(lambda: faults(site))
    receiver.answer = lambda post: 200
    assert receiver.notices(2)[1]["message"] == "Waiting for you: job\nAnswered: job"
    assert not any(b"private" in post.body for post in receiver.tried)
    assert "excerpt = true" in site.cli("notify", "test").stdout


@pytest.mark.slow
def test_a_quota_of_ntfy_is_named(site):
    need(NTFY, "ntfy in .tools/ntfy, which .ci/run installs")
    config, port = site.root / "ntfy.yml", free_port()
    config.write_text(f'listen-http: "127.0.0.1:{port}"\nvisitor-message-daily-limit: 1\n')
    site.spawn("serve", "--config", config, command=[NTFY])
    site.configure(notify={"phone": {"url": f"ntfy://127.0.0.1:{port}/topic"}})

    def spend():
        try:
            return httpx2.post(f"http://127.0.0.1:{port}/topic", trust_env=False).status_code == 429
        except httpx2.TransportError:
            return False

    eventually(spend)
    said = site.cli("notify", "test", ok=False).stdout
    assert "daily quota of messages is used up" in said and "check the URL" not in said


def test_a_refusal_says_how_long_to_wait():
    assert 100 < refusal(503, formatdate(time.time() + 120, usegmt=True)).retry_after <= 120
    assert [refusal(429, wait).retry_after for wait in ("7", "soon", "99999")] == [7, 0, 3600]
    assert refusal(429, code=42908).retry_after == 900


def test_no_url_reaches_a_public_service_unawares(monkeypatch):
    """Apprise itself says where each URL leads. Nothing is sent."""
    import apprise

    monkeypatch.setattr(socket, "socket", None)
    hosts = ("nas", "nas:8080", "localhost", "10.0.0.2", "[::1]", "a.example", "ntfy.sh.example")
    ends = ("", "/", "/t", "?to=t", "/?to=t", "/t?mode=Cloud", "?to=t&mode=private", "?token=tk_a")
    for login, host, end in itertools.product(("", "me:pw@"), (*hosts, "ntfy.sh"), ends):
        if not (service := apprise.Apprise.instantiate(url := f"ntfys://{login}{host}{end}")):
            continue
        if service.mode == "cloud" or host == "ntfy.sh":
            assert not NotifySettings(url=url).gets_text, url
            is_a_topic = host == "nas" and "to=" not in end
            assert strays_to_ntfy_sh(url) == (host != "ntfy.sh" and not is_a_topic), url
        else:
            assert not strays_to_ntfy_sh(url) and NotifySettings(url=url).gets_text == bool(
                login
            ), url
    for url in ("ntfy://nas:8080", "notica://a.example", "pushdeer://nas:8080", "ntfy://a.example"):
        assert "names a server" in apprise_child.send(url, {})["why"], url
    for url in ("ntfys://ntfy.sh/t", "https://ntfy.sh/t", "ntfy://t", "notica://a.example/key"):
        assert apprise_child.send(url, {}) == {} and not NotifySettings(url=url).gets_text, url
    assert not NotifySettings(webhook="https://ntfy.sh/t").gets_text
    assert NotifySettings(url="tgram://1:a/2").gets_text


def test_a_public_target_does_not_learn_the_consoles_address():
    notice = notices.trial("phone", "https://watch.example")
    public, private = (NotifySettings(url=f"ntfys://{at}/t") for at in ("ntfy.sh", "me:pw@nas"))
    assert not notices.as_sent_to(public, notice).link
    assert notices.as_sent_to(private, notice).link == "https://watch.example"


def test_a_summary_is_bounded_and_begins_with_what_waits():
    def some(outcome):
        facts = {"type": "waiting", "project": "p" * 999, "title": "t\n" * 999, "outcome": outcome}
        return [Notice(key="k", at=utc_now(), session=str(n) * 128, **facts) for n in range(10)]

    counts = {"answered": 400_000, "waiting": 11, "failed": 1}
    summary = notices.summary("k", counts, some("waiting"), some("answered"), "")
    lines = notices.body(summary).splitlines()
    assert notices.headline(summary) == "longwatch: 11 waiting for you, 1 failed, 400,000 answered"
    assert len(lines) == 22 and max(map(len, lines)) < 300
    assert lines[0].startswith("Waiting") and "1 more request waiting" in lines[10]


def test_a_plain_web_address_is_pointed_to_webhook():
    assert "use `webhook`" in apprise_child.send("http://127.0.0.1:1/hook", {})["why"]


@pytest.mark.slow
def test_notify_test_and_doctor_name_what_is_wrong(site, receiver):
    assert "no [notify.NAME]" in site.cli("notify", "test", ok=False).stderr
    (site.root / "secret").write_text("not base64!")
    targets = {
        "good": {"webhook": receiver.url},
        "unsigned": {"webhook": receiver.url, "secret_file": "secret"},
        "typo": {"url": "nfty://hunter2"},
        "absent": {"command": ["notify-sned"]},
        "broken": {"command": ["sh", "-c", "echo no display >&2; exit 3"]},
    }
    site.configure(notify=targets)
    assert site.cli("notify", "test", "good").stdout.startswith("ok")
    site.start()
    output = site.cli("notify", "test", "--json", ok=False).stdout
    found = {check["name"]: check["detail"] for check in json.loads(output)}
    assert [notice["type"] for notice in receiver.notices()] == ["test", "test"]
    assert "must be whsec_" in found["unsigned"] and "cannot use this URL" in found["typo"]
    assert "cannot be started" in found["absent"] and "status 3: no display" in found["broken"]
    assert "the config has good, " in site.cli("notify", "test", "god", ok=False).stderr

    site.session().ask("hello")
    eventually(lambda: {"absent", "broken"} <= {fault.split(":")[0] for fault in faults(site)})
    site.settings["providers"] = {"quick": site.settings["providers"]["quick"]}
    report = site.configure().cli("doctor", "--json", ok=False).stdout
    failed = [check["name"] for check in json.loads(report) if check["result"] == "failed"]
    assert [name for name in failed if "notify" in name] == [f"notify {n}" for n in [*targets][1:]]
    assert "hunter2" not in output + report


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("", "exactly one of url, webhook, command, slack_channel; got none"),
        ('url = "a://hunter2"\ncommand = ["x"]', "got url and command"),
        ('url = "ntfy://hunter2:8080"', "would send to the public ntfy.sh"),
        ('url = "ntfys://ntfy.example.org?to=hunter2"', "would send to the public ntfy.sh"),
        ('url = "hunter2"', "expected an Apprise URL"),
        ('webhook = "http://[hunter2"', "expected an http or https URL"),
        ('webhook = "http://host:hunter2/"', "expected an http or https URL"),
        ('command = "say done"', "expected `array`"),
        ('command = ["x"]\non = ["done"]', "any of answered, failed, interrupted, waiting"),
        ('command = ["x"]\nprojects = ["app"]', "notify.a.projects: the config has no [projects"),
        ('[notify]\nurl = "a://hunter2"', "put this under [notify.NAME]"),
        ('command = ["x"]\nsecret_file = "s"', "only a webhook is signed"),
        ('webhook = "http://a"\nsecret_file = ""', "leave the key out"),
        ('command = ["x"]\ntimeout = "never"', "expected a limit"),
        ('slack_channel = "#general"', "expected an id"),
        ('slack_channel = "C1"', "needs a [slack] table"),
        ('slack_channel = "C1"\n[notify.b]\nslack_channel = "C1"\n[slack]', "has this channel too"),
        ('command = ["x"]\n[http]\npublic_url = "https://a.example/lw"', "with no path"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, table, complaint):
    (path := tmp_path / "config.toml").write_text(f'state_dir = "/tmp/s"\n[notify.a]\n{table}\n')
    with pytest.raises(ConfigError) as refused:
        load_config(str(path))
    assert complaint in str(refused.value) and "hunter2" not in str(refused.value)
