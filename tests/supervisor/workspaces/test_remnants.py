"""`rm` leaves no text in our files, and names the CLI's."""

import json
import shutil
from pathlib import Path

import pytest

from longwatch.store import Layout, Store
from longwatch.store.search.indexer import Indexer
from tests.supervisor.slack.conftest import fake, slack  # noqa: F401
from tests.supervisor.slack.threads import COLOUR, SIZE, asking, session_of
from tests.support.receiver import Receiver
from tests.support.site import eventually

WORD = "zqxjneedle"


def holders(top):
    """The index shares a word's start with the word before it, so this looks for the end."""

    def has_word(path):
        try:
            return path.is_file() and WORD[2:].encode() in path.read_bytes()
        except FileNotFoundError:
            return False

    return [path for path in top.rglob("*") if has_word(path)]


def test_the_index_keeps_no_word_of_a_removed_session(tmp_path):
    layout = Layout(tmp_path)
    indexer = Indexer(layout, pytest.fail)
    for number in range(30):
        with Store(layout, name := f"s{number}") as store:
            store.append_user_turn("user", "cli", WORD if number == 3 else f"other {number}")
        indexer.advance({name}, 1)
    shutil.rmtree(layout.session("s3"))
    assert holders(tmp_path)
    indexer.advance({"s3"}, 1)
    assert holders(tmp_path) == []
    indexer.close()


@pytest.mark.slow
def test_no_text_is_left_in_the_state_directory_or_the_log(site, git, slack):  # noqa: F811
    with Receiver() as receiver:
        receiver.answer = lambda post: 503
        site.configure(
            notify={"hook": {"webhook": receiver.url}}, log_level="debug", record_raw=True
        )
        slack.connect()
        (session := site.session(id="s", worktree=True)).ask(f"say\n{WORD}")
        session.ask(f"sh touch work # {WORD}")
        thread = slack.mention(f"{WORD}\n{asking(COLOUR, SIZE)}")
        (
            asked := eventually(lambda: (s := session_of(site, thread)).directory.exists() and s)
        ).approval()
        eventually(
            lambda: any('"cards"' in p.read_text() for p in site.state.glob("slack/*/*.json"))
        )
        slack.say(f"1) {WORD}", thread)
        history = f"\n# then\n+say\n+{WORD}\n\n# later\n+of another session\n"
        (site.state / "chat-history").write_text(history)
        assert site.get("/search", q=WORD)["hits"]
        eventually(lambda: holders(site.state / "notify") and holders(site.state / "slack"))

        site.cli("rm", "s", asked.id, "--force")
        assert not [path for path in holders(site.state) if path.name.startswith("index")]
        eventually(lambda: not holders(site.state), f"no text in {holders(site.state)}")
        assert "another session" in (site.state / "chat-history").read_text()
        assert WORD not in site.log_file.read_text()


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("claude", "codex")),
        *(pytest.param(name, marks=pytest.mark.torture) for name in ("gemini", "opencode")),
    ],
)
def test_each_of_the_clis_files_that_has_the_text_is_named(site, name):
    if name in ("gemini", "opencode"):
        site.real_acp(name)
    session = site.start().session(name)
    session.ask(WORD), session.post("reset"), session.ask(WORD)
    answer = site.cli("rm", session.id, "--json")
    named = json.loads(answer.stdout)[0]["cli_files"]
    theirs = {str(path).removesuffix("-wal") for path in holders(site.home)}
    assert theirs and theirs <= {*named}
    assert all(Path(path).exists() and path in answer.stderr for path in named)
