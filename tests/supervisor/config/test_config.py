import re
import tomllib

import msgspec
import pytest

from longwatch.supervisor.config import keys as schema
from longwatch.supervisor.config.loader import load_config
from longwatch.supervisor.config.quantities import Duration, Size
from longwatch.supervisor.errors import ConfigError
from tests.support.places import PROJECT

EXAMPLE = (PROJECT / "config.example.toml").read_text()


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)

    def load(text):
        (tmp_path / "c.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(str(tmp_path / "c.toml"))

    return load


def test_the_example_shows_the_defaults_also_when_saved_on_windows(load):
    assert load(EXAMPLE) == load("") == load("\ufeff" + EXAMPLE.replace("\n", "\r\n"))


def test_the_examples_comments_are_valid_settings_too(load):
    everything = re.sub(r"^# (?=\w+ = |\[)", "", EXAMPLE, flags=re.MULTILINE)
    assert tomllib.loads(everything) != tomllib.loads(EXAMPLE) and load(everything)


def test_every_key_is_in_the_example_and_the_manual():
    manual = (PROJECT / "docs/reference/config.md").read_text()
    tables = [
        t for t in vars(schema).values() if isinstance(t, type) and issubclass(t, msgspec.Struct)
    ]
    keys = {key for t in tables if t.__module__ == schema.__name__ for key in t.__struct_fields__}
    for key in keys - {"path"}:
        assert re.search(rf"\b{key} = |[\[.]{key}[\].]", EXAMPLE) and re.search(
            rf"[`\[.]{key}\b", manual
        ), key


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_agents = 3", "unknown key max_agents; there is pool.max_agents"),
        ("[pool]\ncolour = 3", "unknown key pool.colour; the keys there are max_agents, "),
        ("statedir = 'x'", "unknown key statedir; the nearest is state_dir"),
        ("[providers.claude]\naprovals = 'ask'", "the nearest is providers.claude.approvals"),
        ("[providers.claude]\napprovals = 'yes'", "approvals: expected one of ask, allow, deny"),
        ("[providers.work]", "providers.work.type: expected one of claude, codex"),
        ("[providers.claude]\ncommand = 'claude'", "command: expected `array`, got `str`"),
        ("[providers.claude]\nenv = {A = 1}", "providers.claude.env.A: expected `str`"),
        ("[providers.claude]\nenv = {'A=' = ''}", "cannot be the name of a variable"),
        ("[providers.claude]\nsandbox = 'read-only'", "not supported: claude has no `sandbox`"),
        ("[providers.'a/b']\ntype = 'codex'", "expected a name"),
        ("default_provider = 'gpt'", "default_provider: expected one of claude, codex"),
        ("pool = 3", "pool: expected a table"),
        ("[pool]\nmax_agents = 0", "pool.max_agents: expected `int` >= 1"),
        ("[pool]\nidle_timeout = 'soon'", "pool.idle_timeout: expected a duration"),
        ("[pool]\nidle_timeout = nan", "pool.idle_timeout: expected a duration"),
        ("[limits]\nupload_size = -1", "limits.upload_size: expected a size"),
        ("state_dir = 3", "state_dir: expected a path"),
        ("\nstate_dir = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("record_raw = true".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2_000_000, "at most 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_file_the_key_and_what_was_expected(load, tmp_path, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert str(raised.value).startswith(f"{tmp_path}/c.toml: ") and message in str(raised.value)


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load("state_dir = '~/s'\n[providers.codex]\ncommand = ['bin/codex', 'a/b']")
    assert config.state_dir == "/home/someone/s" and config.default_provider == "codex"
    assert config.providers["codex"].command == (f"{tmp_path}/bin/codex", "a/b")


def test_durations_and_sizes():
    assert [Duration.parse(text) for text in ("1h30m", "1h 30m", "90 m", "1.5H", 5400)] == [
        5400
    ] * 5
    assert [Size.parse(text) for text in ("2KiB", "2 kib", "2K", "2.048kB", 2048)] == [2048] * 5
    assert (str(Duration(5400)), str(Size(1536))) == ("90m", "1.5 KiB")


def test_a_word_of_a_few_choices_may_be_in_capitals(tmp_path):
    (path := tmp_path / "config.toml").write_text('log_level = "DEBUG"')
    assert load_config(str(path)).log_level == "debug"
