"""What each CLI is given when it is confined, and what becomes of codex's own sandbox."""

import json
from pathlib import PurePosixPath

import pytest
from msgspec.structs import astuple

from longwatch.parsers import PARSERS, Chosen, CodexParser, Needs, Options, Prompt, wire
from longwatch.parsers.installation import Installation

CLIS = ("claude", "codex", "gemini", "opencode", "qwen")
ID = "01234567-89ab-cdef-0123-456789abcdef"
URL = "http://127.0.0.1:8123/v1"
NO_SANDBOX = {"type": "dangerFullAccess"}


def installed(command, files=None, **environment):
    """The parser, and an installation whose files are given by their paths below its home."""
    words = tuple(command.split())
    texts = {
        f"/h/{path}": text if isinstance(text, str) else json.dumps(text)
        for path, text in (files or {}).items()
    }
    found = Installation("p", words, {"HOME": "/h", **environment}, lambda p: texts.get(p, ""))
    return PARSERS.get(words[0], PARSERS["acp"]), found


def needs(command, files=None, project=(), **environment):
    parser, found = installed(command, files, **environment)
    return parser.needs(found, project)


def test_an_unknown_agent_gets_nothing():
    parser, found = installed("other --acp --yolo")
    assert parser.needs(found) == Needs()
    assert (parser.conversation_files(found, ID), parser.configured_mode(found)) == ((), None)


@pytest.mark.parametrize(
    ("cli", "variable", "folder"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", "/else"),
        ("codex", "CODEX_HOME", "/else"),
        ("gemini", "GEMINI_CLI_HOME", "/else/.gemini"),
        ("qwen", "QWEN_HOME", "/else"),
    ],
)
def test_a_conversation_is_in_a_private_folder_and_in_nothing_that_is_shown(cli, variable, folder):
    parser, found = installed(cli, **{variable: "/else/"})
    given, files = parser.needs(found), parser.conversation_files(found, ID)
    assert given.folders == (folder,) and {place for place, _ in files} == {folder}
    for _, glob in files:
        path = PurePosixPath(folder, glob)
        assert ID[:8] in glob and not any(map(path.is_relative_to, given.reads + given.logins))


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("conversation_id", ["", "*", "../x", f"{ID}/..", f"{ID}\n", "ses_1"])
def test_an_odd_id_names_no_file(cli, conversation_id):
    parser, found = installed(cli)
    assert parser.conversation_files(found, conversation_id) == ()


def test_a_fork_of_codex_names_its_source():
    line = wire.encode({"type": "session_meta", "payload": {"history_base": {"thread_id": ID}}})
    lines = (line, line[:-9], b'{"payload": {}}')
    assert list(map(CodexParser.source_conversation, lines)) == [ID, None, None]


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("text", ["\0", "[]", '{"env": 1, "provider": [], "projects": 2}'])
def test_damaged_files_still_give_absolute_paths(cli, text):
    parser, found = installed(cli, OPENCODE_CONFIG="relative", NODE_EXTRA_CA_CERTS="relative")
    folders, reads, logins, copies, *_ = astuple(parser.needs(found._replace(read=lambda _: text)))
    assert folders and all(path.startswith("/h/") for path in (*folders, *reads, *logins, *copies))


def test_claude_is_told_of_no_other_project():
    here = {"mcpServers": {"a": {}}, "history": ["secret"], "lastSessionId": ID}
    state = {"userID": "u", "githubRepoPaths": {"o/r": []}, "projects": {"/a": here, "/b": {}}}
    copy = needs("claude", {".claude.json": state}, ["/a"]).copies["/h/.claude.json"]
    assert json.loads(copy) == {"userID": "u", "projects": {"/a": {"mcpServers": {"a": {}}}}}


def test_instructions_bring_the_markdown_that_they_import():
    files = {
        ".claude/CLAUDE.md": "See @~/notes/a.md, not `@~/quoted.md` or @~/.ssh/id_rsa.",
        "notes/a.md": "@b.md @../.claude/CLAUDE.md",
    }
    reads = [path for path in needs("claude", files).reads if not path.startswith("/h/.")]
    assert reads == ["/h/notes/a.md", "/h/notes/b.md"] and "ssh" not in str(needs("claude", files))


def test_claude_sees_a_marketplace_that_is_a_local_folder():
    known = {"m": {"source": {"source": "directory"}, "installLocation": "/h/mine"}}
    assert "/h/mine" in needs("claude", {".claude/plugins/known_marketplaces.json": known}).reads


CLAUDE_LOGIN = {".claude/.credentials.json": {"claudeAiOauth": {"refreshToken": "t"}}}
CODEX_LOGIN = {".codex/auth.json": {"tokens": {"refresh_token": "t"}}}
GEMINI_LOGIN = {
    ".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}},
    ".gemini/oauth_creds.json": {"refresh_token": "t"},
}
OPENCODE_LOGIN = {".local/share/opencode/auth.json": {"openai": {"type": "oauth"}}}
QWEN_LOGIN = {".qwen/settings.json": {"security": {"auth": {"selectedType": "qwen-oauth"}}}}


@pytest.mark.parametrize(
    ("cli", "files", "hosts", "is_writable"),
    [
        ("claude", {}, "api.anthropic.com", False),
        ("claude", CLAUDE_LOGIN, "api.anthropic.com platform.claude.com", True),
        ("codex", {".codex/auth.json": {"OPENAI_API_KEY": "k"}}, "api.openai.com", False),
        ("codex", CODEX_LOGIN, "chatgpt.com auth.openai.com", True),
        ("gemini", {}, "generativelanguage.googleapis.com", False),
        ("gemini", GEMINI_LOGIN, "cloudcode-pa.googleapis.com oauth2.googleapis.com", False),
        ("opencode", {}, "opencode.ai", False),
        ("opencode", OPENCODE_LOGIN, "chatgpt.com", False),
        ("qwen", QWEN_LOGIN, "portal.qwen.ai", False),
    ],
)
def test_the_login_decides_the_hosts(cli, files, hosts, is_writable):
    given = needs(cli, files)
    assert (given.hosts, bool(given.logins)) == (tuple(hosts.split()), is_writable)
    assert not {*given.hosts} & {*given.quiet_hosts}


OWN_CODEX = f'model_provider = "own"\n[model_providers]\nown.base_url = "{URL}"\n'
OWN_OPENCODE = {"provider": {"own": {"options": {"baseURL": "{env:OWN}"}}}}
LISTED_OPENCODE = {
    ".config/opencode/opencode.jsonc": {"model": "rare/model"},
    ".cache/opencode/models.json": {"rare": {"api": URL}, "other": {"api": "https://a.invalid"}},
}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("claude", {".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": URL}}}),
        ("codex", {".codex/config.toml": OWN_CODEX + 'b.base_url = "http://b"', **CODEX_LOGIN}),
        ("codex -c model_provider=own", {".codex/config.toml": OWN_CODEX.partition("\n")[2]}),
        ("gemini", {".gemini/.env": f'export GOOGLE_GEMINI_BASE_URL="{URL}" # Mine.'}),
        ("opencode", {".config/opencode/opencode.json": OWN_OPENCODE}),
        ("opencode", LISTED_OPENCODE),
        ("qwen", {".qwen/settings.json": {"modelProviders": {"openai": [{"baseUrl": URL}]}}}),
    ],
)
def test_the_users_own_service_replaces_the_makers(command, files):
    given = needs(command, files, OWN=URL)
    assert (given.services, given.hosts, given.logins) == ((URL,), (), ())


def test_a_clouds_keys_are_shown_only_if_it_serves_the_model():
    files = {".aws/config": "[default]\nregion = eu-west-1\n"}
    assert "/h/.aws/credentials" not in needs("claude", files).reads
    bedrock = needs("claude", files, CLAUDE_CODE_USE_BEDROCK="1")
    assert "/h/.aws/credentials" in bedrock.reads
    assert all(host.endswith(".eu-west-1.amazonaws.com") for host in bedrock.hosts)
    with_key = needs("claude", files, CLAUDE_CODE_USE_BEDROCK="1", AWS_BEARER_TOKEN_BEDROCK="k")
    assert "/h/.aws/credentials" not in with_key.reads
    vertex = needs("claude", CLAUDE_CODE_USE_VERTEX="1", CLOUD_ML_REGION="global")
    assert vertex.hosts == ("aiplatform.googleapis.com", "oauth2.googleapis.com")


def test_opencode_gets_its_whole_config_folder_once_it_need_not_write_there():
    assert "/h/.config/opencode" not in needs("opencode").reads
    assert "/h/.config/opencode" in needs("opencode", {".config/opencode/.gitignore": "x"}).reads


BYPASS = {".claude/settings.json": {"permissions": {"defaultMode": "bypassPermissions"}}}


@pytest.mark.parametrize(
    ("command", "files", "mode"),
    [
        ("claude", {}, None),
        ("claude", BYPASS, "bypassPermissions"),
        ("claude --permission-mode plan", BYPASS, "plan"),
        ("claude --dangerously-skip-permissions", {}, "bypassPermissions"),
        ("codex", {".codex/config.toml": 'approval_policy = "never"'}, None),
        ("gemini", {".gemini/settings.json": {"general": {"defaultApprovalMode": "yolo"}}}, None),
        ("gemini --approval-mode=auto_edit", {}, "autoEdit"),
        ("gemini -y", {}, "yolo"),
        ("qwen", {".qwen/settings.json": {"tools": {"approvalMode": "yolo"}}}, "yolo"),
    ],
)
def test_the_configured_mode(command, files, mode):
    parser, found = installed(command, files)
    assert parser.configured_mode(found) == mode


def first_turn(config=None, requirements=None, **options):
    """An unattended codex, and all the settings that it has been sent by its first turn."""
    parser = CodexParser(Options(unattended=True, model="m", **options))
    replies = {
        "greeting": {},
        "config": {"config": config},
        "requirements": {"requirements": requirements},
        "thread": {"thread": {"id": ID}},
    }
    parser.feed(wire.encode(*({"id": f"setup:{k}", "result": v} for k, v in replies.items())))
    opening, turn = parser.handshake().splitlines()[-1], parser.prompt(Prompt(ID, "hi"))
    return parser, json.loads(opening)["params"] | json.loads(turn)["params"]


@pytest.mark.parametrize("start", [{}, {"resume": ID}, {"resume": ID, "fork_at": "turn"}])
def test_our_walls_replace_codexs_and_it_still_asks(start):
    parser, sent = first_turn(confined=True, **start)
    assert (sent["sandboxPolicy"], sent["approvalPolicy"]) == (NO_SANDBOX, "untrusted")
    assert json.loads(parser.change(Chosen(model="n")))["params"]["approvalPolicy"] == "untrusted"
    _, sent = first_turn(**start)
    assert sent["sandboxPolicy"]["type"] == "workspaceWrite"
    assert sent["approvalPolicy"] == "on-request"


@pytest.mark.parametrize(
    "choice",
    [
        {"sandbox": "read-only"},
        {"config": {"sandbox_mode": "workspace-write"}},
        {"config": {"default_permissions": "mine"}},
        {"requirements": {"allowedSandboxModes": ["workspace-write"]}},
    ],
)
@pytest.mark.parametrize("resume", [None, ID])
def test_a_chosen_sandbox_stays_within_our_walls(choice, resume):
    assert (
        first_turn(confined=True, resume=resume, **choice)[1]
        == first_turn(resume=resume, **choice)[1]
    )


@pytest.mark.parametrize(
    ("config", "sandbox"),
    [
        ("", "workspace-write"),
        ('sandbox_mode = "read-only"', "read-only"),
        ('default_permissions = "mine"', None),
    ],
)
def test_the_sandbox_that_codexs_own_screen_gets_back(config, sandbox):
    parser, found = installed("codex", {".codex/config.toml": config})
    assert parser.usual_sandbox(found) == sandbox
