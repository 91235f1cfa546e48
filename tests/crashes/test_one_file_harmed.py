"""Any one file of a session is cut, deleted, replaced or changed, with the daemon down or up.

One daemon carries a batch of victims at once, each with a harm of its own, beside a bystander.
"""

import json
import os
import random
import sys
from collections import Counter
from itertools import product

import psutil
import pytest

from tests.support.site import FINAL, eventually

# The archive of outcomes comes into use after two messages, and not after hundreds.
DAEMON = (
    sys.executable,
    "-c",
    "from longwatch.store.inbox import inbox_log; inbox_log.MAX_SETTLED_MESSAGES = 2\n"
    "from longwatch.supervisor.cli import main; main()",
)
FILES = [
    *("meta.json", "agents.json", "conversation.jsonl", "inflight.jsonl", "inbox.jsonl"),
    *("settled.jsonl", "seal.json", "raw.jsonl", "unfinished", ".conversation.lock"),
    *("blobs/*", "uploads/*.txt", "uploads/.*.json"),
    *("runs/*/run.json", "runs/*/stdin", "runs/*/stdout", "runs/*/stderr"),
]
WORDS = ["queued", "sent", "running", "answered", "user", "assistant", "other/other", ""]


def cut(path, victim):
    os.truncate(path, victim.chooser.randrange(path.stat().st_size or 1))


def cut_at_a_line(path, victim):
    lines = path.read_bytes().splitlines(keepends=True)
    os.truncate(path, sum(map(len, lines[: victim.chooser.randrange(len(lines) or 1)])))


def delete(path, victim):
    path.unlink()


def replace_by_a_copy(path, victim, data=None):
    copy = path.with_name("copy")
    if path.is_fifo():
        os.mkfifo(copy)
    else:
        copy.write_bytes(path.read_bytes() if data is None else data)
    copy.replace(path)


def replace_by_an_older_copy(path, victim):
    replace_by_a_copy(path, victim, victim.backup.get(path, b""))


def change_a_value(path, victim):
    chooser, data = victim.chooser, path.read_bytes()
    lines = [data] if path.suffix == ".json" else data.splitlines(keepends=True)
    try:
        number = chooser.randrange(len(lines))
        record = json.loads(lines[number])
    except ValueError:  # It is empty, or it is not JSON.
        return path.write_bytes(b"\xff" + data[1:])
    holder, key = chooser.choice(list(leaves(record)))
    victim.description += f" line {number + 1}: {key} from {str(holder[key])[:40]!r}"
    if isinstance(value := holder[key], str):
        holder[key] = chooser.choice([value[:-1] + "0", "0" + value[1:], chooser.choice(WORDS)])
    else:
        holder[key] = chooser.choice([0, -1, 10 * (value or 1), (value or 0) + 1, 10**30, None])
    victim.description += f" to {str(holder[key])[:40]!r}"
    lines[number] = json.dumps(record, separators=(",", ":")).encode() + b"\n"
    if chooser.random() < 0.5:
        return path.write_bytes(b"".join(lines))
    return replace_by_a_copy(path, victim, b"".join(lines))


def leaves(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield from leaves(node[key]) if isinstance(node[key], dict | list) else [(node, key)]


HARMS = [cut, cut_at_a_line, delete, replace_by_a_copy, replace_by_an_older_copy, change_a_value]
CASES = [
    (name, harm, is_working)
    for name, harm, is_working in product(FILES, HARMS, (False, True))
    if (is_working or name != "inflight.jsonl")
    and (harm in (delete, replace_by_a_copy) or name != "runs/*/stdin")
]


class Victim:
    def __init__(self, site, name, harm, is_working, seed):
        self.session, self.chooser = site.session(), random.Random(seed)
        self.name, self.harm, self.is_working = name, harm, is_working
        self.description = f"{self.session.id}: {harm.__name__} {name}, working={is_working}"
        self.texts, self.accepted_afterwards, self.backup = {}, [], {}

    def send(self, key, text, **more):
        self.texts[key] = text
        return self.session.try_post("messages", id=key, text=text, **more)

    def begin(self):
        site, path = self.session.site, f"{self.session.path}/uploads?name=notes.txt"
        self.upload = site.http.post(path, content=b"some notes").json()["stored_name"]
        self.send("a", "first", attachments=[self.upload])
        self.send("b", "long " * 8000)

    def go_on(self, gate):
        self.session.answer("b")
        self.send("c", "third")
        files = (path for path in self.session.directory.rglob("*") if path.is_file())
        self.backup = {path: read_if_there(path) for path in files}
        self.session.answer("c")
        if self.is_working:
            self.send("d", f"gate {gate}")
            self.send("e", "queued behind the gate")
            self.session.until_text("before")

    def suffer(self):
        self.harm(sorted(self.session.directory.glob(self.name))[0], self)

    def is_refused(self):
        """It also sends each message again, as a client that is unsure would, and a new one."""
        session, site = self.session, self.session.site
        fresh = f"afterwards {len(self.texts)}"
        responses = [self.send(key, text) for key, text in [*self.texts.items(), (fresh, fresh)]]
        self.accepted_afterwards += [fresh] if responses[-1].is_success else []
        for route in ("", "/turns", f"/uploads/{self.upload}"):
            responses.append(site.http.get(session.path + route))
        assert {r.status_code for r in responses} <= {200, 202, 404, 409}, self.description
        return any(response.status_code == 409 for response in responses)

    def is_at_rest(self):
        response = self.session.site.http.get(self.session.path)
        return response.status_code == 409 or response.json()["state"] == "idle"

    def verify(self):
        session = self.session
        ran = Counter(session.site.prompts_run(session))
        assert max(ran.values()) == 1, f"{self.description}: ran twice: {ran}"
        outcomes = {key: turn for turn in session.turns() for key in turn.get("message_ids", ())}
        for key in self.accepted_afterwards:
            assert key in outcomes, f"{self.description}: lost {key}"
            assert session.status(key) == outcomes[key]["status"] in FINAL, self.description
            assert outcomes[key].get("error") or outcomes[key]["text"] == f"You said: {key}"


def read_if_there(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def fsck(site, *flags):
    findings = json.loads(site.spawn("fsck", "--json", *flags).communicate()[0])
    print(*findings, sep="\n")
    return findings


def harm_a_batch(site, cases, seed, *, daemon_is_up):
    site.provider("quick", on_failure="continue")  # Every message must come to an end.
    site.configure(record_raw=True, pool={"max_agents": 100}).start(DAEMON)
    gate, bystander = site.work / "go", site.session()
    victims = [Victim(site, *case, seed=f"{seed} {n}") for n, case in enumerate(cases)]
    waiting = bystander.send(f"gate {gate}")
    for victim in victims:
        victim.begin()
    for victim in victims:
        victim.go_on(gate)
    bystander.until_text("before")
    if not daemon_is_up:
        site.kill()
    for victim in victims:
        victim.suffer()
        print(victim.description)
    if not daemon_is_up:
        site.start(DAEMON)

    refused = {victim.session.id for victim in victims if victim.is_refused()}
    gate.touch()
    assert bystander.answer(waiting)["text"] == "before after"
    for victim in victims:
        eventually(victim.is_at_rest, victim.description)
    refused |= {victim.session.id for victim in victims if victim.is_refused()}
    for victim in victims:
        eventually(victim.is_at_rest, victim.description)
    site.cli("ls")
    findings = fsck(site)
    assert refused <= {finding["session"] for finding in findings}, "fsck missed a refusal"
    # The daemon has mended or refused all else. It never reads its mirror, or a lost file.
    unnoticed = [f for f in findings if f["session"] not in refused and not f["note"]]
    assert not [finding for finding in unnoticed if "raw.jsonl" not in finding["fault"]]
    held = Counter(file.path for file in psutil.Process(site.daemon.pid).open_files())
    assert all(count == 1 for path, count in held.items() if "/sessions/" in path), held

    site.shut_down()
    assert not site.processes(), site.commands()
    findings = fsck(site, "--repair")
    newer = {finding["session"] for finding in findings if "upgrade" in finding["fault"]}
    assert all(f["session"] in newer or "cannot be repaired" in f["note"] for f in fsck(site))
    site.start(DAEMON)
    victims = [victim for victim in victims if victim.session.id not in newer]
    assert not [victim.description for victim in victims if victim.is_refused()]
    for victim in victims:
        eventually(victim.is_at_rest, victim.description)
    site.shut_down()
    site.start(DAEMON)
    for victim in victims:
        victim.verify()


def batch_of(seed, size):
    """The batches of consecutive seeds go through all the cases before any comes again."""
    start = seed * size
    order = [random.Random(n).sample(CASES, len(CASES)) for n in range(start // len(CASES) + 2)]
    return [case for cases in order for case in cases][start : start + size]


@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["down", "up"])
def test_some_harms(site, daemon):
    harm_a_batch(site, batch_of(daemon == "up", 10), 0, daemon_is_up=daemon == "up")


@pytest.mark.torture
@pytest.mark.timeout(600)
@pytest.mark.parametrize("daemon", ["down", "up"])
@pytest.mark.parametrize("seed", range(18))
def test_every_harm_to_every_file(site, daemon, seed):
    harm_a_batch(site, batch_of(seed, 21), seed, daemon_is_up=daemon == "up")


@pytest.mark.torture
@pytest.mark.timeout(600)
@pytest.mark.parametrize("daemon", ["down", "up"])
@pytest.mark.parametrize("seed", range(10))
def test_many_changed_values(site, daemon, seed):
    files = [name for name in FILES if "json" in name and "raw" not in name] + ["runs/*/stdout"]
    cases = [(name, change_a_value, True) for name in files * 2]
    harm_a_batch(site, cases, f"values {seed}", daemon_is_up=daemon == "up")
