"""What an agent, a check, a setup and a hook get of the shell that started the daemon."""

import base64
import json
import os
import shutil
import sys
import zlib
from pathlib import Path

import pytest

from longwatch.parsers import PARSERS
from longwatch.parsers.installation import Installation
from longwatch.supervisor.config.loader import load_config
from longwatch.supervisor.errors import ConfigError
from longwatch.supervisor.processes import environment
from longwatch.supervisor.processes.activation import Activation
from tests.support.site import LONGWATCH, QUICK

LOGINS = {
    *("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "GEMINI_API_KEY"),
    *("DASHSCOPE_API_KEY", "AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "MY_KEY"),
}
OTHERS = {"DEPLOY_TOKEN", "GH_TOKEN", "SSH_AUTH_SOCK", "FOR_ALL", "APP_URL", "OF_QUICK", "MINE"}


def program(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_each_child_gets_what_is_right_for_it(site, git):
    venv, seen = site.root / "venv", site.root / "seen"
    seen.mkdir()
    program(venv / "bin/pytest")
    program(venv / "bin/my-agent", f'#!/bin/sh\nexec {" ".join(QUICK)} "$@"\n')
    (venv / "bin/longwatch").symlink_to(LONGWATCH)
    (venv / "pyvenv.cfg").touch()
    program(site.work / ".git/hooks/post-checkout", f"#!/bin/sh\nenv >{seen}/hook\n")
    site.env |= dict.fromkeys(LOGINS | OTHERS, "hush") | {
        "PATH": f"{venv}/bin:{site.work}/scripts:{site.bin}",
        "VIRTUAL_ENV": str(venv),
        "PYTHONPATH": str(site.work / "src"),
        "CARGO_HOME": "/opt/cargo",
        "NO_PROXY": "localhost",
    }
    project = {"cwd": str(site.work), "worktree": True, "pass_env": ["APP_*", "PYTHON*"]}
    site.configure(
        pass_env=["FOR_ALL"], projects={"app": project | {"setup": f"env >{seen}/setup"}}
    )
    site.provider("quick", command=["my-agent"], pass_env=["OF_QUICK"]).start()
    check = f"env >{seen}/check; command -v longwatch && pytest"
    asking = ("-s", "s", "-p", "app", "--env", "MINE", "--until", check, "--rounds", "1", "hi")
    said = site.cli("ask", *asking, ok=False).stderr
    assert "pytest: not found" in said and "/longwatch\n" in said and "activated" in said

    got = {
        path.name: dict(line.split("=", 1) for line in path.read_text().splitlines())
        for path in seen.iterdir()
    }
    pid = site.get("/sessions/s")["pid"]
    got["agent"] = next(process for process in site.processes() if process.pid == pid).environ()
    of_the_work = {"FOR_ALL", "APP_URL", "MINE"}
    assert {child: got[child].keys() & (LOGINS | OTHERS) for child in got} == {
        "agent": {*of_the_work, "OF_QUICK", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"},
        "check": of_the_work,
        "setup": of_the_work,
        "hook": {"FOR_ALL", "SSH_AUTH_SOCK"},
    }
    for child, variables in got.items():
        assert (variables["CARGO_HOME"], variables["NO_PROXY"]) == ("/opt/cargo", "localhost")
        assert not variables.keys() & {"VIRTUAL_ENV", "PYTHONPATH"}
        assert str(venv) not in variables["PATH"]
        assert child == "hook" or str(site.work) not in variables["PATH"]


@pytest.mark.parametrize(
    ("kind", "command", "files", "expected"),
    [
        ("claude", "claude", {}, {"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"}),
        (
            "claude",
            "claude",
            {"/h/.claude/settings.json": '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}'},
            {"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "AWS_SECRET_ACCESS_KEY"},
        ),
        ("codex", "codex", {"/h/.codex/config.toml": "not toml ["}, {"OPENAI_API_KEY"}),
        (
            "codex",
            "codex",
            {"/h/.codex/config.toml": 'model_providers.mine.env_key = "MY_KEY"'},
            {"OPENAI_API_KEY", "MY_KEY"},
        ),
        (
            "acp",
            "npx @google/gemini-cli@latest --acp",
            {},
            {"GEMINI_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"},
        ),
        ("acp", "/opt/bin/qwen --acp", {}, {"DASHSCOPE_API_KEY", "OPENAI_API_KEY"}),
        ("acp", "opencode acp", {}, set()),
        (
            "acp",
            "opencode acp",
            {
                "/h/.config/opencode/opencode.jsonc": '{"model": "anthropic/x", // mine\n'
                '"provider": {"p": {"apiKey": "{env:MY_KEY}"}}, "mcp": "{env:OPENAI_API_KEY}",}'
            },
            {"ANTHROPIC_API_KEY", "MY_KEY"},
        ),
        ("acp", "other --acp", {}, set()),
    ],
)
def test_an_agent_gets_its_own_login_only(kind, command, files, expected):
    found = Installation("p", tuple(command.split()), {"HOME": "/h"}, lambda p: files.get(p, ""))
    patterns = PARSERS[kind].login_variables(found)
    assert {name for name in LOGINS | OTHERS if environment.matches(name, patterns)} == expected


def test_every_kind_of_activation_is_left_behind(tmp_path):
    def folder(name):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        return str(tmp_path / name)

    kept = [folder(name) for name in ("bin", "conda/condabin", ".pixi/bin", "own-prefix/bin")]
    kept.append(folder("yarn/global/node_modules/.bin"))
    names = ("poetry/app-1/bin", "conda/bin", "other/envs/old/bin", "app/node_modules/.bin")
    lost = [*map(folder, (*names, "app/.pixi/envs/default/bin", "app/tools")), ".", ""]
    (tmp_path / "poetry/app-1/pyvenv.cfg").touch()
    folder("other/envs/old/conda-meta"), folder("own-prefix/conda-meta")
    node = program(tmp_path / "conda/bin/node")
    program(tmp_path / "conda/bin/python")
    change = {
        "p": {"PATH": kept[0], "GOPATH": "/go"},
        "n": {"PATH": f"{tmp_path}/app/tools:{kept[0]}", "GOPATH": "/app/go", "GEM_HOME": "/gems"},
    }
    activation = Activation(
        {
            **change["n"],
            "HOME": str(tmp_path),
            "XDG_CACHE_HOME": folder("cache"),
            "PATH": ":".join([*lost, *kept]),
            "CONDA_PREFIX": str(tmp_path / "conda"),
            "JAVA_HOME": folder("conda/lib/jvm"),
            "DIRENV_DIFF": base64.urlsafe_b64encode(
                zlib.compress(json.dumps(change).encode())
            ).decode(),
        },
        checkout=str(tmp_path),  # A repository of dotfiles is no reason to lose ~/bin.
    )
    path = activation.search_path(["node", "git"])
    assert path.split(":")[:-1] == kept and not shutil.which("python", path=path)
    assert Path(shutil.which("node", path=path)).resolve() == node
    assert [*map(activation.without, ("GOPATH", "GEM_HOME", "JAVA_HOME"))] == ["/go", "", ""]
    assert Activation({"PATH": "/bin", "DIRENV_DIFF": "junk"}).search_path([]) == "/bin"


def test_a_push_has_the_users_credentials_and_no_activation(monkeypatch):
    shell = dict.fromkeys([*OTHERS, "SLACK_BOT_TOKEN", "PYTHONPATH", "GIT_TOKEN"], "hush")
    shell |= {"PIP_INDEX_URL": "https://me:hush@mirror", "GOPROXY": "https://mirror"}
    monkeypatch.setattr(os, "environ", shell | {"PATH": str(Path(sys.executable).parent)})
    pushing = environment.git_environment() | environment.push_environment()
    assert pushing.keys() == shell.keys() - {"SLACK_BOT_TOKEN", "PYTHONPATH"} | {"PATH"}
    assert environment.git_environment().keys() == {"PATH", "SSH_AUTH_SOCK", "GOPROXY"}
    assert "PYTHONPATH" in environment.work_environment(["PYTHONPATH"])


@pytest.mark.parametrize("value", ['["KEY=hush"]', '"KEY"', '[""]'])
def test_pass_env_takes_only_names(tmp_path, value):
    (tmp_path / "c.toml").write_text(f"[providers.claude]\npass_env = {value}\n")
    with pytest.raises(ConfigError, match=r"claude\.pass_env: expected a list of names") as caught:
        load_config(str(tmp_path / "c.toml"))
    assert "hush" not in str(caught.value)
