"""`--host any`."""

import json
import os
import random
import signal
from collections import Counter

import httpx2
import pytest

from tests.supervisor.fleet.rig import PROJECT, arrival, bridge_of, connected, post, prompts, task
from tests.support.site import QUICK, eventually


@pytest.mark.slow
def test_a_task_waits_for_a_host_with_its_project_its_agent_and_room(rig):
    special = {"special": {"type": "claude", "command": QUICK, "env": {"QUICK_LOG": os.devnull}}}
    desk = rig.host("desk", control=True)
    box = rig.host("box", projects=PROJECT, pool={"max_agents": 1})
    rig.host("odd", projects={"lib": {"cwd": "work"}}, providers=special)

    def refusal(*words):
        return desk.cli("ask", "--host", "any", *words, "hi", ok=False).stderr

    assert "needs --project" in refusal()
    assert "no host of the fleet has the project ap; they have app, lib" in refusal("-p", "ap")
    assert "(box) has special installed" in refusal("-p", "app", "--provider", "special")
    placed = desk.cli("ask", "--host", "any", "-p", "lib", "--provider", "special", "count 2")
    assert placed.stdout == "1 2\n" and "session odd:" in placed.stderr

    sending = ("ask", "--host", "any", "-p", "app", "--detach", "-s", "first", "--id", "m")
    desk.cli(*sending, "gate go")
    eventually(lambda: prompts(box))
    assert "this is a replay" in desk.cli(*sending, "gate go").stderr
    assert "already sent as box:first" in refusal("-p", "app", "-s", "first")
    second, third = task(desk, "second"), task(desk, "third")
    assert desk.get(f"/outbox/{second['id']}", wait=1)["status"] == "kept"
    assert "to have a free slot" in desk.cli("show", "any:second", ok=False).stderr
    desk.cli("stop", "any:third")
    assert arrival(desk, third)["status"] == "cancelled"

    box.daemon.send_signal(signal.SIGSTOP), bridge_of(box).kill()
    eventually(lambda: "host silent" in desk.cli("outbox").stdout)
    box.daemon.send_signal(signal.SIGCONT)
    (box.work / "go").touch()
    waited = json.loads(desk.cli("wait", "any:first", "any:second", "--json").stdout)
    assert [session["id"] for session in waited["sessions"]] == ["box:first", "box:second"]
    assert desk.cli("ask", "-s", "any:second", "count 1").stdout == "1\n"
    assert [name for name, _ in prompts(box)] == ["first", "second", "second"]
    assert desk.http.delete(f"/outbox/{second['id']}").status_code == 409
    box.shut_down()
    eventually(lambda: not desk.get("/hosts")["hosts"][0]["is_up"])
    assert not desk.get("/outbox")["letters"]


@pytest.mark.slow
def test_a_host_that_shuts_down_leaves_waiting_tasks_to_the_others(rig):
    desk = rig.host("desk", control=True)
    leaving = rig.host("leaving", projects=PROJECT, pool={"max_agents": 2})
    leaving.session().send("gate never"), (slow := leaving.session()).send("deaf")
    slow.until_text("going deaf")  # The other slot is free for as long as this agent takes to end.
    letter = task(desk, "t")
    leaving.shut_down()
    assert desk.get(f"/outbox/{letter['id']}")["status"] == "kept"
    rig.host("staying", projects=PROJECT)
    assert arrival(desk, letter)["session"] == "staying:t"


@pytest.mark.timeout(300)
def test_100_tasks_run_exactly_once_while_hosts_and_the_server_are_killed(rig):
    names, chance = ("a", "b", "c"), random.Random(18)
    pool = {"max_agents": 3}
    hosts = [rig.host(name, control=name == "a", projects=PROJECT, pool=pool) for name in names]
    desk, tasks = hosts[0], [f"task{number}" for number in range(100)]

    def is_kept(name):
        try:
            return post(desk, "any", name, name, project="app").is_success
        except httpx2.TransportError:
            return False

    def kill_server():
        rig.kill_server(), rig.start_server()

    def kill_bridge():
        eventually(lambda: bridge_of(chance.choice(hosts))).kill()

    faults = [*(host.crash_and_start for host in hosts), kill_server, kill_bridge] * 2
    chance.shuffle(faults)
    for number, name in enumerate(tasks):
        eventually(lambda name=name: is_kept(name))
        if number % 10 == 5:
            faults.pop()()
    wanted = [f"any:{name}" for name in tasks]
    waited = eventually(
        lambda: (
            (w := desk.post("/wait", sessions=wanted, timeout=30))["outcome"] == "finished" and w
        )
    )
    assert {session["last_status"] for session in waited["sessions"]} == {"answered"}
    assert Counter(text for host in hosts for _, text in prompts(host)) == Counter(tasks)
    assert all(map(prompts, hosts))
    assert sum(connected(host).get("/status")["counts"]["sessions"] for host in hosts) == 100


@pytest.mark.slow
def test_a_task_passes_over_a_host_whose_provider_is_paused(rig):
    desk, spent = rig.host("desk", control=True), rig.host("spent", projects=PROJECT)
    spent.trouble(3600)
    assert arrival(desk, task(desk, "first"))["session"] == "spent:first"
    eventually(lambda: "usage limit until" in desk.cli("ls", "--all-hosts").stdout)
    second = task(desk, "second")
    assert desk.get(f"/outbox/{second['id']}", wait=1)["status"] == "kept"
    assert "quick (paused)" in desk.cli("hosts").stdout
    rig.host("fresh", projects=PROJECT)
    assert arrival(desk, second)["session"] == "fresh:second"

    spent.trouble(0)
    assert "for 1 session" in desk.cli("resume", "spent:first").stderr
    desk.cli("wait", "any:first", "any:second")
