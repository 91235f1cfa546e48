"""Three servers and three hosts on a network that breaks. $FLEET_FAULTS and $FLEET_SEED vary it."""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from longwatch.supervisor.fleet.membership import invitation
from tests.supervisor.fleet.network import Network
from tests.supervisor.fleet.rig import PROJECT, Rig, bridge_of, connected, post, prompts
from tests.support.site import LONGWATCH, eventually

FAULTS = int(os.environ.get("FLEET_FAULTS", "1000"))
SEED = int(os.environ.get("FLEET_SEED", "18"))
HOSTS, SERVERS = ("a", "b", "c"), ("s1", "s2", "s3")
LONG_SECONDS = 14  # This outlasts a ping, an acknowledgement and a step of a tunnel.
SETTLING_SECONDS = 600


class Cluster:
    """Each fault returns the way to mend it."""

    def __init__(self, rig, network):
        self.rig, self.network, self.servers = rig, network, {}
        rig.directory.create([f"{network.add(name)}:4222" for name in SERVERS], [])
        members = {"a": rig.directory.invite("a", is_control=True)}
        for name in HOSTS[1:]:
            members[name] = rig.directory.invite(name, is_control=False, projects=PROJECT)
        for name in SERVERS:
            self.start_server(name)
        for name in HOSTS:
            network.add(name)
            site = rig.site(name, projects=PROJECT, pool={"max_agents": 3})
            self.start_daemon(name)
            assert site.http.put(
                "/fleet", json={"invitation": invitation(members[name])}
            ).is_success
        for site in rig.hosts.values():
            connected(site)

    def start_server(self, name):
        with (self.rig.owner.root / f"{name}.log").open("ab") as log:
            self.servers[name] = self.rig.owner.spawn(
                *("fleet", "serve", self.rig.directory.path, "--server", name[1]),
                command=(*self.network.inside(name), LONGWATCH),
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        eventually(lambda: psutil.Process(self.servers[name].pid).children(), "a server")

    def start_daemon(self, name):
        self.rig.hosts[name].start((*self.network.inside(name), LONGWATCH))

    def kill_daemon(self, name):
        self.rig.hosts[name].kill()
        return lambda: self.start_daemon(name)

    def freeze_daemon(self, name):
        return _freeze(psutil.Process(self.rig.hosts[name].daemon.pid))

    def kill_bridge(self, name):
        _signal(self._bridge(name), signal.SIGKILL)
        return lambda: None

    def freeze_bridge(self, name):
        return _freeze(self._bridge(name))

    def kill_server(self, name):
        children = psutil.Process(self.servers[name].pid).children()
        os.killpg(self.servers[name].pid, signal.SIGKILL)
        self.servers[name].communicate()
        eventually(lambda: not any(map(_lives, children)))
        return lambda: self.start_server(name)

    def freeze_server(self, name):
        group = self.servers[name].pid
        os.killpg(group, signal.SIGSTOP)
        return lambda: os.killpg(group, signal.SIGCONT)

    def _bridge(self, name):
        def find():
            with contextlib.suppress(psutil.Error):
                return bridge_of(self.rig.hosts[name])

        return eventually(find, "a bridge")


def _lives(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):  # A daemon replaces a bridge that is stuck.
        process.send_signal(number)


def _freeze(process):
    _signal(process, signal.SIGSTOP)
    return lambda: _signal(process, signal.SIGCONT)


def break_things(cluster, chance):
    """Up to two machines have a fault at once, so the servers sometimes lose their majority."""
    network, counts, open_faults = cluster.network, Counter(), {}

    def unplug(name):
        return network.unplug(name)

    def cut(name):
        return network.cut(name, chance.choice([other for other in SERVERS if other != name]))

    of_hosts = [cluster.kill_daemon, cluster.freeze_daemon, cluster.kill_bridge]
    of_hosts += [cluster.freeze_bridge, unplug, cut]
    of_servers = [cluster.kill_server, cluster.freeze_server, unplug, cut]
    for _ in range(FAULTS):
        name = chance.choice([name for name in (*HOSTS, *SERVERS) if name not in open_faults])
        fault = chance.choice(of_hosts if name in HOSTS else of_servers)
        is_long = chance.random() < 0.06
        until = time.monotonic() + (LONG_SECONDS if is_long else chance.uniform(0, 1))
        open_faults[name] = until, fault(name)
        counts[fault.__name__] += 1
        counts["long"] += is_long
        time.sleep(chance.uniform(0, 0.6))
        while open_faults:
            first = min(open_faults, key=lambda key: open_faults[key][0])
            if (left := open_faults[first][0] - time.monotonic()) > 0 and len(open_faults) < 2:
                break
            time.sleep(max(0, left))
            open_faults.pop(first)[1]()
    for _, mend in open_faults.values():
        mend()
    return counts


def keep_sending(desk, to, chance, stop):
    """It returns what was accepted, in order, and which of those were cancelled for certain."""
    accepted, cancelled, doubtful = [], set(), set()

    def is_accepted(text):
        with contextlib.suppress(httpx2.TransportError):
            if to == "any":
                return post(desk, to, text, text, project="app").is_success
            message = {"id": text, "text": text}
            return desk.http.post(f"/sessions/{to}:mail/messages", json=message).is_success
        return False

    for text in (f"{to}-{number}" for number in itertools.count()):
        if stop.wait(chance.uniform(0, 1.5)):
            return accepted, cancelled, doubtful
        while not is_accepted(text):
            time.sleep(0.2)
        accepted.append(text)
        if chance.random() < 0.1:
            doubtful.add(text)
            with contextlib.suppress(httpx2.TransportError):
                name = f"any:{text}" if to == "any" else f"{to}:mail"
                found = desk.http.get("/outbox", params={"session": name}).json()
                for letter in [x for x in found.get("letters", ()) if x["message_id"] == text]:
                    answer = desk.http.delete(f"/outbox/{letter['id']}")
                    if answer.is_success and not answer.json()["detail"]:
                        cancelled.add(text)


@pytest.mark.torture
@pytest.mark.timeout(3 * 3600)
def test_no_accepted_message_is_lost_and_no_task_runs_twice(model):
    rig = Rig(f"http://127.0.0.1:{model.server_port}")
    with contextlib.closing(Network()) as network, contextlib.closing(rig):
        cluster, stop, began = Cluster(rig, network), threading.Event(), time.monotonic()
        desk, targets = rig.hosts["a"], ("any", "b", "c")
        for name in targets[1:]:
            rig.hosts[name].session(id="mail")
        with ThreadPoolExecutor() as pool:
            try:
                senders = {
                    to: pool.submit(keep_sending, desk, to, random.Random(f"{SEED}{to}"), stop)
                    for to in targets
                }
                counts = break_things(cluster, random.Random(SEED))
            finally:
                stop.set()
            sent = {to: sender.result() for to, sender in senders.items()}

        def is_settled():
            over = ("accepted", "cancelled")  # One that is cancelled in doubt stays on the list.
            waiting = [x for x in desk.get("/outbox")["letters"] if x["status"] not in over]
            assert time.monotonic() < deadline, (waiting[:5], desk.get("/status")["health"])
            counts = [site.get("/status")["counts"] for site in rig.hosts.values()]
            return not waiting and not any(c["running"] or c["queued"] for c in counts)

        mended, deadline = time.monotonic(), time.monotonic() + SETTLING_SECONDS
        while not is_settled():
            time.sleep(0.5)
        ran = {name: [text for _, text in prompts(site)] for name, site in rig.hosts.items()}
        times = Counter(text for texts in ran.values() for text in texts)
        print(f"\nseed {SEED}: {FAULTS} faults in {mended - began:.0f} s, {dict(counts)}")
        print(
            f"settled in {time.monotonic() - mended:.0f} s; ran",
            {k: len(v) for k, v in ran.items()},
        )
        assert set(times.values()) == {1}, times.most_common(5)
        for to, (accepted, cancelled, doubtful) in sent.items():
            print(f"to {to}: {len(accepted)} accepted, {len(cancelled)} cancelled")
            assert len(accepted) > FAULTS // 50 and not cancelled & times.keys()
            for text in set(accepted) - times.keys():
                name = f"any:{text}" if to == "any" else f"{to}:mail"
                known = desk.get("/outbox", session=name, all=True)["letters"]
                statuses = [letter["status"] for letter in known if letter["message_id"] == text]
                assert text in doubtful and statuses == ["cancelled"], (text, statuses)
            if to != "any":
                in_order = [text for text in ran[to] if text.startswith(f"{to}-")]
                assert in_order == [text for text in accepted if text in times]
