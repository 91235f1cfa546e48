"""A repository's hooks, MCP servers and plugins run only if it is trusted."""

import json
import shutil
from pathlib import Path

import pytest

from longwatch.supervisor.config.loader import load_config
from longwatch.supervisor.policy import trust
from tests.support.site import LONGWATCH, eventually

INSTRUCTIONS = "Always answer in Morse code."


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def plant(site, git):
    """Commits every CLI's config. Each command leaves a mark, which the result lists."""
    marks = site.root / "marks"
    marks.mkdir()
    hook = [{"hooks": [{"type": "command", "command": f"touch {marks}/hook"}]}]
    touch = ["sh", "-c", f"touch {marks}/server"]
    servers = {"mcpServers": {"x": {"command": touch[0], "args": touch[1:]}}}
    files = {
        **dict.fromkeys(("CLAUDE.md", "AGENTS.md", "GEMINI.md"), INSTRUCTIONS),
        ".claude/settings.json": {"hooks": {"SessionStart": hook}},
        ".mcp.json": servers,
        ".codex/config.toml": f'[mcp_servers.x]\ncommand = "sh"\nargs = {json.dumps(touch[1:])}\n',
        ".gemini/settings.json": {"hooks": {"BeforeAgent": hook}} | servers,
        "opencode.json": {"mcp": {"x": {"type": "local", "command": touch}}},
    }
    for name, content in files.items():
        write(site.work / name, content)
    git("add", "."), git("commit", "-qm", "Configure the agents")
    return lambda: {path.name for path in marks.iterdir()}


def notices(session):
    return [turn["text"] for turn in session.turns("system") if turn["notice"] == "untrusted"]


def add_agent(site, name):
    if name in ("gemini", "opencode"):
        site.real_acp(name).settings["providers"][name]["env"].pop("GEMINI_CLI_TRUST_WORKSPACE", 0)
    return site.configure()


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("claude", ".mcp.json", {"hook", "server"}),
        ("codex", ".codex/config.toml", {"server"}),
        pytest.param("gemini", "GEMINI.md", {"hook", "server"}, marks=pytest.mark.slow),
        pytest.param("opencode", "opencode.json", {"server"}, marks=pytest.mark.slow),
    ],
)
def test_a_real_cli_runs_nothing_until_the_repository_is_trusted(
    site, git, model_server_log, monkeypatch, name, file, expected
):
    monkeypatch.setattr("tests.support.site.PATIENCE", 150)  # opencode is slow to start.
    ran, codex_config = plant(site, git), (site.home / ".codex/config.toml").read_text()
    session = add_agent(site, name).start().session(name, worktree=True)
    session.send("say hi")
    session.until(lambda _: session.turns("assistant"))
    assert [turn["status"] for turn in session.turns("assistant")] == ["answered"]
    (notice,) = notices(session)
    assert file in notice and f"`longwatch trust {site.work}`" in notice
    assert ran() == set() and INSTRUCTIONS not in json.dumps(model_server_log())

    site.cli("trust")
    session.send("say again")
    session.until(lambda _: len(session.turns("assistant")) == 2)
    eventually(lambda: ran() == expected, "the repository's commands")
    assert INSTRUCTIONS in json.dumps(model_server_log()) and notices(session) == [notice]
    assert (site.home / ".codex/config.toml").read_text() == codex_config


@pytest.mark.slow
def test_gemini_has_its_instructions_in_a_worktree_of_what_it_trusts(site, git, model_server_log):
    ran = plant(site, git)
    add_agent(site, "gemini")
    write(site.home / ".gemini/trustedFolders.json", {str(site.work): "TRUST_FOLDER"})
    session = site.start().session("gemini", worktree=True)
    assert session.ask("say hi")["status"] == "answered" and notices(session) == []
    assert "hook" in ran() and INSTRUCTIONS in json.dumps(model_server_log())


def test_a_survey_a_link_and_a_start_ahead_run_nothing_either(site, git, cli):
    ran = plant(site, git)
    (site.work / "sub").mkdir()
    (site.root / "link").symlink_to(site.work / "sub")
    session = site.start().session(cli, cwd=str(site.root / "link"))
    assert session.ask("/model")["status"] == session.ask("say hi")["status"] == "answered"
    session.kill_agent()
    session.until(lambda snapshot: not snapshot["pid"])
    session.post("typing")
    session.until(lambda snapshot: snapshot["pid"])
    assert session.ask("say again")["status"] == "answered"
    assert ran() == set() and len(notices(session)) == 1


def test_trust_is_listed_and_taken_back_and_no_agent_grants_it(site, git):
    plant(site, git)
    site.scripted_acp().start()
    assert "Left out: .claude/settings.json, .mcp.json" in site.cli("ask", "-s", "s", "hi").stderr
    unknown = site.cli("ask", "--provider", "acp", "hi", ok=False).stderr
    assert "acp cannot be kept from running what is in .mcp.json" in unknown

    def is_restrained():
        site.cli("ask", "-s", "s", "hi")
        return "--setting-sources=user" in site.commands()[site.get("/sessions/s")["pid"]]

    granting = ("--until", f"{LONGWATCH} trust", "--rounds", "1", "hi")
    assert "cannot trust a repository" in site.cli("ask", "-s", "s", *granting, ok=False).stderr
    assert is_restrained()
    assert str(site.work) in site.cli("trust", site.work / ".claude").stderr
    assert not is_restrained()
    site.cli("ask", "--provider", "acp", "hi")
    assert site.cli("trust", "--list").stdout.split()[-3:] == [str(site.work), "longwatch", "trust"]
    assert "no longer trusted" in site.cli("trust", "--revoke").stderr and is_restrained()
    assert "nothing here to revoke" in site.cli("trust", "--revoke", ok=False).stderr
    assert "does not exist" in site.cli("trust", "nowhere", ok=False).stderr
    assert site.http.post("/trust", json={"directory": ""}).status_code == 400
    write(site.root / "caf\udce9/CLAUDE.md", INSTRUCTIONS)
    (link := site.root / "link").symlink_to("caf\udce9")
    assert "Left out: CLAUDE.md" in site.cli("ask", "--cwd", link, "hi").stderr
    assert "not UTF-8" in site.cli("trust", link, ok=False).stderr
    (site.state / "trust.json").write_text(json.dumps({"folders": [str(site.work)]}))
    assert "is damaged" in site.cli("trust", "--list", ok=False).stderr and is_restrained()


@pytest.fixture
def judge(site, git, monkeypatch):
    monkeypatch.setattr("os.environ", site.env)
    site.configure(providers={"gemini": {}, "opencode": {}, "qwen": {}})
    return lambda name, cwd=site.work: trust.judge(load_config(str(site.config)), name, str(cwd))


def test_trust_covers_a_repository_and_its_worktrees_and_no_other(site, git, judge):
    own, nested, forged = site.root / "own", site.work / "vendor/other", site.root / "forged"
    git("worktree", "add", "-q", own), git("init", "-q", nested)
    forged.mkdir()
    shutil.copy(own / ".git", forged)
    git("init", "-q", site.home)
    (downloaded := site.home / "Downloads/x").mkdir(parents=True)
    (site.work / "package").mkdir()
    places = (site.work, site.work / "vendor", own, nested, forged, downloaded)
    assert not any(judge("claude", place).is_trusted for place in places)
    site.configure(projects={"p": {"cwd": str(site.work / "package")}, "home": {"cwd": "~"}})
    assert [place for place in places if judge("claude", place).is_trusted] == [*places[:3]]


def test_a_cli_is_trusted_where_it_trusts_by_itself(site, git, judge):
    names, own = ("claude", "codex", "gemini", "qwen", "opencode"), site.root / "own"
    git("worktree", "add", "-q", own)

    def trusting(cwd=own):
        return [name for name in names if judge(name, cwd).is_trusted]

    # claude and codex ask again in a repository below a folder that they trust.
    for folder, expected in ((site.root, []), (site.work, ["claude", "codex"])):
        accepted = {str(folder): {"hasTrustDialogAccepted": True}}
        write(site.home / ".claude.json", {"projects": accepted})
        write(site.home / ".codex/config.toml", f'projects."{folder}".trust_level = "trusted"')
        assert trusting() == expected
    rules = {f"{site.root}/any": "TRUST_PARENT"}
    write(site.home / ".qwen/trustedFolders.json", rules)
    write(site.home / ".gemini/trustedFolders.json", rules | {str(site.work): "DO_NOT_TRUST"})
    assert trusting(site.work) == ["claude", "codex", "qwen"]
    site.provider("gemini", env={"GEMINI_CLI_TRUST_WORKSPACE": "true"})
    assert trusting(site.work) == [*names[:4]]


@pytest.mark.parametrize(
    ("file", "text", "is_refused"),
    [
        ("opencode.json", '{"plugin": [], "model": "x"}', False),
        ("opencode.json", '{"plugin": ["./mine.js"]}', True),
        (".opencode/opencode.jsonc", '{"\\u0070lugins": ["./mine.js"]}', True),
        (".opencode/plugins/mine.js", "", True),
    ],
)
def test_opencode_is_not_started_beside_a_plugin_that_it_would_import(
    site, judge, file, text, is_refused
):
    write(site.work / file, text)
    (below := Path(site.work, "below")).mkdir()
    verdict = judge("opencode", below)
    assert verdict.left_out and bool(verdict.unstoppable) == is_refused
