"""Another agent takes the work over when the wait would be long."""

from tests.supervisor.recovery.helpers import HOUR, paused
from tests.support.site import eventually

FALLBACK = {"fallback": "other"}


def agents(session):
    return [turn["agent"] for turn in session.turns("assistant")]


def test_the_fallback_gets_the_task_and_its_check_and_later_work_goes_back(site):
    session, gate = site.start().session(settings=FALLBACK), site.work / "gate"
    session.send(f"the whole task\ngate {gate}", until={"command": "true"})
    session.until_text("before"), site.trouble(HOUR), gate.touch()
    assert session.finished()["last_status"] == "answered"
    told = session.turns("assistant")[-1]["text"]
    assert "> the whole task" in told and "Agent quick:\n> before" in told
    assert "other takes the work over" in site.cli("show", session.id).stdout
    assert session.turns()[-1]["check"]["outcome"] == "passed"

    session.ask("count 1")
    site.trouble(0), site.post("/resume")
    assert "Agent other:" in session.ask("context")["text"]
    assert agents(session) == ["quick", "other", "other", "quick"]


def test_a_short_wait_is_sat_out(site):
    session = site.start().session(settings=FALLBACK)
    site.trouble(200)
    session.send("count 1")
    assert paused(session) and agents(session) == ["quick"]


def test_a_fallback_can_be_named_during_the_pause_and_may_be_paused_too(site):
    session = site.start().session()
    site.trouble(HOUR), site.trouble(2 * HOUR, log="other.log")
    session.send("count 1"), paused(session)
    site.cli("set", session.id, "--fallback", "other")
    eventually(lambda: agents(session) == ["quick", "other"])
    assert paused(session)["paused"]["provider"] == "quick"  # Its limit ends sooner.
    site.trouble(0), site.post("/resume")
    assert session.finished()["last_status"] == "answered"
    assert agents(session)[-1] == "quick" and site.prompts_run(session) == ["count 1"]


def test_a_fallback_that_is_down_waits_between_its_tries(site):
    session = site.start().session(settings=FALLBACK)
    site.trouble(HOUR), site.trouble(HOUR, "server_error", log="other.log")
    session.send("count 1")
    waiting = session.until(lambda now: (now["paused"] or {}).get("provider") == "other")
    assert waiting["paused"]["cause"] == "outage" and agents(session).count("other") <= 2


def test_a_looser_fallback_is_refused_when_it_is_named_and_when_it_is_needed(site):
    site.provider("other", permission_mode="acceptEdits").provider(
        "quick", fallback="other"
    ).start()
    for name, why in (("other", "its settings are looser than quick's"), ("nope", "nope")):
        assert why in site.cli("ask", "--fallback", name, "count 1", ok=False).stderr
    session = site.session()
    site.trouble(HOUR)
    session.send("count 1")
    assert "other cannot take over, since its settings are looser" in paused(session)["blocked"]


def test_the_config_must_know_the_fallback(site):
    site.provider("quick", fallback="nope")
    assert "providers.quick.fallback" in site.cli("serve", "--check", ok=False).stderr


def test_a_fallback_that_cannot_start_leaves_the_work_waiting(site):
    site.provider("other", command=["sh", "-c", "exit 3"])
    session = site.start().session(settings=FALLBACK)
    site.trouble(HOUR)
    session.send("count 1")
    session.until(lambda now: "other cannot take over: could not start" in (now["blocked"] or ""))
    site.trouble(0), site.post("/resume")
    assert session.finished()["last_status"] == "answered"
    assert len(site.logs("agent started")) == 5


def test_a_mode_in_the_clis_own_settings_counts(site):
    (site.home / ".claude").mkdir()
    (site.home / ".claude/settings.json").write_text(
        '{"permissions": {"defaultMode": "acceptEdits"}}'
    )
    site.provider("quick", permission_mode="default").start()
    assert "looser" in site.cli("ask", "--fallback", "other", "count 1", ok=False).stderr


def test_a_fallback_is_steered_and_loses_the_work_when_the_session_is_tightened(site):
    session = site.start().session(settings=FALLBACK)
    site.trouble(HOUR)
    session.send("gate go", until={"command": "false", "rounds": 2}), session.until_text("before")
    steer = session.send("count 1", mode="steer")
    eventually(lambda: session.status(steer) == "running")
    site.cli("set", session.id, "--permission-mode", "plan"), (site.work / "go").touch()
    assert "looser" in paused(session)["blocked"]


def test_a_command_stays_with_its_own_agent(site):
    session = site.start().session(settings=FALLBACK)
    site.trouble(HOUR)
    session.send("count 1"), session.finished(), session.send("/compact")
    assert paused(session)["paused"]["provider"] == "quick"
