"""SIGKILL the daemon at random moments while schedules, checks and a webhook work. Then count."""

import contextlib
import json
import random
import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from tests.supervisor.automation.scheduling import OPEN, Schedule, prompts
from tests.support.receiver import Receiver
from tests.support.site import LONGWATCH, Session, eventually

WORK = "count 8 10"
FAILING, PASSING = {"command": "sleep 0.1; false", "rounds": 2}, {"command": "sleep 0.1"}
NOTICE_SECONDS = 40  # The courier's longest pause between two tries is shorter.

# Each takes one safeguard out of the daemon, and names the complaint that must follow.
SABOTAGE = {
    "a run was missed": """
advance, booted = planner.advance, datetime.now(UTC)
planner.advance = lambda r, now: advance(replace(r, through=max(r.through, booted)), now)
""",
    "a run was repeated": """
def forgetful(path):
    return replace(r := records.FILE.read(path), through=r.since, spent=())
files.FILE = SimpleNamespace(read=forgetful, write=records.FILE.write)
planner.ids_for_due = lambda name, due: records.ids_for_request(name, str(datetime.now()))
""",
    "a notice was lost": """
def lost(path):
    raise FileNotFoundError
courier.records.FILE = SimpleNamespace(read=lost, encode=courier.records.FILE.encode)
""",
}
SABOTEUR = """
from datetime import UTC, datetime
from types import SimpleNamespace
from msgspec.structs import replace
from longwatch.supervisor.automation.notifications import courier
from longwatch.supervisor.automation.schedules import files, planner, records
from longwatch.supervisor.cli import main
{}
main()
"""


def add_intervals(site):
    (doomed := site.work / "doomed").mkdir()
    jobs = {
        "plain": {"every": 2},
        "passing": {"every": 3, "until": PASSING},
        "failing": {"every": 4, "until": FAILING},
        "shared": {"every": 2, "until": FAILING, "session": site.session(id="shared").id},
        "broken": {"every": 5, "cwd": str(doomed)},
    }
    added = [Schedule(site, name, text=f"<{name}>\n{WORK}", **job) for name, job in jobs.items()]
    doomed.rmdir()
    return added


def add_single(site, name, chooser):
    """It falls due soon, and so most often while the daemon is dead or starting."""
    for seconds in (chooser.uniform(0.3, 1.5), 5, 20):  # On a busy machine, the first may pass.
        at = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        job = {"text": f"<{name}>\n{WORK}", "cwd": str(site.work), "at": at, "tz": "UTC"}
        if (response := site.http.put(f"/schedules/{name}", json=job)).is_success:
            return
    raise AssertionError(response.text)


def kill_often(site, receiver, kills, chooser, command):
    for number in range(kills):
        status = 503 if number % 5 == 1 else 200  # So some kills find notices owed.
        receiver.answer = lambda _, status=status: status
        time.sleep(chooser.uniform(0, 1.2))
        add_single(site, f"once{number}", chooser)
        time.sleep(chooser.uniform(0, 0.5))
        site.kill()
        if chooser.random() < 0.2:  # and once more, somewhere in its boot
            site.launch(command)
            time.sleep(chooser.uniform(0.3, 0.9))
            site.kill()
        site.start(command)
    receiver.answer = lambda _: 200


def come_to_rest(site, intervals):
    """It returns the schedules, once none has anything left to do."""

    def is_at_rest(found):
        return found["state"] != "active" and (found["last"] or {}).get("status") not in OPEN

    for schedule in intervals:
        schedule.post("pause")
    eventually(lambda: all(map(is_at_rest, site.get("/schedules")["schedules"])), "the runs")
    return site.get("/schedules")["schedules"]


def stored_turns(site):
    ids = sorted(path.name for path in (site.state / "sessions").glob("[!.]*"))
    return {session: Session(site, session).turns() for session in ids}


def verify_runs(site, schedules, turns):
    asked = Counter(
        turn["message_ids"][0].split(":")[1]
        for own in turns.values()
        for turn in own
        if turn["role"] == "user" and turn["source"] == "schedule"
    )
    begun = Counter(text[1:].partition(">")[0] for _, text in prompts(site) if text[0] == "<")
    for found in schedules:
        if found["at"]:
            assert begun[found["name"]] >= 1, f"a run was missed: {found}"
            assert begun[found["name"]] == 1, f"a run was repeated: {found}"
    for found in schedules:
        name, totals = found["name"], found["totals"]
        assert asked[name] == totals["runs"], f"{name} has other runs than it recorded"
        assert begun[name] == (0 if name == "broken" else asked[name]), name
        if found["every"]:
            record = json.loads((site.state / f"schedules/{name}.json").read_text())
            first, last = map(datetime.fromisoformat, (record["timing"]["at"], record["through"]))
            due = (last - first) // timedelta(seconds=found["every"])
            assert sum(totals.values()) == due > 0, f"{name} has due times unaccounted for"


def verify_rounds(site, turns):
    """Each message has all its rounds, once. It returns the turn that ends each piece of work."""
    final, begun = set(), Counter(session for session, _ in prompts(site))
    for session, own in turns.items():
        works = []
        for turn in own:
            if turn.get("source") == "schedule":
                works.append([])
            works[-1].append(turn)
        expected = ["user", "failed" if session.startswith("broken") else "answered"]
        if session.startswith("passing"):
            expected += ["passed"]
        elif session.startswith(("failing", "shared")):
            expected = [*expected, "failed"] * FAILING["rounds"]
        for work in works:
            steps = [t.get("status") or t.get("check", {}).get("outcome", t["role"]) for t in work]
            assert steps == expected, (session, work)
            final.add((session, work[-1]["id"]))
        assert begun[session] == len(works) * expected.count("answered"), session
    return final


def verify_notices(receiver, final, seconds):
    def ids_by_turn():
        found = defaultdict(set)
        for post in list(receiver.taken):
            notice = post.json
            found[notice.get("session"), notice.get("turn_id")].add(post.headers["webhook-id"])
        return found

    deadline, owed = time.monotonic() + seconds, len(final)
    while (lost := final - ids_by_turn().keys()) and time.monotonic() < deadline:
        if len(lost) < owed:  # Late notices are paced, so a long backlog takes its time.
            deadline, owed = time.monotonic() + seconds, len(lost)
        time.sleep(0.1)
    assert not lost, f"a notice was lost: {lost}"
    told = ids_by_turn()
    assert told.keys() == final, "something was told that was not final"
    assert all(len(ids) == 1 for ids in told.values()), "a retry had another id"
    assert len(set.union(*told.values())) == len(final), "two notices had one id"


def torment(site, kills, seed, command=(LONGWATCH,), notice_seconds=NOTICE_SECONDS):
    with Receiver() as receiver, contextlib.ExitStack() as ending:
        site.configure(notify={"hook": {"webhook": receiver.url}}, pool={"idle_timeout": "2s"})
        intervals = add_intervals(site.start(command))
        ending.callback(lambda: site.daemon.poll() is None and site.shut_down())
        kill_often(site, receiver, kills, random.Random(seed), command)
        schedules = come_to_rest(site, intervals)
        verify_runs(site, schedules, turns := stored_turns(site))
        verify_notices(receiver, final := verify_rounds(site, turns), notice_seconds)
    assert site.processes() == [], "strays"
    site.cli("fsck")
    totals = sum((Counter(found["totals"]) for found in schedules), Counter())
    print(
        f"\nunattended, seed {seed}: {kills} kills, {dict(totals)}, "
        f"{len(final)} notices in {len(receiver.taken)} deliveries"
    )


@pytest.mark.slow
def test_a_few_kills(site):
    torment(site, 10, 0)


@pytest.mark.torture
@pytest.mark.parametrize("complaint", SABOTAGE)
def test_the_count_notices_a_daemon_that_lacks_a_safeguard(site, complaint):
    command = (sys.executable, "-c", SABOTEUR.format(SABOTAGE[complaint]))
    with pytest.raises(AssertionError, match=complaint):
        torment(site, 10, 0, command, notice_seconds=5)


@pytest.mark.torture
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(1, 5))
def test_a_thousand_kills(site, seed):
    torment(site, 250, seed)
