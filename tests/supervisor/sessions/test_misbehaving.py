"""One agent or one client misbehaves, at the usual size and at ten times it. The rest go on."""

import contextlib
import json
import time

import psutil
import pytest

from tests.support import misbehaving
from tests.support.misbehaving import bystander, cpu_seconds, run_to_its_end, stalled_readers
from tests.support.site import eventually, is_alive

LONGEST_DELAY = 5  # It allows for a loaded machine. `make bench` has the real figures.
SCALES = [1, pytest.param(10, marks=[pytest.mark.torture, pytest.mark.timeout(600)])]


@pytest.mark.slow
@pytest.mark.parametrize("scale", SCALES)
def test_junk_ends_its_turn_at_the_limit(site, scale):
    session = site.start().session()
    with bystander(site) as cost:
        after = run_to_its_end(session, f"junk {4 * scale}")
    assert after["last_status"] == "failed" and "100,000 lines" in after["last_error"]
    assert max(cost.delays) < LONGEST_DELAY and cost.peak_growth < 30
    assert session.turns("assistant")[0]["text"] == "start"
    assert session.ask("next")["status"] == "answered" and len(site.prompts_run(session)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("daemon", ["runs", "was killed"])
def test_a_flood_of_useless_lines_delays_neither_a_stop_nor_a_boot(site, scale, daemon):
    session = site.start().session()
    session.send(f"chatter {40 * scale}")
    session.until_text("start")
    if daemon == "was killed":
        site.kill()
        killed_at = time.monotonic()
        site.start()
        assert site.session().ask("hi")["status"] == "answered"
        assert time.monotonic() - killed_at < 3 + LONGEST_DELAY
        assert misbehaving.timed_stop(session) < 5
    else:
        with bystander(site) as cost:
            assert misbehaving.timed_stop(session) < 5
        assert max(cost.delays) < LONGEST_DELAY and cost.peak_growth < 30
    assert session.get()["last_status"] == "interrupted"


@pytest.mark.parametrize("line", ["y", "{}"])
def test_an_agent_that_prints_and_never_acknowledges_is_given_up_on_once(site, line):
    script = f"read prompt; while :; do echo '{line}'; sleep 0.02; done"
    site.provider("quick", command=["sh", "-c", script], start_timeout="500ms").start()
    turn = site.session().ask("hi")
    assert turn["status"] == "failed" and "did not respond within 0.5s" in turn["error"]
    assert len(site.logs("agent started")) == 1


@pytest.mark.slow
def test_an_agent_that_floods_before_it_is_ready_is_given_up_on(site):
    site.provider("codex", command=["sh", "-c", "seq 200000; sleep 600"]).start()
    turn = site.session("codex").ask("hi")
    assert turn["status"] == "failed" and "100,000 lines" in turn["error"]
    assert len(site.logs("agent started")) == 3


def cpu_for_a_look(site, session, times=20):
    before = cpu_seconds(site)
    for _ in range(times):
        assert site.get("/sessions")["sessions"] and session.get()["last_status"]
    return (cpu_seconds(site) - before) / times


@pytest.mark.slow
@pytest.mark.parametrize("scale", SCALES)
def test_a_huge_turn_costs_nothing_once_it_is_stored(site, scale):
    small, session = site.start().session(), site.session()
    small.ask("hi")
    usual = cpu_for_a_look(site, small)
    with bystander(site) as cost:
        after = run_to_its_end(session, f"tools {5000 * scale}")
    assert after["last_status"] == ("answered" if scale == 1 else "failed")
    assert scale == 1 or "limits.turn_size" in after["last_error"]
    assert max(cost.delays) < LONGEST_DELAY and cost.peak_growth < 600
    site.shut_down()
    for outline in session.directory.glob("outlines/*"):
        outline.write_text("spoilt")  # It is only a cache.
    site.start()
    session.get()
    assert cpu_for_a_look(site, session) < 3 * usual + 0.01
    assert session.post("messages", text="next")["status"] == "queued"


def test_a_turn_over_the_size_limit_fails_and_keeps_what_it_had(site):
    session = site.configure(limits={"turn_size": "1MiB"}).start().session()
    turn = session.ask("prose 10")
    assert turn["status"] == "failed" and "limits.turn_size" in turn["error"]
    assert 2**20 < len(turn["text"]) < 2**21 and session.ask("hi")["status"] == "answered"


@pytest.mark.slow
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("route", ["/events?after=0", "/turns", "/events"])
def test_a_stalled_reader_costs_about_a_megabyte(site, route, scale):
    session, count = site.start().session(), 20 * scale
    is_live = route == "/events"
    run_to_its_end(session, "prose 10")
    with contextlib.ExitStack() as stack, bystander(site) as cost:
        readers = stack.enter_context(stalled_readers(session, route, count))
        if is_live:
            run_to_its_end(session, "prose 10")
        misbehaving.wait_until_stalled(readers)
        eventually(lambda: misbehaving.megabytes(site) - cost.before < 15 + count, "memory to fall")
    assert max(cost.delays) < LONGEST_DELAY and cost.peak_growth < 150 + count
    daemon = psutil.Process(site.daemon.pid)
    eventually(lambda: daemon.num_fds() < 40, "the readers' descriptors to be closed")


def test_a_large_answer_reaches_a_reader_whole_both_live_and_later(site):
    session, expected = site.start().session(), "word " * 400_000
    for after in (None, "0"):
        with session.events(after) as events:
            if not after:
                session.send("prose 2")
            text = ""
            while (event := next(events)[1])["type"] != "turn":
                text += event["text"] if event["type"] == "text_delta" else ""
        assert text == event["turn"]["text"] == expected
    assert session.turns()[-1]["text"] == expected


@pytest.mark.slow
def test_a_turn_costs_no_more_with_ten_times_the_queue(site):
    def cpu_for_turns(length):
        session = site.start().session()
        site.shut_down()
        message = {"type": "message", "at": "2030-01-01T00:00:00Z", "agent": "quick"}
        texts = ["hi"] * 100 + [f"gate {site.work}/never"] * length
        with (session.directory / "inbox.jsonl").open("a") as inbox:
            for number, text in enumerate(texts):
                print(json.dumps(message | {"id": f"m{number}", "text": text}), file=inbox)
        session.site.start()
        session.status("m0")
        before = cpu_seconds(site)
        session.answer("m99")
        used = cpu_seconds(site) - before
        pid = site.get("/sessions", prefix=session.id)["sessions"][0]["pid"]
        site.http.delete(session.path)
        site.shut_down()
        assert not is_alive(pid)
        return used

    assert cpu_for_turns(20_000) < 1.6 * cpu_for_turns(200) + 0.1
