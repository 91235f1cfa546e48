"""Notices for programs: webhooks and commands."""

import base64
import json
import shutil
import signal
import threading
from datetime import timedelta

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from longwatch.store.records import utc_now
from tests.support.notices import USE_BASH, faults
from tests.support.site import PATIENCE, eventually, is_alive

OLD, NEW, OTHER = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in (1, 2, 3))


@pytest.mark.slow
def test_a_signed_notice_comes_again_unchanged_after_a_kill(site, receiver):
    site.start().session().ask("before there was a target")
    site.kill()
    (site.root / "secret").write_text(f"{NEW}\r\n{OLD}\r\n")
    hook = {"webhook": receiver.url, "secret_file": "secret"}
    site.configure(notify={"hook": hook}, http={"public_url": "https://watch.example/"})
    session, release = site.start().session(), threading.Event()
    receiver.answer = lambda post: release.wait(PATIENCE) and 200
    turn = session.ask("hello")
    eventually(lambda: receiver.tried)
    assert site.http.patch(session.path, json={"title": "renamed"}).is_success
    site.kill()
    release.set()
    site.start()
    notice, again = receiver.notices(2)
    assert notice == again
    assert (
        notice.items()
        >= {
            "type": "turn_ended",
            "session": session.id,
            "turn_id": turn["id"],
            "status": "answered",
            "title": "hello",
            "excerpt": "You said: hello",
            "link": f"https://watch.example/#/s/{session.id}?turn={turn['id']}",
        }.items()
    )
    for post in receiver.taken:
        assert post.headers["webhook-id"] == notice["key"]
        assert Webhook(OLD).verify(post.body, post.headers) == notice
        assert Webhook(NEW).verify(post.body, post.headers) == notice
        with pytest.raises(WebhookVerificationError):
            Webhook(OTHER).verify(post.body, post.headers)
    session.ask("prose 1")
    assert len(receiver.notices(3)[2]["excerpt"]) <= 500


@pytest.mark.slow
def test_each_target_gets_what_it_asked_for(site, receiver):
    filters = {
        "all": {},
        "bad": {"on": ["failed", "interrupted"], "excerpt": False},
        "app": {"projects": ["app"]},
        "slow": {"min_duration": "1h"},
    }
    targets = {name: {"webhook": f"{receiver.url}/{name}"} | own for name, own in filters.items()}
    site.configure(notify=targets, projects={"app": {"cwd": "work"}}).start()
    plain, in_app = site.session(cwd=str(site.home)), site.session(project="app", cwd=None)
    plain.ask("/model")
    plain.ask("die 1")
    plain.send("try", until={"command": "test -e done || ! touch done"})
    receiver.notices(2, "/all")
    in_app.send(USE_BASH)
    (waiting,) = receiver.notices(1, "/slow")
    assert (waiting["approval_id"], waiting["detail"]) == (in_app.approval()["id"], "Bash: make")
    receiver.notices(1, "/app")
    died, passed, _ = receiver.notices(3, "/all")
    assert (died["excerpt"], passed["type"]) == ("last words", "check_ended")
    assert passed["detail"].startswith("Check 2 of 5") and passed["excerpt"].startswith("You said")
    in_app.post("interrupt")
    assert [n["outcome"] for n in receiver.notices(2, "/app")] == ["waiting", "interrupted"]
    bad = receiver.notices(2, "/bad")
    assert [n["session"] for n in bad] == [plain.id, in_app.id]
    assert not any({"excerpt", "detail"} & n.keys() for n in bad)
    assert [n["title"] for n in bad] == [plain.id, in_app.id]
    assert receiver.notices(1, "/slow") == [waiting]


@pytest.mark.slow
def test_a_dead_target_holds_up_nothing_and_gets_all_that_still_matters(site, receiver):
    dead = f"http://me:hunter2@{receiver.address}/hunter2"
    site.configure(notify={"dead": {"webhook": dead}, "live": {"webhook": receiver.url}}).start()
    receiver.answer = lambda post: 200 if post.path == "/" else 503
    asking, removed = site.session(), site.session()
    message = asking.send(USE_BASH)
    (fault,) = eventually(lambda: faults(site))
    receiver.notices(1)
    asking.decide(asking.approval())
    turns = [asking.answer(message), removed.ask("one"), removed.ask("two")]
    receiver.notices(4)
    assert site.http.delete(removed.path).is_success
    assert "dead" in fault and "HTTP 503" in fault and fault in site.cli("status").stdout
    left = site.cli("shutdown").stderr
    assert "notify.dead: 3 notices left for the next start (it answered HTTP 503)" in left
    assert "notify.live" not in left
    site.daemon.wait(PATIENCE)
    receiver.answer = lambda post: 200
    site.start()
    assert [n["turn_id"] for n in receiver.notices(3, "/hunter2")] == [t["id"] for t in turns]
    assert [n["type"] for n in receiver.notices(3, "/hunter2")] == ["turn_ended"] * 3
    assert "hunter2" not in fault + site.log_file.read_text() and not faults(site)


@pytest.mark.slow
def test_a_refused_notice_is_set_aside_and_given_up_aloud(site, receiver):
    receiver.answer = lambda post: 422 if b"poison" in post.body else 200
    site.configure(notify={"hook": {"webhook": receiver.url}}).start()
    poisoned = site.session()
    poisoned.ask("poison")
    site.session().ask("fine")
    assert [n["title"] for n in receiver.notices(1)] == ["fine"]
    eventually(lambda: "1 refused notice" in "".join(faults(site)))
    path = site.state / "notify/hook.json"
    eventually(lambda: json.loads(path.read_text())["aside"][0].get("overtaken_at"))
    site.kill()
    record = json.loads(path.read_text())
    record["aside"][0]["overtaken_at"] = (utc_now() - timedelta(hours=2)).isoformat()
    path.write_text(json.dumps(record))
    site.start()
    (repair,) = eventually(lambda: [r for r in site.repairs() if "notify.hook" in r])
    assert "HTTP 422" in repair and "gave up" in repair
    eventually(lambda: not faults(site))


def test_a_target_that_is_gone_is_left_alone_and_keeps_no_removed_text(site, receiver):
    receiver.answer = lambda post: 410 if post.path == "/gone" else 200
    targets = {"gone": {"webhook": f"{receiver.url}/gone"}, "live": {"webhook": receiver.url}}
    session = site.configure(notify=targets).start().session()
    session.send("private", until={"command": f"true\n\n: {'x' * 400}\nexit 3", "rounds": 1})
    (notice,) = receiver.notices(1)
    assert notice["detail"].endswith("…`, failed with exit status 3.")
    (fault,) = eventually(lambda: faults(site))
    assert "gone for good" in fault and "HTTP 410" in fault and "trying again" not in fault
    record = site.state / "notify/gone.json"
    assert "private" in record.read_text() and site.http.delete(session.path).is_success
    eventually(lambda: "private" not in record.read_text())
    site.session().ask("later")
    receiver.notices(2)
    assert "notify.gone: 2 notices left for the next start" in site.cli("shutdown").stderr
    assert [post.path for post in receiver.tried].count("/gone") == 1


def test_a_first_boot_tells_the_turns_that_it_recovers(site, receiver):
    session = site.start().session()
    session.send(f"gate {site.root}/never")
    session.until_text("before")
    site.end_processes()
    site.configure(notify={"hook": {"webhook": receiver.url}}).start()
    assert [n["outcome"] for n in receiver.notices(1)] == ["interrupted"]


@pytest.mark.parametrize("lost", ["events", "record"])
def test_a_lost_place_is_told(site, receiver, lost):
    site.configure(notify={"hook": {"webhook": receiver.url}}).start().kill()
    if lost == "events":
        shutil.rmtree(site.state / "events")
    else:
        (site.state / "notify/hook.json").write_text('{"version": 1, "cursor": "x"}')
    site.start().session().ask("later")
    assert [n["type"] for n in receiver.notices(2)] == ["gap", "turn_ended"]
    assert "may have missed notices" in site.repairs()[0]


@pytest.mark.slow
def test_a_command_gets_the_json_and_no_secret_and_leaves_no_process(site):
    script = """
        if test -e hang; then setsid sleep 999 & echo $! >> pids; sleep 999; fi
        env > variables; echo "$0" > word; cat >> notices
    """
    site.env["SLACK_BOT_TOKEN"] = "xoxb-private"
    command = ["sh", "-c", script, "$(id) *"]
    site.configure(notify={"run": {"command": command, "timeout": "2s"}}).start()
    (site.root / "hang").touch()
    turn, pids = site.session().ask("$(touch owned)"), site.root / "pids"

    def started(count):
        eventually(lambda: pids.exists() and len(pids.read_text().split()) >= count)
        return [int(pid) for pid in pids.read_text().split()]

    assert not is_alive(started(2)[0])
    assert "did not finish within 2s" in faults(site)[0]
    site.kill()
    (site.root / "hang").unlink()
    site.start()
    told = site.root / "notices"
    notice = json.loads(eventually(lambda: told.exists() and told.read_text()))
    assert notice["turn_id"] == turn["id"] and not any(map(is_alive, started(2)))
    assert (site.root / "word").read_text() == "$(id) *\n"
    assert "xoxb" not in (site.root / "variables").read_text()

    (site.root / "hang").touch()
    count = len(started(2))
    site.session().ask("for a target that is then renamed")
    started(count + 1)
    site.kill()
    site.settings["notify"] = {"renamed": site.settings["notify"]["run"]}
    site.configure().start()
    assert not any(map(is_alive, started(count + 1)))
    assert any("notify.run is no longer in the config" in repair for repair in site.repairs())


def test_an_agent_that_cannot_start_is_told_as_a_failure(site, receiver):
    (program := site.root / "agent").write_text("#!/bin/sh\n")
    program.chmod(0o700)
    site.provider("gone", type="claude", command=[str(program)])
    session = site.configure(notify={"hook": {"webhook": receiver.url}}).start().session("gone")
    program.unlink()
    session.send("hello")
    (notice,) = receiver.notices(1)
    assert notice["outcome"] == "failed" and str(program) in notice["detail"]


@pytest.mark.slow
def test_a_command_that_failed_for_hours_gets_everything_though_it_fails_once_more(site):
    script = """
        test -e up || exit 7
        if test -e notices && ! test -e hiccup; then echo > hiccup; exit 22; fi
        cat >> notices
    """
    run = {"command": ["sh", "-c", script]}
    session = site.configure(notify={"run": run}).start().session()
    turns, told = [session.ask("one")], site.root / "notices"
    path = site.state / "notify/run.json"
    eventually(lambda: json.loads(path.read_text()).get("aside"))
    assert "1 refused notice" in "".join(faults(site))
    site.kill()
    record = json.loads(path.read_text())
    (aside,) = record["aside"]
    aside["since"] = (utc_now() - timedelta(hours=2)).isoformat()
    turns.append({"id": "second"})
    record["aside"].append(aside | {"notice": aside["notice"] | {"turn_id": "second"}})
    path.write_text(json.dumps(record))
    (site.root / "up").touch()
    site.configure(notify={"run": run | {"excerpt": False}}).start()
    turns.append(session.ask("three"))
    eventually(lambda: told.exists() and told.read_text().count("\n") == 3)
    ids = [json.loads(line)["turn_id"] for line in told.read_text().splitlines()]
    assert ids[0] == turns[0]["id"] and set(ids) == {turn["id"] for turn in turns}
    assert (site.root / "hiccup").exists() and "You said" not in told.read_text()
    eventually(lambda: not faults(site))


@pytest.mark.slow
def test_leaving_repeats_no_notice_and_a_shutdown_sends_the_last_ones(site):
    command = ["sh", "-c", "cat >> notices; sleep 0.4"]
    session = site.configure(notify={"run": {"command": command}}).start().session()
    told = site.root / "notices"
    session.ask("one")
    eventually(told.exists)
    site.daemon.send_signal(signal.SIGUSR2)  # It leaves as it does for a restart.
    site.daemon.wait(PATIENCE)
    site.start()
    session.ask("two")
    session.send(f"gate {site.root}/never")
    session.until_text("before")
    site.shut_down()
    notices = [json.loads(line) for line in told.read_text().splitlines()]
    assert [n["excerpt"] for n in notices] == ["You said: one", "You said: two", "before"]
    assert notices[-1]["outcome"] == "interrupted" and not site.logs("notices not sent")
    assert "in_hand" not in (site.state / "notify/run.json").read_text()
