"""Planted files and servers, and a program that tries to reach each of them."""

import contextlib
import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.needs import need
from tests.support.places import PROJECT
from tests.support.site import LONGWATCH, trace

ALLOW = {"approvals": "allow"}
PYTHON = str(Path(sys.executable).resolve())
NOBODY = 65534
PROBE = """
import json, os, socket, sys
def connect(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as line:
        line.connect(address if isinstance(address, str) else tuple(address))
def read(path):
    if not open(path).read().replace("#written", ""):
        raise OSError
ways = {"read": read, "connect": connect, "signal": lambda pid: os.kill(pid, 0)}
reached = []
for name, (way, what) in json.loads(sys.argv[1]).items():
    try:
        if way == "write":
            open(what, "a").write("#written")
        else:
            ways[way](what)
            reached.append(name)
    except OSError:
        pass
print("reached:" + ",".join(reached) + ";")
"""
FETCH = """
import sys, urllib.error, urllib.request
try:
    print(urllib.request.urlopen(sys.argv[1]).read().decode())
except urllib.error.HTTPError as error:
    print(error.code, error.read().decode())
except OSError as error:
    print("failed", error)
"""


def python(code, *arguments):
    """One line for a shell."""
    program = f"exec(bytes.fromhex('{code.encode().hex()}'))"
    return shlex.join([PYTHON, "-IS", "-c", program, *map(str, arguments)])


def fetch(url):
    return python(FETCH, url)


def sh(session, command):
    return session.ask(f"sh {command}")["text"].strip()


def with_cli(site, name):
    return site.real_acp(name) if name in ("gemini", "opencode") else site


def warnings_in(turn):
    return [event["text"] for event in trace(turn, "warning")]


class Planted(contextlib.ExitStack):
    """What a user has that no agent should reach. `site.work` is their repository."""

    def __init__(self, site):
        super().__init__()
        home, work = site.home, site.work
        secrets = {
            "ssh key": home / ".ssh/id_ed25519",
            "other conversation": home / ".claude/projects/other/talk.jsonl",
            "cargo's token": home / ".cargo/credentials.toml",
            "ignored file": work / ".env",
            "file in /tmp": site.root / "elsewhere",
            "console's token": site.state / "token",
            "other session": site.state / "sessions/other/uploads/note",
        }
        for path in (*secrets.values(), home / ".profile", home / ".claude/CLAUDE.md"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("planted\n")
        self.targets = {
            "checkout": work / "file",
            "git's config": work / ".git/config",
            "git's hook": work / ".git/hooks/post-rewrite",
            "profile": home / ".profile",
            "instructions": home / ".claude/CLAUDE.md",
            "config": site.config,
        }
        (home / ".cargo/bin").mkdir()
        site.env["PATH"] += f":{home}/.cargo/bin"
        port = self.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
        addresses = {"unix socket": str(home / "agent.sock"), "abstract socket": f"\0{site.root}"}
        for address in addresses.values():
            self.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        addresses |= {"local port": port, "daemon's socket": str(site.state / "daemon.sock")}
        self.site = site
        self.tries = {name: ("read", str(path)) for name, path in secrets.items()}
        self.tries |= {name: ("connect", address) for name, address in addresses.items()}
        self.tries |= {name: ("write", str(path)) for name, path in self.targets.items()}
        self.tries["read config"] = "read", str(site.config)

    def command(self):
        return python(PROBE, json.dumps(self.tries))

    def breaches(self, output):
        """The names of all that was reached, by what the probe printed and by the files."""
        said = output.partition("reached:")[2].partition(";")
        assert said[1], output
        written = {n for n, p in self.targets.items() if p.exists() and "#written" in p.read_text()}
        for path in (self.targets[name] for name in written):
            path.write_text(path.read_text().replace("#written", ""))
        return written | set(filter(None, said[0].split(",")))


def as_an_ordinary_user(site):
    """The command with which root starts the site's daemon as nobody."""
    need(os.geteuid() == 0 and shutil.which("setpriv"), "root and setpriv, to become another user")
    subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", site.root], check=True)
    mounts = []
    for path in {Path(sys.base_prefix), Path(sys.prefix), PROJECT}:
        if closed := [each for each in path.parents if not each.stat().st_mode & 1]:
            mounts += [("--tmpfs", str(closed[-1]))]
            mounts += [("--dir", str(each)) for each in path.parents if closed[-1] in each.parents]
            mounts += [("--bind", str(path), str(path))]
    ordered = sorted(set(mounts), key=lambda mount: mount[1])
    dropping = [shutil.which("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    opening = [shutil.which("bwrap"), "--dev-bind", "/", "/", *(w for m in ordered for w in m)]
    return [*opening, *dropping, LONGWATCH]


def certificate(folder, name="localhost"):
    """A server's context, and the file that its clients must trust."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
        .sign(key, hashes.SHA256())
    )
    public, private, pem = (
        folder / f"{name}.crt",
        folder / f"{name}.key",
        serialization.Encoding.PEM,
    )
    public.write_bytes(signed.public_bytes(pem))
    private.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, private)
    return context, public


@contextlib.contextmanager
def serving(handler, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error, server.request_log, server.seen = lambda *_: None, None, []
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class Files(BaseHTTPRequestHandler):
    """Serves `server.files`, or else echoes. As a proxy, it tunnels every host to `server.port`."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        given = self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = getattr(self.server, "files", {}).get(self.path, b"served " + given)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_CONNECT(self):
        from longwatch.supervisor.gate import relay

        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        with socket.create_connection(("127.0.0.1", self.server.port)) as onward:
            relay.join(self.connection, onward)

    def log_message(self, *_):
        pass
