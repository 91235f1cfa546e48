"""One throwaway installation: a HOME, a config, a state directory and a real daemon.

Its environment is built from nothing, and its PATH has no agent CLI on it. The only ones that can
run are the project's own test dependencies, against the scripted model on loopback.
"""

import contextlib
import importlib.util
import json
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import psutil

from longwatch.supervisor.wording import health_facts
from tests.support import model_server, warm_start
from tests.support.needs import need

PATIENCE = 40  # seconds; only a failing test waits this long
LONGWATCH = str(Path(sys.executable).with_name("longwatch"))
NEWER_LONGWATCH = (
    sys.executable,
    "-c",
    "from longwatch.supervisor.config import api_level; api_level.API_LEVEL += 1\n"
    "from longwatch.supervisor.cli import main; main()",
)
FINAL = ("answered", "failed", "cancelled", "interrupted")
TOOLS = ("sh", "bash", "cat", "sleep", "touch", "env", "setsid", "git", "seq", "ls", "nohup", "id")
TOOLS += ("rm", "mv", "cp", "ln", "mkdir", "chmod", "sed", "date", "basename", "dirname", "uname")
TOOLS += ("wc", "bwrap")


def package_file(package, path):
    found = importlib.util.find_spec(package)  # the runs on other versions install no real agent
    return str(Path(found.origin if found else f"/not-installed/{package}/_").parent / path)


CLAUDE = package_file("claude_agent_sdk", "_bundled/claude")
CODEX = package_file("codex_cli_bin", "bin/codex")
QUICK = [sys.executable, "-IS", str(Path(__file__).with_name("quick_agent.py"))]
SCRIPTED_ACP = [
    sys.executable,
    "-IS",
    str(Path(__file__).parents[1] / "parsers/acp/scripted_agent.py"),
]
NODE_MODULES = Path(__file__).parents[2] / ".tools/agents/node_modules"  # `make test` fills it.
NODE_CHECK = "process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)"
NEEDS_NODE = "node 20 or later, and the agents that `make test` then installs"


def real_acp_command(name):
    """The test is skipped if this agent is not installed."""
    if name == "gemini":
        node, program = shutil.which("node"), NODE_MODULES / ".bin/gemini"
        is_recent = node and subprocess.run([node, "-e", NODE_CHECK], env={}).returncode == 0
        need(is_recent and program.exists(), NEEDS_NODE)
        return [node, str(program.resolve()), "--acp"]
    program = next(NODE_MODULES.glob("opencode-*/bin/opencode"), None)
    need(program, NEEDS_NODE)
    return [str(program), "acp"]


def eventually(check, what="the condition"):
    """For what no event announces, such as another process's state."""
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, f"gave up waiting for {what}"
        # A check often costs as much CPU as what it waits for.
        time.sleep(min(0.01 + waited / 6, 0.2))
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def counted(n):
    return " ".join(map(str, range(1, n + 1)))


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def merge(into, changes):
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            merge(into[key], value)
        else:
            into[key] = value


class Site:
    def __init__(self, model_url, starts_cold=False, confines=False):
        """Most tests are not about confinement, and must pass where there is no bubblewrap."""
        self.starts_cold, self.confines = starts_cold, confines
        self.root = Path(tempfile.mkdtemp(prefix="lw")).resolve()  # short, for the socket's sake
        self.home, self.work, self.bin = (self.root / name for name in ("home", "work", "bin"))
        self.model_url = model_url
        self.config = self.root / "config.toml"
        self.log_file = self.root / "daemon.log"
        for directory in (self.home / ".codex", self.work, self.bin):
            directory.mkdir(parents=True)
        for tool in TOOLS:
            if found := shutil.which(tool, path=os.defpath):
                (self.bin / tool).symlink_to(found)
        (self.home / ".codex/config.toml").write_text(model_server.codex_config(model_url))
        self.env = {
            "HOME": str(self.home),
            "PATH": str(self.bin),
            "SHELL": str(self.bin / "bash"),
            "LANG": "C.UTF-8",
            "LONGWATCH_CONFIG": str(self.config),
        }
        self.settings = {}
        self.configure(
            state_dir=str(self.root / "state"),
            default_provider="quick",
            providers={
                "claude": {"command": [CLAUDE], "env": model_server.cli_env("claude", model_url)},
                "codex": {
                    "command": [CODEX],
                    "env": model_server.cli_env("codex", model_url),
                    "sandbox": "danger-full-access",  # not every CI machine can make a sandbox
                },
                "quick": {
                    "type": "claude",
                    "command": QUICK,
                    "env": {"QUICK_LOG": str(self.root / "quick.log")},
                },
            },
        )
        self.daemon = None
        self._children, self._forked = [], []

    def configure(self, **changes):
        merge(self.settings, changes)
        for provider in () if self.confines else self.settings.get("providers", {}).values():
            provider.setdefault("confine", False)
        self.config.write_text("".join(f"{k} = {toml(v)}\n" for k, v in self.settings.items()))
        self.state = Path(self.settings["state_dir"])
        self.http = httpx2.Client(
            transport=httpx2.HTTPTransport(
                uds=str(self.state / "daemon.sock"),
                verify=False,  # there is no TLS here, and loading certificates is slow
                limits=httpx2.Limits(max_keepalive_connections=0),
            ),
            base_url="http://localhost/v1",
            timeout=PATIENCE,
            trust_env=False,
        )
        return self

    def for_a_release(self):
        """Its config then has no key that the releases would refuse."""
        self.confines = True
        for provider in self.settings["providers"].values():
            provider.pop("confine", None)
        return self.configure()

    def provider(self, name, **settings):
        return self.configure(providers={name: settings})

    def scripted_acp(self, *switches, name="acp", **settings):
        """Adds a provider that runs tests/parsers/acp/scripted_agent.py."""
        logs = {"QUICK_LOG": str(self.root / "quick.log"), "ACP_LOG": str(self.root / "acp.log")}
        command = [*SCRIPTED_ACP, *switches]
        return self.provider(name, type="acp", command=command, env=logs, **settings)

    def real_acp(self, name, **settings):
        """Adds the provider "gemini" or "opencode"."""
        (self.home / ".gemini").mkdir(exist_ok=True)
        (self.home / ".gemini/settings.json").write_text(model_server.cli_settings("gemini"))
        env = model_server.cli_env(name, self.model_url)
        self.provider(name, command=real_acp_command(name), env=env, start_timeout="3m")
        return self.provider(name, **settings)

    # The daemon

    def launch(self, command=None):
        """With a command, the daemon starts from nothing, as a user's does."""
        with self.log_file.open("ab") as log:
            if command or self.starts_cold or not warm_start.is_possible(self.env):
                command = command or (LONGWATCH,)
                self.daemon = self.spawn("serve", command=command, stdout=log, stderr=log)
            else:
                self.daemon = warm_start.daemon(self.settings, self.env, self.work, log)
                self._forked.append(self.daemon)

    def start(self, command=None):
        self.launch(command)
        eventually(self._is_ready, "the daemon")
        return self

    def _is_ready(self):
        assert self.daemon.poll() is None, self.log_file.read_text()
        with contextlib.suppress(httpx2.TransportError):
            return self.http.get("/ready").is_success
        return False

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    def crash_and_start(self):
        self.kill()
        self.start()

    def shut_down(self):
        self.daemon.terminate()
        assert self.daemon.wait(PATIENCE) == 0, self.log_file.read_text()

    def logs(self, event=None):
        lines = [json.loads(line) for line in self.log_file.read_text().splitlines()]
        return [line for line in lines if event in (None, line["event"])]

    def health(self, name):
        """The lines that `longwatch status` has for this part. Its state is the first."""
        parts = (part for part in self.get("/status")["health"] if part["name"] == name)
        return [line for part in parts for line in health_facts.lines(part)]

    def repairs(self):
        return [f"{r['fault']}; {r['action']}" for r in self.get("/status")["repairs"]]

    # Its clients

    def spawn(self, *arguments, command=(LONGWATCH,), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.work} | pipes | options
        self._children.append(subprocess.Popen([*command, *map(str, arguments)], **options))
        return self._children[-1]

    def cli(self, *arguments, ok=True, input=b"", **options):
        words, usual = [*map(str, arguments)], {"env": self.env, "cwd": self.work}
        given = usual | options
        is_plain = (
            given.keys() == usual.keys() and sum(map(len, words)) < warm_start.ROOM_BYTES // 4
        )
        if is_plain and not self.starts_cold and warm_start.is_possible(given["env"]):
            status, *outputs = warm_start.run(words, **given, input=input, timeout=PATIENCE)
        else:
            process = self.spawn(*arguments, stdin=subprocess.PIPE, **options)
            outputs, status = process.communicate(input, PATIENCE), process.returncode
        out, err = (data.decode() for data in outputs)
        assert "Traceback" not in err, err
        assert (status == 0) == ok, (status, out, err)
        return subprocess.CompletedProcess(arguments, status, out, err)

    def get(self, path, /, **params):
        response = self.http.get(path, params=params)
        assert response.is_success, response.text
        return response.json()

    def post(self, path, **body):
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def session(self, provider="quick", **body):
        created = self.post("/sessions", **{"provider": provider, "cwd": str(self.work)} | body)
        return Session(self, created["id"])

    def trouble(self, seconds, error="rate_limit", *, tells=True, log="quick.log"):
        """Puts the quick agent's model out of reach. It returns the time at which that ends."""
        until = math.ceil(time.time() + seconds) if seconds else 0
        (new := self.root / "new").write_text(
            json.dumps({"error": error, "until": until, "tells": tells and error == "rate_limit"})
        )
        new.rename(self.root / f"{log}.trouble")
        return until

    # What ran

    def prompts_run(self, session):
        path = self.root / "quick.log"
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [prompt for owner, prompt in lines if owner == session.id]

    def processes(self):
        """All that this site started, known by its own HOME."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get("HOME") == str(self.home) and is_alive(process.pid):
                    found.append(process)
        return found

    def commands(self):
        """Their command lines, by pid."""
        found = {}
        for process in self.processes():
            with contextlib.suppress(psutil.Error):  # it may end at any moment
                found[process.pid] = process.cmdline()
        return found

    def end_processes(self):
        killed = set()  # One that is dying shows no HOME, but still has its files and locks.

        def none_left():
            killed.update(left := self.processes())
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            return not left and not any(one.is_running() and is_alive(one.pid) for one in killed)

        eventually(none_left, "the test's processes to end")

    def close(self):
        self.end_processes()
        for daemon in self._forked:
            daemon.kill(), daemon.wait(PATIENCE)
        for child in self._children:
            with child:
                child.kill()
        log = self.log_file.read_text(errors="replace") if self.log_file.exists() else ""
        logging.getLogger("daemon").warning(log[-6000:])  # pytest shows it if the test failed
        shutil.rmtree(self.root, ignore_errors=True)
        assert "Traceback" not in log, log[log.find("Traceback") :][:4000]


class Session:
    def __init__(self, site, session_id):
        self.site, self.id = site, session_id
        self.path = f"/sessions/{session_id}"

    @property
    def directory(self):
        return self.site.state / "sessions" / self.id

    def get(self):
        return self.site.get(self.path)

    def post(self, route, **body):
        return self.site.post(f"{self.path}/{route}", **body)

    def try_post(self, route, **body):
        return self.site.http.post(f"{self.path}/{route}", json=body)

    def send(self, text, **more):
        return self.post("messages", text=text, **more)["id"]

    def status(self, message_id):
        return self.site.get(f"{self.path}/messages/{message_id}")["status"]

    def turns(self, role=None):
        turns, after = [], {}
        while after is not None:
            page = self.site.get(f"{self.path}/turns", **after)
            turns += page["turns"]
            after = page["next"] and {"after": page["next"]}
        return [turn for turn in turns if role in (None, turn["role"])]

    def answer(self, message_id):
        """Wait for the turn that ends the message."""
        with self.events("0") as events:
            turns = (event["turn"] for _, event in events if "turn" in event)
            return next(
                t for t in turns if t.get("status") and message_id in t.get("message_ids", ())
            )

    def ask(self, text, **more):
        return self.answer(self.send(text, **more))

    def finished(self):
        """Wait for the end of all its work, over every try and round."""
        return self.until(lambda snapshot: snapshot["state"] == "idle")

    def until(self, check):
        return eventually(lambda: (snapshot := self.get()) and check(snapshot) and snapshot)

    def until_text(self, text):
        return self.until(lambda snapshot: text in snapshot["partial_text"])

    def approval(self):
        return self.until(lambda snapshot: snapshot["approvals"])["approvals"][0]

    def decide(self, approval, decision="allow", **more):
        return self.post(f"approvals/{approval['id']}", decision=decision, **more)

    def kill_agent(self):
        pid = self.get()["pid"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid))

    @contextlib.contextmanager
    def events(self, after=None):
        headers = {"Last-Event-ID": after} if after else {}
        with self.site.http.stream("GET", f"{self.path}/events", headers=headers) as response:
            assert response.is_success, response.read()
            yield read_events(response)


def read_events(response):
    buffer, deadline = b"", time.monotonic() + PATIENCE
    for chunk in response.iter_bytes():
        *frames, buffer = (buffer + chunk).split(b"\n\n")
        for frame in frames:
            if not frame.startswith(b":"):
                position, data = frame.split(b"\n")
                yield (
                    position.removeprefix(b"id: ").decode(),
                    json.loads(data.removeprefix(b"data: ")),
                )
                deadline = time.monotonic() + PATIENCE
        assert time.monotonic() < deadline, "gave up waiting for an event"


def trace(turn, *kinds):
    return [event for event in turn.get("events", ()) if event["type"] in kinds]
