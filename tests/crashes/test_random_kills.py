"""SIGKILL the daemon, an agent, or both, at random moments under traffic. Then count."""

import contextlib
import json
import os
import random
import re
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support import model_server
from tests.support.needs import has_bubblewrap
from tests.support.site import FINAL, counted, eventually

WORDS = 12
SCRIPTED, REAL_ACP = ["quick", "quick", "acp", "acp"], ["gemini", "opencode"]


class Client:
    """Keeps a few messages queued, and follows the events, through every outage."""

    def __init__(self, session):
        self.session = session
        self.accepted, self.streamed = [], []
        self.agent_kills = 0

    def keep_sending(self, enough):
        while not enough.is_set():
            if len(self.accepted) - len(self.streamed) >= 3:
                time.sleep(0.005)
                continue
            key = f"{self.session.id}-{len(self.accepted)}"
            # Every third is too long for one atomic write to a pipe.
            padding = "." * (100_000 if len(self.accepted) % 3 == 2 and self.is_quick else 0)
            padding += "." * (5000 if len(self.accepted) % 5 == 4 else 0)
            eventually(lambda key=key, padding=padding: self._send(key, padding))
            self.accepted.append(key)

    @property
    def is_quick(self):
        return self.session.id.startswith(("quick", "acp"))

    def _send(self, key, padding):
        with contextlib.suppress(httpx2.TransportError):
            text = f"<{key}>{padding}\ncount {WORDS} 10"
            return self.session.post("messages", id=key, text=text)

    def keep_following(self, over):
        cursor, text = "0", ""
        while not over.is_set():
            with contextlib.suppress(httpx2.TransportError), self.session.events(cursor) as events:
                for cursor, event in events:  # noqa: B007
                    if event["type"] == "text_delta":
                        text += event["text"]
                    elif event["type"] == "turn":
                        self.streamed.append((event["turn"]["id"], text))
                        text = ""
            time.sleep(0.01)

    def verify(self, ran):
        turns = [turn for turn in self.session.turns() if not turn.get("notice")]
        expected = [(role, [key]) for key in self.accepted for role in ("user", "assistant")]
        assert [(turn["role"], turn.get("message_ids")) for turn in turns] == expected
        answers = turns[1::2]
        assert self.streamed == [(turn["id"], turn["text"]) for turn in answers]
        ran = [key for key in ran if key in self.accepted]
        assert ran == [key for key in self.accepted if key in ran], "run twice, or out of order"
        for key, turn in zip(self.accepted, answers, strict=True):
            assert self.session.status(key) == turn["status"] in FINAL
            if turn["status"] == "answered":
                assert turn["text"] == counted(WORDS) and key in ran
            else:
                assert counted(WORDS).startswith(turn["text"]), turn
        unanswered = [turn for turn in answers if turn["status"] != "answered"]
        assert len(unanswered) <= self.agent_kills, unanswered
        return Counter(turn["status"] for turn in answers)


def agent_pid(session):
    for path in session.directory.glob("runs/*/run.json"):
        with contextlib.suppress(FileNotFoundError):
            return json.loads(path.read_text()).get("process", {}).get("pid")
    return None


def history_reader(request):
    if "contents" in request:
        return model_server.gemini_history
    if "messages" not in request:
        return model_server.openai_history
    is_chat = "stream_options" in request
    return model_server.chat_history if is_chat else model_server.anthropic_history


def asked_of_the_model(requests):
    for request in requests:
        read = history_reader(request)
        if read is model_server.chat_history and not request.get("tools"):
            continue  # opencode quotes the first prompt when it asks for a title.
        prompts = [entry.text for entry in read(request) if entry.kind == "user"]
        yield from re.findall(r"^<(.+?)>", prompts[-1], re.MULTILINE)[-1:]


def torment(site, providers, kills, seed, model_server_log):
    chooser, enough, over = random.Random(seed), threading.Event(), threading.Event()
    site.scripted_acp()
    for name in set(providers) & set(REAL_ACP):
        site.real_acp(name)
    # The real ACP agents take seconds to start, and must get as far as turns between kills.
    longest_gap = 6 if providers == REAL_ACP else 0.25 if "quick" in providers else 1.5
    for name in providers:
        site.provider(name, on_failure="continue")  # The messages are unrelated.
    (log := site.root / "quick.log").touch()
    (acp_log := site.root / "acp.log").touch()
    site.start()
    # Every second session is confined, and the seed chooses which.
    walls = {"confine": True, "allow_write": [str(log), str(acp_log)]} if has_bubblewrap() else {}
    clients = [
        Client(site.session(name, id=f"{name}{n}", settings=walls if (n + seed) % 2 else {}))
        for n, name in enumerate(providers)
    ]
    victims = Counter()
    with ThreadPoolExecutor(2 * len(clients)) as pool:
        try:
            senders = [pool.submit(client.keep_sending, enough) for client in clients]
            followers = [pool.submit(client.keep_following, over) for client in clients]
            while victims.total() < kills:
                time.sleep(chooser.uniform(0, longest_gap))
                victim, client = (
                    chooser.choice(["daemon", "agent", "both"]),
                    chooser.choice(clients),
                )
                pid = agent_pid(client.session)
                if victim != "daemon" and pid not in {p.pid for p in site.processes()}:
                    continue
                if victim != "agent":
                    site.kill()
                if victim != "daemon":
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                    client.agent_kills += 1
                if victim != "agent":
                    if chooser.random() < 0.2:  # and once more, somewhere in its boot
                        site.launch()
                        time.sleep(chooser.uniform(0.3, 0.9))
                        site.kill()
                    site.start()
                victims[victim] += 1
            enough.set()
            for sender in senders:
                sender.result()
            eventually(lambda: all(len(c.streamed) >= len(c.accepted) for c in clients))
            outcomes = Counter()
            for client in clients:
                if client.is_quick:
                    ran = [
                        prompt[1:].partition(">")[0] for prompt in site.prompts_run(client.session)
                    ]
                else:
                    ran = list(asked_of_the_model(model_server_log()))
                outcomes += client.verify(ran)
        finally:
            enough.set()
            over.set()
            if site.daemon.poll() is None:
                site.shut_down()
    for follower in followers:
        if not isinstance(follower.exception(), AssertionError | None):  # a 503, at shutdown
            raise follower.exception()
    eventually(lambda: site.processes() == [], "the strays to end")  # A gate goes just after.
    site.cli("fsck")
    assert outcomes["answered"]
    print(f"\n{'+'.join(providers)}, seed {seed}: kills {dict(victims)}, messages {dict(outcomes)}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("providers", "kills"), [(SCRIPTED, 9), (["claude", "codex"], 6), (REAL_ACP, 3)]
)
def test_a_few_kills(site, providers, kills, model_server_log):
    torment(site, providers, kills, 0, model_server_log)


@pytest.mark.torture
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize(
    ("providers", "kills"), [(SCRIPTED, 220), (["claude", "codex"], 30), (REAL_ACP, 30)]
)
def test_a_thousand_kills(site, providers, kills, seed, model_server_log):
    torment(site, providers, kills, seed, model_server_log)
