"""What `service install` and `doctor` do with the variables that an agent logs in with."""

import json
import re

import pytest

SETTINGS = {
    "CLAUDE_CODE_USE_BEDROCK": "1",
    "AWS_PROFILE": "me@work",
    "HTTPS_PROXY": "http://127.0.0.1:9",
    "no_proxy": "localhost",
    "NODE_EXTRA_CA_CERTS": "/etc/company.pem",
    "SSH_AUTH_SOCK": "/run/agent.sock",
    "ANTHROPIC_DEFAULT_OPUS_MODEL": "opus@2026",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "/run/token",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "9000",
    "CODEX_HOME": "/srv/codex",
}
SECRETS = {
    "ANTHROPIC_API_KEY": "hush",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Key: hush",
    "AWS_BEARER_TOKEN_BEDROCK": "hush",
    "AWS_SECRET_ACCESS_KEY": "hush",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE": "hush",
    "GH_TOKEN": "hush",
    "GOOGLE_APPLICATION_CREDENTIALS": '{"private_key": "hush"}',
    "HTTP_PROXY": "http://me:hush@127.0.0.1:9",
    "all_proxy": "me:hush@127.0.0.1:9",
    "OPENAI_BASE_URL": "http://127.0.0.1:9/v1?key=hush",
}


def install(site, **options):
    """Returns the unit, and the names in each sentence by how that sentence begins."""
    said = site.cli("service", "install", "--no-start", **options).stderr
    unit = (site.home / ".config/systemd/user/longwatch.service").read_text()
    assert "hush" not in said + unit
    lists = (line.partition(": ") for line in said.splitlines())
    return unit, {start: set(names.split(", ")) for start, _, names in lists}


def warnings(site, **shell):
    output = site.cli("doctor", "--json", env=site.env | shell).stdout
    assert "hush" not in output
    found = (check for check in json.loads(output) if check["name"].startswith("variable "))
    return {check["name"].removeprefix("variable "): check["detail"] for check in found}


@pytest.fixture(autouse=True)
def only_the_quick_agent(site):
    site.settings["providers"] = {"quick": site.settings["providers"]["quick"]}
    site.configure()


def test_install_copies_settings_and_names_what_it_leaves_behind(site):
    others = {"ANTHROPIC_NEWFANGLED": "hush", "EDITOR": "hush", "AWS_REGION": "caf\udce9"}
    unit, said = install(site, env=site.env | SETTINGS | SECRETS | others)
    written = dict(re.findall(r'^Environment="(\w+)=(.*)"$', unit, re.MULTILINE))
    assert written.pop("PATH") and written == SETTINGS
    assert said["copied from this shell"] == {"PATH", *SETTINGS}
    assert said["not copied, because they are secrets"] == set(SECRETS)
    assert said["not copied, because they might be secrets"] == {"ANTHROPIC_NEWFANGLED"}
    assert said["not copied, because they are not UTF-8"] == {"AWS_REGION"}
    assert any("env_files" in line and "EnvironmentFile=" in line for line in said)


def test_installing_from_a_barer_shell_says_what_the_service_loses(site):
    install(site, env=site.env | SETTINGS)
    unit, said = install(site)
    assert said["no longer in the unit, though the last install copied them"] == set(SETTINGS)
    assert "AWS_PROFILE" not in unit


def test_a_secret_that_the_config_supplies_needs_no_advice(site):
    site.provider("quick", env_files={"ANTHROPIC_API_KEY": "key"})
    _, said = install(site, env=site.env | {"ANTHROPIC_API_KEY": "hush", "GH_TOKEN": "hush"})
    assert said["not copied, because they are secrets"] == {"GH_TOKEN"}


def test_a_path_that_no_unit_can_hold_is_refused_before_anything_is_written(site):
    shell = site.env | {"PATH": f"{site.bin}:/caf\udce9"}
    assert "not UTF-8" in site.cli("service", "install", "--no-start", env=shell, ok=False).stderr
    assert not (site.home / ".config").exists()


@pytest.mark.slow
def test_doctor_shows_where_a_running_daemon_differs_from_this_shell(site):
    site.env |= {"AWS_PROFILE": "old", "OPENAI_API_KEY": "hush", "GH_TOKEN": "hush"}
    site.env["HTTPS_PROXY"] = SECRETS["HTTP_PROXY"]
    site.start()
    assert warnings(site) == {}
    del site.env["GH_TOKEN"]
    changes = {"AWS_PROFILE": "new", "OPENAI_API_KEY": "hush2", "ANTHROPIC_API_KEY": "hush"}
    assert warnings(site, **changes, HTTPS_PROXY=SETTINGS["HTTPS_PROXY"], EDITOR="ed") == {
        "AWS_PROFILE": "this shell's is 'new', and the running daemon's is 'old'",
        "ANTHROPIC_API_KEY": (
            "it is set in this shell's environment, and not in the running daemon's"
        ),
        "GH_TOKEN": "it is set in the running daemon's environment, and not in this shell's",
        "HTTPS_PROXY": "this shell's and the running daemon's have different values",
        "OPENAI_API_KEY": "this shell's and the running daemon's have different values",
    }


def test_doctor_notices_an_ssh_agent_that_has_gone(site):
    site.env["SSH_AUTH_SOCK"] = str(site.root / "agent.sock")
    assert "no longer exists" in warnings(site.start())["SSH_AUTH_SOCK"]
