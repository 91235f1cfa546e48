"""`ask --until`, `--timeout` and `--no-input`, and `wait`."""

import json
import signal

import psutil
import pytest

from tests.support.checks import GATED, THIRD_TIME, checks, outcomes, sleepers
from tests.support.site import LONGWATCH, PATIENCE, Session, eventually
from tests.support.terminal import CTRL_C, Terminal

NEEDS_APPROVAL = 'use Bash {"command": "make"}'
# The quick agent obeys the last line of a prompt, so a check's output can steer the next round.
ASKS_IN_ROUND_TWO = f"test -e once || {{ touch once; echo '{NEEDS_APPROVAL}'; false; }}"


def ended(process):
    out, err = (data.decode() for data in process.communicate(timeout=PATIENCE))
    assert "Traceback" not in err, err
    return process.returncode, out, err


def run(site, *arguments):
    return ended(site.spawn(*arguments))


def test_every_round_is_followed_and_a_replay_gives_the_final_outcome(site):
    site.start()
    asked = ("ask", "-s", "s", "--id", "m", "--until", THIRD_TIME, "fix it")
    status, out, err = run(site, *asked)
    assert status == 0 and out.startswith("You said: fix it\nYou said: ")
    assert out.count("You said") == 3
    assert [line for line in err.splitlines() if line.startswith("run ")] == [
        f"run {n}" for n in (1, 2, 3)
    ]
    assert err.rstrip().endswith("passed.")

    status, out, _ = run(site, *asked)
    assert status == 0 and out.count("You said") == 1 and out.endswith("run 2\n")
    turn = json.loads(site.cli(*asked, "--json").stdout)
    assert (turn["status"], turn["replayed"], turn["check"]["round"]) == ("answered", True, 3)
    assert (turn["check"]["outcome"], turn["check"]["output"]) == ("passed", "run 3")
    other = ("ask", "-s", "s", "--id", "m", "--until", "false", "--json", "fix it")
    turn = json.loads(site.cli(*other, ok=False).stdout)
    assert (turn["status"], turn["check_differs"], "check" in turn) == ("failed", True, False)
    assert len(site.prompts_run(Session(site, "s"))) == 3

    site.cli("ask", "-s", "s", "--id", "unchecked", "hello")
    status, _, err = run(site, "ask", "-s", "s", "--id", "unchecked", "--until", "true", "hello")
    assert status == 1 and "first sent with no check" in err


def test_a_loop_is_followed_through_a_kill_and_fails_after_its_rounds(site):
    asked = ("ask", "-s", "s", "--id", "m", "--json", "--until", GATED, "--rounds", 2, "fix it")
    first = site.start().spawn(*asked)
    eventually((site.work / "began").exists)
    replay = site.spawn(*asked)
    assert b"this is a replay" in replay.stderr.readline()
    assert "checking" in (listed := site.cli("ls").stdout) and "check 1 of 2: touch" in listed
    site.crash_and_start()
    (site.work / "go").touch()
    for process in (first, replay):
        status, out, _ = ended(process)
        turn = json.loads(out)
        assert (status, turn["status"], turn["check"]["exit_code"]) == (1, "failed", 7)
        assert turn["error"].startswith("Check 2 of 2") and turn["role"] == "assistant"
    assert run(site, "wait", "s")[0] == 1


def test_a_round_that_is_cancelled_is_a_failure(site):
    site.configure(pool={"max_agents": 1}).start()
    asking = site.spawn("ask", "-s", "s", "--json", "--until", GATED, "fix it")
    eventually((site.work / "began").exists)
    session, other = Session(site, "s"), site.session()
    other.send("gate never")
    other.until_text("before")
    (site.work / "go").touch()
    (queued,) = session.until(lambda snapshot: snapshot["queue"])["queue"]
    site.cli("stop", "s", "--message", queued["id"])
    status, out, _ = ended(asking)
    assert (status, json.loads(out)["status"]) == (1, "interrupted")
    assert session.get()["last_status"] == "interrupted"
    shown = site.cli("show", "s").stdout
    assert shown.count("broken\n") == 1 and "Round 2 was cancelled." in shown


def test_a_budget_ends_the_loop(site):
    site.configure(limits={"session_tokens": 100}).start()
    status, _, err = run(site, "ask", "--provider", "claude", "--until", "false", "say hi")
    assert status == 1 and "session_tokens" in err and "Check 2" not in err


@pytest.mark.parametrize("where", ["turn", "check", "later round"])
def test_ctrl_c_ends_the_loop_wherever_it_is(site, where):
    session = site.start().session(id="s")
    text = "gate never" if where == "turn" else "fix it"
    command = "sleep 905" if where == "check" else "echo gate never; false"
    asking = site.spawn("ask", "-s", "s", "--until", command, text)
    eventually(lambda: sleepers(site)) if where == "check" else session.until_text("before")
    after = session.send("next task")
    asking.send_signal(signal.SIGINT)
    assert ended(asking)[0] == 130
    assert session.answer(after)["status"] == "answered" and not sleepers(site)
    assert outcomes(session) == {"turn": [], "check": ["stopped"], "later round": ["failed"]}[where]


def test_a_later_round_puts_its_request_to_the_person(site):
    asking = Terminal(site.start(), "ask", "--until", ASKS_IN_ROUND_TWO, "fix it")
    asking.sees("Allow?").type("y\r").sees("passed.")
    assert asking.exit_status() == 0


@pytest.mark.slow
def test_no_input_leaves_the_turn_waiting_and_ignores_what_a_rule_decides(site):
    site.start().cli("ask", "--no-input", "--approvals", "allow", NEEDS_APPROVAL)
    asked = ("ask", "-s", "s", "--id", "m", "--no-input", "--until", ASKS_IN_ROUND_TWO, "fix it")
    status, _, err = run(site, *asked)
    assert status == 3 and "longwatch approve s " in err and "longwatch wait s" in err
    status, out, _ = run(site, *asked, "--json")
    (request,) = json.loads(out)["approvals"]
    assert (status, json.loads(out)["code"]) == (3, "needs_input")
    assert json.loads(out)["queued"] is False and "stays queued" not in err
    status, _, err = run(site, "ask", "-s", "s", "--no-input", "behind it")
    assert status == 3 and "this one stays queued" in err
    status, _, err = run(site, "wait", "s", "--no-input")
    assert status == 3 and request["id"] in err
    waiting = site.spawn("wait", "s")
    assert b"session s waits for a person" in waiting.stderr.readline()
    site.cli("approve", "s", request["id"])
    assert ended(waiting)[0] == 0
    site.cli(*asked)
    site.cli("wait", "s", "--no-input")


@pytest.mark.slow
def test_a_timeout_ends_only_its_own_work(site):
    session = site.start().session(id="s")
    other = session.send("gate go")
    session.until_text("before")
    status, out, _ = run(site, "ask", "-s", "s", "--timeout", "1.5", "--json", "queued")
    assert (status, json.loads(out)["code"]) == (124, "timeout")
    assert session.status(json.loads(out)["message_id"]) == "cancelled"
    assert json.loads(out)["error"].endswith("was cancelled")
    status, _, err = run(site, "ask", "-s", "s", "--timeout", "1500ms", "--steer", "steering")
    assert status == 124 and "someone else's" in err
    assert run(site, "wait", "s", "--timeout", "0.1")[0] == 124
    assert session.status(other) == "running"
    (site.work / "go").touch()

    assert run(site, "ask", "-s", "s", "--timeout", "2", "gate never")[:2] == (124, "before\n")
    assert session.get()["last_status"] == "interrupted"
    assert session.get()["last_error"].startswith("stopped by the time limit of ")
    assert run(site, "ask", "-s", "s", "--timeout", "2", "--until", "sleep 905", "x")[0] == 124
    assert outcomes(session) == ["stopped"] and not sleepers(site)


@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["frozen", "killed"])
def test_a_timeout_holds_without_the_daemon(site, daemon):
    session = site.start().session(id="s")
    arguments = ("-s", "s", "--env", "OWN", "--timeout", "4", "gate never")
    asking = site.spawn("ask", *arguments, env=site.env | {"OWN": "secret"})
    session.until_text("before")
    psutil.Process(site.daemon.pid).suspend() if daemon == "frozen" else site.kill()
    waiting = site.spawn("wait", "s", "--timeout", "1")
    status, _, err = ended(asking)
    assert (status, ended(waiting)[0]) == (124, 124)
    if daemon == "frozen":
        assert "`longwatch stop s` ends it" in err
    else:
        assert session.get()["last_status"] == "interrupted"
        assert site.session().ask("env OWN")["text"] == "unset"


@pytest.mark.slow
def test_an_agent_never_starts_its_own_daemon_nor_waits_for_itself(site):
    lead = site.start().session(id="lead", settings={"env": {"OWN": "secret"}})
    asking = Terminal(site, "ask", "-s", "lead", "gate never").sees("before")
    as_agent = {"env": psutil.Process(lead.get()["pid"]).environ()}
    assert "its own session" in site.cli("ask", "-s", "lead", "hi", ok=False, **as_agent).stderr
    assert not lead.get()["queue"]
    site.cli("ask", "-s", "child", "--detach", "gate never", **as_agent)
    assert site.cli("serve", ok=False, **as_agent).returncode == 3
    asking.child.kill(signal.SIGSTOP)  # Or it would bring the daemon back, on a slow machine.
    site.kill()
    waiting = site.spawn("ask", "-s", "other", "env OWN", **as_agent)
    assert b"does not start one" in waiting.stderr.readline()
    for command in (["serve"], ["service", "install", "--no-start"]):
        assert "LONGWATCH_RUN is set" in site.cli(*command, ok=False, **as_agent).stderr
    asking.child.kill(signal.SIGCONT)
    assert "before\nwaiting for the daemon" in asking.sees("waiting for the daemon").screen
    site.start()
    assert ended(waiting)[:2] == (0, "secret\n")  # A child has its parent's variables,
    assert site.session().ask("env OWN")["text"] == "unset"  # but the daemon has not.
    site.cli("ask", "-s", "lead", "--detach", "--steer", "hi", **as_agent)
    assert "sessions that it started go on: child;" in site.cli("stop", "lead").stderr

    site.shut_down()
    assert "LONGWATCH_RUN is set" in site.cli("ask", "hi", ok=False, **as_agent).stderr
    site.configure(state_dir=str(site.root / "trial"))
    assert "started the daemon" in site.cli("ask", "-s", "lead", "hi", **as_agent).stderr


@pytest.mark.slow
def test_a_request_can_be_decided_after_a_crash(site):
    site.start().session(id="done")
    assert run(site, "ask", "-s", "s", "--no-input", NEEDS_APPROVAL)[0] == 3
    site.kill()
    listed = json.loads(site.cli("ls", "--json").stdout)
    assert {row["id"]: row.get("unfinished") for row in listed} == {"s": True, "done": None}
    shown = site.cli("show", "s").stdout
    assert "session s · unfinished" in shown and "the next daemon takes up" in shown
    assert "no daemon is running" in site.cli("stop", "done", ok=False).stderr
    assert "started the daemon" in site.cli("approve", "s").stderr
    assert site.post("/wait", sessions=["s"])["sessions"][0]["last_status"] == "answered"


@pytest.mark.slow
def test_wait_rides_through_a_kill_and_needs_no_daemon_for_finished_work(site):
    site.start()
    slow, failed, unused = (site.session(id=name) for name in ("slow", "failed", "unused"))
    slow.send("gate go")
    failed.ask("die 1")
    assert run(site, "wait", "slow", "failed", "--any")[:2] == (1, "failed\n")
    assert "no turn" in site.cli("wait", unused.id, ok=False).stderr
    assert "no session nobody" in site.cli("wait", "slow", "nobody", ok=False).stderr
    waiting = site.spawn("wait", "slow", "--json")
    site.crash_and_start()
    assert waiting.poll() is None
    (site.work / "go").touch()
    status, out, _ = ended(waiting)
    assert status == 0 and json.loads(out)["sessions"][0]["last_status"] == "answered"

    (busy := site.session(id="busy")).send("gate never")
    busy.send("left in the queue")
    busy.until_text("before")
    site.shut_down()
    assert [run(site, "wait", *names)[0] for names in (["slow"], ["slow", "failed"])] == [0, 1]
    assert not (site.state / "daemon.sock").exists()
    told = site.cli("wait", "busy", ok=False).stderr
    assert "started the daemon" in told and "shut down" in told and "1 message held" in told


@pytest.mark.parametrize(
    "flags",
    ["--until= ", "--until x --steer", "--timeout soon", "--timeout 1 --detach"],
)
def test_flags_that_make_no_sense_start_nothing(site, flags):
    assert run(site, "ask", "hello", *flags.split())[0] == 2 and not site.state.exists()


def test_rounds_with_no_check_to_count_leave_no_session(site):
    refused = site.start().cli("ask", "hello", "--rounds", "2", ok=False)
    assert "check" in refused.stderr and site.get("/sessions")["sessions"] == []


@pytest.mark.slow
def test_a_check_is_drawn_once_and_as_plain_text(site):
    session = site.start().session(id="s")
    command = "true\n\nprintf '**b%sd** <i>\\n```\\nsay\\n' ol; false"
    site.cli("ask", "-s", "s", "--until", command, "--rounds", 2, "fix it", ok=False)
    assert len(checks(session)) == 2
    # Each check has the output, and the second answer quotes it.
    shown = site.cli("show", "s").stdout
    assert shown.count("**bold**") == 3 and shown.count("exit status 1.\n  **bold** <i>\n") == 2
    markdown = site.cli("export", "s").stdout
    assert markdown.count("\n**bold** <i>\n```\nsay\n````") >= 2 and markdown.count("**bold**") == 3
    html = site.cli("export", "s", "--format", "html").stdout
    assert html.count("<pre>**bold** &lt;i&gt;") == 2 and html.count("<article") == 5


@pytest.mark.slow
def test_chat_rings_when_a_person_is_wanted(site):
    session = site.start().session(id="s")
    session.ask("earlier")
    chat = Terminal(site, "chat", "s").sees("You said: earlier").sees(">")
    session.send("fix it", until={"command": ASKS_IN_ROUND_TWO})
    chat.sees("Allow?")
    assert chat.raw.count(b"\a") == 1
    chat.type("y\r").sees("passed.")
    session.send("fix it", until={"command": "sleep 905"})
    chat.sees("checking… Esc stops")
    assert chat.raw.count(b"\a") == 2
    chat.type(CTRL_C).sees("was ended").type("hello\r").sees("You said: hello")
    chat.type("gate never\r").sees("before")
    assert chat.raw.count(b"\a") == 4


@pytest.mark.slow
def test_a_real_agent_starts_a_child_and_waits_for_it_in_a_pool_of_one(site):
    site.configure(pool={"max_agents": 1}).provider("claude", approvals="allow").start()
    script = (
        f"{LONGWATCH} ask -s one count 3; "
        f"{LONGWATCH} ask -s two --detach hello && {LONGWATCH} wait two; echo status=$?"
    )
    answer = site.cli("ask", "-s", "lead", "--provider", "claude", f"run {script}").stdout
    assert "1 2 3" in answer and "status=0" in answer
    assert "started by lead" in site.cli("show", "two").stdout
    heading, *rows = site.cli("ls").stdout.splitlines()
    assert heading.split()[-2:] == ["PARENT", "STAGE"]
    assert [row.split()[-2] for row in rows].count("lead") == 2
