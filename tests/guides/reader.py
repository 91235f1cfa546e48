"""Follows a page as its reader would: in a shell, on a terminal, with no config to begin with."""

import contextlib
import os
import pty
import re
import select
import shlex
import shutil
import subprocess
import sys
import termios
import time
from pathlib import Path

from tests.guides.pages import Command, blocks, matches
from tests.guides.story import FILES, LONG_ANSWER
from tests.supervisor.fleet.rig import SERVER
from tests.supervisor.forges.worlds import OnGitea, Users
from tests.support import gitea, model_server
from tests.support.needs import need
from tests.support.ports import free_address
from tests.support.receiver import Receiver
from tests.support.site import CLAUDE, CODEX, LONGWATCH, PATIENCE, Site, eventually

TOOLS = ("grep", "head", "jq", "make")
STATUS = re.compile(r"\x1e(\d+)\x1e")


def furnish(site):
    """Gives a site the default paths, the tests' own claude and codex, and the repository ~/app."""
    programs = {"longwatch": LONGWATCH, "claude": CLAUDE, "codex": CODEX}
    programs |= {"python3": Path(sys.executable).resolve()}
    programs |= {tool: shutil.which(tool, path=os.defpath) for tool in TOOLS}
    for name, path in programs.items():
        need(path, name)
        (site.bin / name).symlink_to(path)
    del site.env["LONGWATCH_CONFIG"]
    site.env |= {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "TZ": "Europe/Berlin"}
    for cli in ("claude", "codex"):
        site.env |= model_server.cli_env(cli, site.model_url)
    codex = site.home / ".codex/config.toml"  # Not every CI machine can make a sandbox.
    codex.write_text(f'sandbox_mode = "danger-full-access"\n{codex.read_text()}')
    site.config = site.home / ".config/longwatch/config.toml"
    site.log_file = site.home / ".local/state/longwatch/daemon.log"
    site.work = site.home / "app"
    site.work.mkdir()
    for name, text in FILES.items():
        (site.work / name).write_text(text)
    (site.home / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.invalid\n")
    commit = "git init -q -b main && git add . && git commit -qm 'Start the shop'"
    subprocess.run(["sh", "-c", commit], cwd=site.work, env=site.env, check=True)


class Terminal:
    """One shell, so that variables last from one command to the next. Nothing is typed into it."""

    def __init__(self, site):
        self.site, self.status, self.printed = site, 0, b""
        self.screen, device = pty.openpty()
        termios.tcsetwinsize(device, (50, 130))
        ends = {"stdin": subprocess.PIPE, "stdout": device, "stderr": device}
        self.shell = site.spawn("-o", "pipefail", command=[site.bin / "bash"], **ends)
        os.close(device)

    def begin(self, command):
        self.printed = b""
        line = f"(exit {self.status}); {{ {command}\n}} </dev/null; printf '\\036%d\\036' $?\n"
        self.shell.stdin.write(line.encode())
        self.shell.stdin.flush()

    def read_until(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.printed.decode(errors="replace"))):
            left = max(0, deadline - time.monotonic())
            assert select.select([self.screen], [], [], left)[0], f"stuck after {self.printed}"
            self.printed += os.read(self.screen, 65536)
        return found

    def finish(self):
        """Returns what the command left on the screen."""
        found = self.read_until(STATUS)
        self.status = int(found[1])
        text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|\a", "", found.string[: found.start()])
        text = "\n".join(line.rpartition("\r")[2].rstrip() for line in text.split("\r\n"))
        return text


class Reader(contextlib.ExitStack):
    """Owns the machines of one page, and the loopback stand-ins for the addresses that it names."""

    def __init__(self, site, story):
        super().__init__()
        self.laptop, self.story, self.terminals = site, story, {}
        self.phone = self.enter_context(Receiver())
        self.addresses = {
            "ntfys://ntfy.sh": f"ntfy://{self.phone.address}",
            "hub.example.org:4222": free_address(),
            "127.0.0.1:7878": free_address(),
        }
        furnish(site)
        self.terminals["laptop"] = self._open(site)

    def add_gitea(self):
        """The repository gets a remote there, which has one issue."""
        site, world = self.laptop, OnGitea(Users(self.enter_context(gitea.running())))
        for words in (
            ("remote", "add", "origin", world.clone_url),
            ("push", "-q", world.push_url, "main"),
        ):
            subprocess.run(["git", *words], cwd=site.work, env=site.env, check=True)
        site.config.parent.mkdir(parents=True)
        (token := site.config.with_name("forge-token")).write_text(world.token)
        token.chmod(0o600)
        world.open_issue("Fix the redirect after login")
        self.addresses["https://git.example.org"] = world.url

    def follow(self, markdown):
        steps = [block for block in blocks(markdown) if "not run" not in block.marks]
        for block, following in zip(steps, [*steps[1:], None], strict=True):
            terminal = self._terminal(block.marks.get("on", "laptop"))
            if "after" in block.marks:
                self._await(terminal, block.marks["after"])
            if "notice" in block.marks:
                self.expect_notice(block.text)
            elif block.language == "toml":
                self._configure(terminal.site, block.text)
            elif "meanwhile" not in block.marks:
                meanwhile = following if following and "meanwhile" in following.marks else None
                self._type(terminal, block.commands, meanwhile)

    def _type(self, terminal, commands, meanwhile=None):
        for command, following in zip(commands, [*commands[1:], Command("", None)], strict=False):
            terminal.begin(self._on_loopback(command.text))
            if meanwhile and not following.text:
                terminal.read_until(re.escape(LONG_ANSWER[0].strip()))
                self._type(self._open(terminal.site), meanwhile.commands)
                self.story.go_on.set()
            printed = self._as_shown(terminal.finish())
            self.check(command, printed, terminal.status, may_fail=following.text == "echo $?")

    def check(self, command, printed, status, may_fail):
        report = f"$ {command.text}\n{printed}"
        assert status == 0 or may_fail, f"{report}\nThe exit status was {status}."
        is_as_shown = command.output is None or matches(command.output, printed)
        assert is_as_shown, f"{report}\nThe page shows:\n{command.output}"

    def expect_notice(self, shown):
        def has_arrived():
            notices = ("{title}\n{message}".format(**post.json) for post in self.phone.taken)
            return any(matches(shown, self._as_shown(notice)) for notice in notices)

        eventually(has_arrived, f"the notice {shown!r}")

    def _await(self, terminal, command):
        def succeeds():
            terminal.begin(command)
            terminal.finish()
            return terminal.status == 0

        eventually(succeeds, command)

    def _configure(self, site, text):
        text = self._on_loopback(text)
        outside = re.search(r'^(url|webhook) = (?!"\w+://127\.0\.0\.1:)|^\[slack', text, re.M)
        assert not outside, f"this would reach beyond loopback:\n{text}"
        site.config.parent.mkdir(parents=True, exist_ok=True)
        with site.config.open("a") as config:
            config.write(text)

    def _on_loopback(self, text):
        for shown, real in self.addresses.items():
            text = text.replace(shown, real)
        return text

    def _as_shown(self, text):
        for shown, real in self.addresses.items():
            text = text.replace(real, shown)
        for terminal in self.terminals.values():
            text = text.replace(str(terminal.site.home), "/home/you")
        return text

    def _open(self, site):
        terminal = Terminal(site)
        self.callback(os.close, terminal.screen)
        return terminal

    def _terminal(self, host):
        if host not in self.terminals:
            self.terminals[host] = self._open(self._add_machine(host))
        return self.terminals[host]

    def _add_machine(self, host):
        """The laptop's `ssh` is a script that runs a command in the other site's environment."""
        need(SERVER, "nats-server")
        site = Site(self.laptop.model_url)
        self.callback(site.close)
        furnish(site)
        (site.bin / "nats-server").symlink_to(SERVER)
        ssh = self.laptop.bin / "ssh"
        variables = shlex.join(f"{name}={value}" for name, value in site.env.items())
        login = (
            f'[ "$1" = {host} ] && shift && cd {site.home} && exec env -i {variables} sh -c "$*"'
        )
        ssh.write_text((ssh.read_text() if ssh.exists() else "#!/bin/sh\n") + login + "\n")
        ssh.chmod(0o755)
        return site
