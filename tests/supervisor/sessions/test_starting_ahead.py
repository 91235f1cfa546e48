"""An agent that has left is started again while a person types."""

import json
import shutil
import time

import pytest

from tests.support.sessions import left_alone
from tests.support.site import QUICK, eventually, is_alive
from tests.support.terminal import Terminal


def pid_after_typing(session):
    session.post("typing")
    return session.get()["pid"]


@pytest.mark.slow
def test_the_agent_that_typing_starts_has_the_conversation_and_takes_the_message(site, cli):
    session = left_alone(site.start().session(cli))
    pid = pid_after_typing(session)
    assert pid and pid_after_typing(session) == pid and session.get()["state"] == "idle"
    assert "count 2" in session.ask("recall")["text"] and session.get()["pid"] == pid
    assert [turn["role"] for turn in session.turns()] == ["user", "assistant"] * 2


def test_it_leaves_again_if_no_message_comes(site):
    session = site.configure(pool={"idle_timeout": "0.5s"}).start().session()
    session.ask("hi")
    session.until(lambda snapshot: not snapshot["pid"])
    session.post("typing")
    eventually(lambda: len(site.logs("agent ended")) == 2)
    assert len(session.turns()) == 2 and site.repairs() == []


def test_an_agent_stays_for_as_long_as_a_person_types(site):
    session = site.configure(pool={"idle_timeout": "2s"}).start().session()
    session.ask("hi")
    pid, past_its_time = session.get()["pid"], time.monotonic() + 3
    eventually(lambda: pid_after_typing(session) != pid or time.monotonic() > past_its_time)
    assert session.get()["pid"] == pid and is_alive(pid)


def test_it_takes_no_slot_that_is_in_use_and_gives_its_own_back_while_it_starts(site):
    hold = site.work / "hold"
    slow = ["sh", "-c", f'while test -e {hold}; do sleep 0.02; done; exec "$@"', "sh"]
    site.scripted_acp().configure(pool={"max_agents": 1})
    site.provider("acp", command=[*slow, *site.settings["providers"]["acp"]["command"]]).start()
    typed_in, other = left_alone(site.session("acp")), site.session()
    other.ask("hi")
    assert pid_after_typing(typed_in) is None and is_alive(other.get()["pid"])

    other.kill_agent()
    other.until(lambda snapshot: not snapshot["pid"])
    hold.touch()
    starting = pid_after_typing(typed_in)
    assert starting and other.ask("work comes first")["status"] == "answered"
    assert not is_alive(starting) and len(typed_in.turns()) == 2


def test_it_is_the_first_to_make_room(site):
    typed_in = left_alone(site.configure(pool={"max_agents": 2}).start().session())
    (warm := site.session()).ask("hi")
    pid, ahead = warm.get()["pid"], pid_after_typing(typed_in)
    site.session().ask("hi")
    assert ahead and not is_alive(ahead) and warm.get()["pid"] == pid


def test_a_conversation_that_is_not_found_is_given_up_only_for_a_message(site):
    session = left_alone(site.scripted_acp().start().session("acp"))
    [kept] = site.home.glob("*.session")
    hidden = kept.rename(kept.with_suffix(".hidden"))
    session.post("typing")
    eventually(lambda: len(site.logs("agent ended")) == 2)
    hidden.rename(kept)
    assert "count 2" in json.loads(session.ask("state")["text"])["prompts"]
    assert [turn["role"] for turn in session.turns()] == ["user", "assistant"] * 2


def test_nothing_starts_where_a_start_would_change_something(site):
    new, stopped, archived = (site.start().session(), site.session(), left_alone(site.session()))
    stopped.ask("work a timer")
    stopped.post("interrupt", all=True)
    stopped.ask("/model")  # longwatch answers this itself, so the agent has not been back since.
    archived.post("archive")
    assert [*map(pid_after_typing, (new, stopped, archived))] == [None] * 3
    assert site.http.post("/sessions/nobody/typing").status_code == 404


def test_a_failure_to_start_is_left_for_the_message_to_report(site):
    (program := site.bin / "mortal").symlink_to(shutil.which("env"))
    site.provider("quick", command=[str(program), *QUICK]).configure(pool={"max_agents": 1})
    session = left_alone(site.scripted_acp().start().session())
    program.unlink()
    assert pid_after_typing(session) is None and len(session.turns()) == 2
    assert site.session("acp").ask("the slot is free")["status"] == "answered"
    assert "not found" in session.ask("now")["error"]


def test_chat_tells_of_typing_but_not_of_a_command(site):
    session = left_alone(site.start().session(id="talk"))
    chat = Terminal(site, "chat", "talk").sees("/help").sees(">")
    chat.type("/agent\r").sees("talks to quick")
    assert not session.get()["pid"]
    pid = chat.type("cou") and session.until(lambda snapshot: snapshot["pid"])["pid"]
    chat.type("nt 4\r").sees("1 2 3 4")
    assert session.get()["pid"] == pid
