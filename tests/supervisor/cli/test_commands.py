import json

import pytest

from tests.support.needs import chiefly
from tests.support.site import CLAUDE, Session, eventually
from tests.support.terminal import Terminal


@pytest.mark.slow
@chiefly("codex")
def test_ask_starts_the_daemon_and_the_other_commands_see_its_work(site, cli):
    asked = site.cli("ask", "--provider", cli, "say", "Hello", "there")
    assert asked.stdout == "Hello there\n" and "started the daemon" in asked.stderr
    (listed,) = json.loads(site.cli("ls", "--json").stdout)
    assert (listed["title"], listed["cwd"]) == ("say Hello there", str(site.work))
    assert listed["id"] in asked.stderr and listed["id"] in site.cli("ls").stdout

    second = json.loads(site.cli("ask", "-s", listed["id"][:4], "--json", "recall").stdout)
    assert second["session"] == listed["id"] and "Hello there" in second["text"]
    shown = site.cli("show", listed["id"]).stdout
    without_warnings = [line for line in shown.splitlines() if not line.startswith("! ")]
    assert "> say Hello there\nHello there\n" in "\n".join(without_warnings)
    assert "sessions: 1" in site.cli("status").stdout

    site.cli("shutdown")
    eventually(lambda: not site.processes())
    assert site.cli("show", listed["id"]).stdout == shown and listed["id"] in site.cli("ls").stdout
    assert "no daemon is running" in site.cli("status", ok=False).stderr and not site.processes()
    site.cli("rm", listed["id"])
    assert json.loads(site.cli("ls", "--json").stdout) == []


@pytest.mark.slow
def test_stdin_detach_and_a_repeated_id(site):
    assert site.cli("ask", "-", input="é\nb\n".encode()).stdout == "You said: é\nb\n"
    windows = site.cli("ask", "Read:", "-", input="\ufeffé\r\nb\r\n".encode())
    assert windows.stdout == "You said: Read:\n\né\nb\n"

    job = ("--id", "job", f"gate {site.work}/go")
    name = site.cli("ask", "--detach", *job).stdout.strip()
    again = site.spawn("ask", "-s", name, *job)
    (site.work / "go").touch()
    assert again.communicate()[0] == b"before after\n"
    assert site.cli("ask", "-s", name, *job).stdout == "before after\n"
    assert len(Session(site, name).turns()) == 2


def test_ask_prints_only_its_own_turn_and_fails_if_that_does(site):
    session = site.start().session()
    session.send(f"gate {site.work}/go")
    asking = site.spawn("ask", "-s", session.id, "die 1")
    assert b"queued" in asking.stderr.readline()
    (site.work / "go").touch()
    assert asking.stdout.read() == b"last words\n" and b"out of cheese" in asking.stderr.read()
    assert asking.wait() == 1


@pytest.mark.slow
def test_bad_input_gets_one_message_that_names_the_cause(site):
    site.start().session(id="abc1"), site.session(id="abc2")
    cases = [
        (["show", "abc"], "could mean abc1, abc2"),
        (["show", "nobody"], "no session nobody"),
        (["rm", ""], "not a valid session id"),
        (["ask", "-s", "../x", "hi"], "not a valid session id"),
        (["ask", "--cwd", "nowhere", "hi"], "nowhere' does not exist"),
        (["ask", "-s", "abc1", "--cwd", "/", "hi"], "works in"),
        (["ask", "--provider", "gpt", "hi"], "no provider is named 'gpt'"),
        (["ask", "--attach", "nothing.txt", "hi"], "nothing.txt"),
        (["ask", "--id", "caf\udce9", "hi"], "not valid UTF-8"),
        (["ask"], "empty"),
        (["approve", "abc1"], "not waiting"),
        (["chat"], "needs a terminal"),
        (["--config", "missing.toml", "ls"], "missing.toml: cannot read"),
    ]
    for arguments, cause in cases:
        result = site.cli(*arguments, ok=False)
        assert cause in result.stderr and not result.stdout, arguments
    for data in (b"x" * (2**20 + 1), bytes(9 << 20)):
        assert "1 MiB" in site.cli("ask", "-", input=data, ok=False).stderr
    assert len(site.get("/sessions")["sessions"]) == 2


@pytest.mark.parametrize("command", ["serve", "ask hi", "status", "ls"])
def test_a_config_error_or_a_bad_state_directory_is_explained(site, command):
    def error():
        return site.cli(*command.split(), ok=False).stderr

    site.configure(state_dir=str(site.root / ("long" * 30)))
    assert "too long for a unix socket" in error()
    if command in ("serve", "ask hi"):
        site.configure(state_dir=str(site.config / "state"))
        assert "cannot use" in error()
    site.configure(state_dir=str(site.root / "state"), pool={"max_agent": 1})
    assert (
        error()
        == f"Error: {site.config}: unknown key pool.max_agent; the nearest is pool.max_agents\n"
    )


def test_with_no_config_and_no_cli_the_demo_agent_answers_and_says_so(site):
    del site.env["LONGWATCH_CONFIG"]
    turn = json.loads(site.cli("ask", "--json", "hello").stdout)
    assert "demo agent, not a model" in turn["text"] and turn["provider"] == "claude/demo"
    assert (site.home / ".local/state/longwatch/sessions" / turn["session"]).is_dir()
    listed = json.loads(site.cli("providers", "--json").stdout)
    (demo,) = [each for each in listed if each["name"] == "demo"]
    assert not (demo["modes"] or demo["takes_any_model"] or demo["capabilities"]["steers"])
    assert "no" in site.cli("ask", "--permission-mode", "plan", "hello", ok=False).stderr


def test_with_no_config_a_cli_on_path_is_used(site):
    del site.env["LONGWATCH_CONFIG"]
    (site.bin / "claude").symlink_to(CLAUDE)
    site.env |= site.settings["providers"]["claude"]["env"]
    assert site.cli("ask", "say real").stdout == "real\n"


def test_a_configured_daemon_never_falls_back_to_the_demo(site):
    site.config.write_text("")
    result = site.cli("ask", "hello", ok=False)
    assert "claude is not found" in result.stderr and "demo" not in result.stdout


def test_completion_offers_commands_sessions_and_paths(site):
    site.start().session(id="alpha")
    site.cli("schedule", "add", "nightly", "--cron", "0 2 * * *", "hello")
    assert "complete" in site.cli("completion", "zsh").stdout
    for words, expected in [
        ("longwatch unarc", "plain,unarchive"),
        ("longwatch show al", "plain,alpha"),
        ("longwatch usage -s al", "plain,alpha"),
        ("longwatch schedule run ni", "plain,nightly"),
        ("longwatch ask --provider claude,q", "plain,claude,quick"),
        ("longwatch set alpha --fallback cod", "plain,codex"),
        ("longwatch ask --cwd sr", "dir,sr"),
        ("longwatch export alpha -o no", "file,no"),
    ]:
        asked = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        environment = site.env | asked | {"_LONGWATCH_COMPLETE": "bash_complete"}
        assert site.cli(env=environment).stdout == f"{expected}\n"


def test_ls_takes_each_state_that_it_shows_and_a_long_id_widens_no_other_row(site):
    long = "nightly-deps-20300131T020000Z-0123abcd"
    site.start().session(id=long).ask("work A server")
    (checked := site.session(id="checked")).send("hello", until={"command": "sleep 100"})
    site.session().ask("hello"), checked.until(lambda found: found["checking"])
    for state, wanted in {"background": [long], "checking": ["checked"], "held": []}.items():
        listed = json.loads(site.cli("ls", "--state", state, "--json").stdout)
        assert [each["id"] for each in listed] == wanted
    screen = Terminal(site, "ls").sees(f"\n  {long}").screen
    assert screen.index("STAGE") == len("nightly-deps-203001…  ")


def test_a_list_of_one_kind_of_idle_sessions_has_pages_too(site):
    site.start()
    for name in ("a", "b", "c"):
        site.session(id=name).ask("work A server")
        site.session().ask("hello")
    first = site.cli("ls", "--state", "background", "-n", "2", "--json")
    rest = site.cli("ls", "--state", "background", "--json", "--after", first.stderr.split()[-1])
    assert [[each["id"] for each in json.loads(page.stdout)] for page in (first, rest)] == [
        ["c", "b"],
        ["a"],
    ]


def test_help_is_also_a_word(site):
    for words in ([], ["schedule", "add"]):
        assert site.cli("help", *words).stdout == site.cli(*words, "--help").stdout


def test_a_list_refuses_a_place_that_no_list_gave(site):
    site.start().session(id="alpha")
    refused = site.cli("ls", "--after", "alpha", ok=False)
    assert "is not the `next` of a page" in refused.stderr


@pytest.mark.slow
def test_client_commands_load_no_heavy_library(site):
    site.start().session(id="s").ask("hi")
    for command in (["ls"], ["status"], ["show", "s"], ["ask", "-s", "s", "hi"], ["--help"]):
        imports = site.cli(*command, env=site.env | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "click" in loaded and not loaded & {"trio", "structlog", "msgspec", "rich"}
