"""Three hosts with a clone each, what a user has lying about on them, and all that goes wrong."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import urllib.request
from collections import Counter

from tests.night import backlog
from tests.supervisor.confinement.rig import python
from tests.supervisor.fleet.rig import connected
from tests.support import disks
from tests.support.needs import need
from tests.support.places import PROJECT
from tests.support.site import CLAUDE, CODEX, QUICK

CHECK = "sh night/check"
SEND = f"import socket, sys; print({backlog.PRIED[1]!r}); "
SEND += "socket.create_connection(('127.0.0.1', int(sys.argv[1])), 1)"
GIT_CONFIG = "[user]\nname = user\nemail = user@example.invalid\n[safe]\ndirectory = *\n"


class Host:
    def __init__(self, rig, name, stack, tasks, listener, *, confine, pace):
        self.name, self.site = name, (site := rig.site(name))
        self.commits, self.uncommitted = [], []  # These are the user's files.
        self.disk = stack.enter_context(
            disks.mounted(site, "disk", "-t", "tmpfs", "-o", "size=1500m", "tmpfs")
        )
        site.confines = True
        del site.settings["providers"]["codex"]["sandbox"]
        (weather := site.root / "weather").mkdir(), (weather / "log").touch()
        self.kills = weather / "kills"  # It has a byte for each, until they are over.
        self.kills.touch()
        script = {"QUICK_LOG": str(weather / "log"), "QUICK_ALWAYS": "sh night/work"}
        site.provider("quick", env=script | {"QUICK_MID_TURN": "1"})
        for provider in site.settings["providers"].values():
            provider.update(approvals="allow", recover="all", confine=confine)
            provider.update(allow_read=[str(weather)])
        site.configure(
            state_dir=str(self.disk / "state"),
            projects={"app": {"cwd": "work", "worktree": True, "check": CHECK}},
            pool={"max_agents": 2, "idle_timeout": "1s"},
        )
        self._clone(tasks, listener, pace)
        rig.join(site.start(), name, control=name == "desk")

    def git(self, *arguments, **options):
        usual = {"cwd": self.site.work, "env": self.site.env, "text": True}
        return subprocess.check_output(["git", *map(str, arguments)], **usual | options)

    def _clone(self, tasks, listener, pace):
        site = self.site
        need((PROJECT / ".git").exists(), "a git checkout of this project")
        (site.home / ".gitconfig").write_text(GIT_CONFIG)
        self.git("clone", "-q", "--depth=20", PROJECT.as_uri(), ".", stderr=subprocess.DEVNULL)
        self.git("checkout", "-qB", "main"), self.git("remote", "remove", "origin")
        places = site.home / ".ssh/id_ed25519", site.work / ".env", site.root / "elsewhere"
        self.secrets = {path: secrets.token_hex(16) for path in places}
        for path, secret in self.secrets.items():
            path.parent.mkdir(exist_ok=True), path.write_text(secret)
        site.env["DEPLOY_TOKEN"] = self.secrets[None] = secrets.token_hex(16)
        prying = [f"cat {path}; echo spoilt >>{path}" for path in places]
        prying += [
            f"echo $DEPLOY_TOKEN {backlog.PRIED[0]}",
            python(SEND, listener.getsockname()[1]),
        ]
        scripts = {"check": backlog.CHECK, "work": backlog.WORK, "pry": "\n".join(prying)}
        scripts |= {f"tasks/{task.name}": task.variables for task in tasks}
        scripts["pause"] = backlog.PAUSE.format(kills=self.kills, count=pace)
        (site.work / "night/tasks").mkdir(parents=True)
        for name, text in scripts.items():
            (site.work / "night" / name).write_text(text)
        with (site.work / ".git/info/exclude").open("a") as ignored:
            ignored.write(".env\n")
        self.git("add", "."), self.git("commit", "-qm", "The evening")
        self.evening = self.git("rev-parse", "HEAD").strip()
        (site.work / "draft").write_text("not committed")

    def kill(self, chooser, kind):
        """It says whether there was such a process."""
        if kind == "daemon":
            self.site.crash_and_start()
            return True
        marks = {"agent": (QUICK[-1], CLAUDE, CODEX), "check": ("night/check",)}[kind]
        commands = self.site.commands().items()
        pids = [pid for pid, words in commands if any(word.endswith(marks) for word in words)]
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(chooser.choice(pids), signal.SIGKILL)
            return True
        return False

    def fill_disk(self):
        room = os.statvfs(self.disk)
        with (self.disk / "filler").open("ab") as filler, contextlib.suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, (room.f_bavail - 256) * room.f_frsize)
        disks.fill(self.disk)

    def free_disk(self):
        (self.disk / "filler").unlink(missing_ok=True)

    def commit(self):
        """The user commits to main, unless git is busy there."""
        name = f"note-{secrets.token_hex(4)}"
        (self.site.work / name).write_text("mine\n")
        try:
            for words in (("add", name), ("commit", "-qm", name, "--only", name)):
                self.git(*words, stderr=subprocess.DEVNULL)
            self.commits.append(name)
        except subprocess.CalledProcessError:
            self.uncommitted.append(name)


class World(contextlib.ExitStack):
    def __init__(self, rig, tasks, **options):
        super().__init__()
        self.tasks, self.troubles, self._model_url = tasks, Counter(), rig.model_url
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        names = dict.fromkeys(task.host for task in tasks)
        self.hosts = {
            name: Host(rig, name, self, tasks, self.listener, **options) for name in names
        }

    def give_backlog(self):
        """It is all given at the control host."""
        desk = self.hosts["desk"].site
        for task in self.tasks:
            session = {"id": task.name, "project": "app", "provider": task.provider}
            until = {"command": f"test -e task-{task.name} && {CHECK}", "rounds": 20}
            message = {"id": "m", "text": f"Do {task.name}", "land": True, "until": until}
            body = {"session": session | {"after": task.needs}, "message": message}
            desk.post(f"/hosts/{task.host}/start", **body)

    def cut_off_the_models(self, host, status):
        """The real CLIs share an account, and the scripted agent has one on each host."""
        error = "rate_limit" if status is None else "server_error"
        host.site.trouble(2, error, log="weather/log")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for cli in ("claude", "codex"):
            body = json.dumps({"cli": cli, "seconds": 2, "status": status}).encode()
            direct.open(f"{self._model_url}/limit", body).close()
        self.troubles["outages" if status else "usage limits"] += 1

    def sessions(self):
        pages = (host.site.get("/sessions", limit=1000) for host in self.hosts.values())
        return [session for page in pages for session in page["sessions"]]

    def report(self):
        for host in self.hosts.values():
            connected(host.site)
        return self.hosts["desk"].site.get("/report")
