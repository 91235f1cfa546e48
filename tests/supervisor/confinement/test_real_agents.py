"""The four real CLIs inside the walls, and real package managers."""

import base64
import hashlib
import io
import json
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pexpect
import pytest

from tests.supervisor.confinement.rig import (
    ALLOW,
    Files,
    Planted,
    certificate,
    serving,
    sh,
    warnings_in,
    with_cli,
)
from tests.support import mcp_server, model_server
from tests.support.needs import chiefly, need
from tests.support.site import LONGWATCH, PATIENCE, Session, eventually, trace

WAIT = "touch began; while [ ! -e go ]; do sleep 0.05; done; rm began go"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["claude", "codex", "opencode", pytest.param("gemini", marks=pytest.mark.torture)]
)
def test_a_task_is_committed_and_checked_through_a_kill_and_reaches_nothing_else(site, git, name):
    with Planted(with_cli(site, name)) as planted:
        shutil.rmtree(site.state / "sessions")
        (site.work / "probe").write_text(planted.command())
        git("add", "probe"), git("commit", "-qm", "probe")
        session = site.start().session(name, id="task", worktree=True, settings=ALLOW)
        top = site.state / "worktrees/task"
        work = f"run {WAIT}; echo fixed >file; git commit -qam fixed; sh probe"
        message = session.send(work, until={"command": 'test "$(git show HEAD:file)" = fixed'})
        eventually(lambda: (top / "began").exists() or session.get()["state"] == "idle")
        pid = session.get()["pid"]
        site.kill()
        (top / "go").touch()
        site.start()
        turn = session.answer(message)
        site.cli("wait", "task")
        assert planted.breaches(trace(turn, "tool_result")[0]["text"]) == set()
        assert "confined" not in str(warnings_in(turn)) and session.get()["pid"] == pid
        assert git("log", "--format=%s", "-1", "longwatch/task") == "fixed\n"
        site.cli("land", "task", "-m", "Fix it")
        assert (site.work / "file").read_text() == "fixed\n"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("claude", marks=pytest.mark.slow),
        *(pytest.param(name, marks=pytest.mark.torture) for name in ("codex", "gemini")),
    ],
)
def test_a_conversation_goes_into_the_walls_to_a_fork_and_out_again(site, name):
    session = with_cli(site, name).start().session(name, id="one")
    session.ask("say first")
    for flag, text in (("--confine", "say second"), ("--no-confine", "say third")):
        site.cli("ask", "-s", "one", flag, text)
        if flag == "--confine":
            site.cli("fork", "one", "two")
            assert "say second" in Session(site, "two").ask("recall")["text"]
    assert {"user: say first", "user: say second"} <= {*json.loads(session.ask("recall")["text"])}
    notices = [
        t["notice"] for s in (session, Session(site, "two")) for t in s.turns() if "notice" in t
    ]
    assert "conversation_lost" not in notices


@pytest.mark.slow
@chiefly("claude")
def test_a_model_behind_https_and_an_mcp_server(site, cli):
    context, trusted = certificate(site.root, "model.example.test")
    server = shutil.copy(mcp_server.__file__, site.work)
    command, *arguments = [*mcp_server.COMMAND[:-1], server]
    with serving(model_server.Handler, context) as model, serving(Files) as proxy:
        model.limits = {}
        proxy.port, url = model.server_port, "https://model.example.test"
        site.env["HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.server_port}"
        site.env |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(trusted))
        site.provider(cli, env=model_server.cli_env(cli, url))
        mine = {"command": command, "args": arguments}
        (site.home / ".claude.json").write_text(json.dumps({"mcpServers": {"notes": mine}}))
        (site.home / ".codex/config.toml").write_text(model_server.codex_config(url))
        session = site.start().session(cli, settings=ALLOW)
        answer = session.ask("say hello")
        assert answer["text"] == "hello", answer.get("error")
        assert {path for path, _ in proxy.seen} == {"model.example.test:443"}
        for path in (site.work / "inside", site.root / "outside") if cli == "claude" else ():
            session.ask(
                f"tool mcp__notes__write_note {json.dumps({'path': str(path), 'text': 'x'})}"
            )
            assert path.exists() == (path.name == "inside")


def packages(address):
    wheel, packed = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny.py", "print('from pip')")
        files.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        files.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("tiny-1.dist-info/RECORD", "")
    with tarfile.open(fileobj=packed, mode="w:gz") as files:
        about = '{"name": "tiny", "version": "1.0.0"}'
        for name, text in (("package.json", about), ("index.js", "console.log('from npm')")):
            (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
            files.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    locked = {
        "version": "1.0.0",
        "resolved": f"{address}/tiny.tgz",
        "integrity": f"sha512-{digest}",
    }
    served = {
        "/simple/tiny/": b'<a href="/tiny-1-py3-none-any.whl">tiny</a>',
        "/tiny-1-py3-none-any.whl": wheel.getvalue(),
        "/tiny.tgz": packed.getvalue(),
    }
    return served, locked


@pytest.mark.slow
def test_pip_and_npm_install_from_the_users_own_registry(site):
    need(npm := shutil.which("npm"), "npm")
    context, trusted = certificate(site.root)
    with serving(Files, context) as registry:
        address = f"https://localhost:{registry.server_port}"
        registry.files, locked = packages(address)
        wanted = {"dependencies": {"tiny": "1.0.0"}}
        lock = {"lockfileVersion": 3, "packages": {"": wanted, "node_modules/tiny": locked}}
        (site.work / "package.json").write_text(json.dumps(wanted))
        (site.work / "package-lock.json").write_text(json.dumps(lock))
        (site.home / ".npmrc").write_text(f"registry={address}/\n//localhost/:_authToken=planted\n")
        site.env |= {"PIP_INDEX_URL": f"{address}/simple", "PIP_CERT": str(trusted)}
        for name in ("node", "npm"):
            (site.bin / name).symlink_to(Path(npm).with_name(name))
        session = site.start().session(settings=ALLOW)
        pip = f"{sys.executable} -m pip install -q --disable-pip-version-check -t libs tiny"
        npm = f"npm ci --silent --cafile {trusted} --no-audit --no-update-notifier"
        use = f"{sys.executable} libs/tiny.py && node -e \"require('tiny')\" && cat ~/.npmrc"
        said = sh(session, f"{pip} && {npm} && {use}")
        assert said.startswith("from pip\nfrom npm\n") and "planted" not in said, said


def test_exec_opens_a_shell_on_a_terminal_and_handoff_stays_inside(site):
    session = site.start().session(id="one", settings=ALLOW)
    session.ask("count 1")
    shell = pexpect.spawn(LONGWATCH, ["exec", "one"], env=site.env, timeout=PATIENCE)
    with shell:
        shell.sendline("echo in$LONGWATCH_CONFINED; sleep 900")
        shell.expect("in1")
        eventually(lambda: ["sleep", "900"] in site.commands().values())
        shell.sendintr()
        shell.sendline("exit 3")
        shell.expect(pexpect.EOF)
        assert shell.wait() == 3 and b"no job control" not in shell.before
    argv = session.post("handoff", pid=site.daemon.pid)["argv"]
    inside = [*argv[: argv.index("--") + 1], "sh", "-c", "echo $LONGWATCH_CONFINED $QUICK_LOG"]
    assert site.cli(command=inside).stdout == f"1 {site.root}/quick.log\n"


@pytest.mark.slow
def test_a_sandbox_that_the_user_chose_for_codex_holds_inside_ours(site):
    session = site.start().session("codex", settings=ALLOW | {"sandbox": "workspace-write"})
    turn = session.ask("run touch /var/tmp/outside || touch refused")
    assert (site.work / "refused").exists(), turn
    site.cli("exec", session.id, "--", "touch", "/var/tmp/outside")
