"""Notices for people, through Apprise, and the commands that check a target."""

import json
import shutil
import socket
import threading
from pathlib import Path

import httpx2
import pytest

from longwatch.store.records import utc_now
from longwatch.supervisor.automation.notifications import apprise_child, notices
from longwatch.supervisor.automation.notifications.notices import Notice
from longwatch.supervisor.config import load_config
from longwatch.supervisor.errors import ConfigError
from tests.automation.test_notify_programs import USE_BASH, faults
from tests.support.needs import need
from tests.support.site import PATIENCE, eventually

NTFY = shutil.which("ntfy", path=Path(__file__).parents[2] / ".tools/ntfy/bin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


@pytest.mark.slow
def test_ntfy_gets_one_summary_after_its_outage_and_then_each_notice(site):
    need(NTFY, "ntfy in .tools/ntfy, which .ci/run installs")
    address, console = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    site.configure(
        notify={"phone": {"url": f"ntfy://{address}/hunter2?image=no"}},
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
    assert "use `webhook`" in apprise_child.send("http://127.0.0.1:1/hook", {})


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
    eventually(lambda: {"absent", "broken"} <= {fault.split()[0] for fault in faults(site)})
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
    with pytest.raises(ConfigError) as refusal:
        load_config(str(path))
    assert complaint in str(refusal.value) and "hunter2" not in str(refusal.value)
