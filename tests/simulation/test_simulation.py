"""The promises hold through simulated crashes, a seed replays exactly, and the proof can fail."""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

# Each safeguard that can be taken out, and the promises of which one must then break.
COMPLAINTS = {
    "the inbox's sync": {"an accepted message was lost"},
    "the conversation's sync": {"a turn that was shown was lost", "a notice told of no turn"},
    "the check for a known message": {"a message ran twice", "something was stored twice"},
    "the replay check": {
        "an answer is not the agent's",
        "an answer belongs to no message",
    },
    "the id of a check's next round": {"a message ran twice"},
    "the id of a notice": {"a notice came again under another key"},
    "the hold after a failure": {"the queue ran on after a failure"},
    "the proof that nothing ran": {"a message ran twice"},
    "the try after a crash": {"something never came to an end", "a message went ahead of a try"},
    "the id of a try": {"a try follows no turn that was cut off"},
    "the end of stopped work": {"work that was stopped went on"},
    "the check of a try": {"a try lost its check"},
    "the wait for the final notice": {"a notice told of work that went on"},
    "the pause": {"a paused provider was sent work"},
    "the stored pause": {"a paused provider was sent work"},
    "the single trial": {"a pause had two trials at once"},
}
IN_A_BACKLOG = {
    "the check of the merge": {"a commit is red"},
    "the wait for a dependency": {"a task began without the work that it needs"},
    "a reviewer's verdict": {"work landed that was rejected"},
    "the stored review": {"a review was made twice"},
    "the look for a comment": {"a comment was posted twice"},
}
IN_CI = ("the inbox's sync", "the replay check", "the proof that nothing ran", "the pause")
MIXED_IN = (
    *("daemon kills", "agent kills", "power cuts", "disk errors"),
    *("messages", "steered turns", "stops", "resumes", "approvals", "settings", "typing"),
    *("schedules", "checks", "notices", "turns answered", "turns interrupted"),
    *("limits before a turn", "limits in a turn", "outages before a turn", "outages in a turn"),
    *("limits with a reset", "tries after usage_limit", "tries after outage", "tries after death"),
    *("trials", "resumes of a pause", "notices of a pause", "turns of a fallback"),
)
IN_BACKLOGS = (
    *("daemon kills", "agent kills", "power cuts", "disk errors", "limits", "checks", "landings"),
    *("tasks with dependencies", "commits of the user", "reviews", "rejections"),
    *("pull requests", "red CIs", "requests for changes", "answers that the forge lost"),
)


def launch(*arguments, hash_seed=1):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.simulation", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={"PYTHONHASHSEED": str(hash_seed)},
        stdout=subprocess.PIPE,
    )


def outcome_of(simulation):
    with simulation:
        return json.loads(simulation.stdout.read())


def test_a_few_hundred_crashes():
    outcome = outcome_of(launch("--crashes", 300))
    assert outcome["failures"] == {} and outcome["crashes"] >= 300
    assert all(outcome["totals"].get(kind) for kind in MIXED_IN), outcome


def test_a_seed_replays_exactly_in_another_process_whatever_ran_before():
    first, again = (launch("--seed", 50, "--crashes", 60, hash_seed=n) for n in (1, 2))
    alone = launch("--seed", 51, hash_seed=3)
    first, again, alone = map(outcome_of, (first, again, alone))
    assert first == again and len(set(first["digests"])) == first["seeds"] > 1
    assert alone["digests"] == first["digests"][1:2]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("seed", "kind"), [(0, "reviews"), (1, "pull requests")])
def test_a_backlog_lands_and_its_seed_replays(seed, kind):
    runs = [launch("--backlog", "--seed", seed, hash_seed=number) for number in (1, 2)]
    first, again = map(outcome_of, runs)
    assert first == again and first["failures"] == {}
    assert first["totals"][kind] and first["totals"]["landings"] >= 2


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "safeguard",
    [
        pytest.param(name, marks=[pytest.mark.torture] * (name not in IN_CI))
        for name in COMPLAINTS | IN_A_BACKLOG
    ],
)
def test_it_fails_without_a_safeguard_and_that_seed_fails_again(safeguard):
    seed, complaint, expected = -1, None, (COMPLAINTS | IN_A_BACKLOG)[safeguard]
    launch_it = partial(launch, *["--backlog"] * (safeguard in IN_A_BACKLOG))
    # The harm can first show as another broken promise, which depends on the seed.
    for _ in range(20):
        run = launch_it("--without", safeguard, "--seed", seed + 1, "--crashes", 5000)
        [(seed, complaint)] = ((int(k), v) for k, v in outcome_of(run)["failures"].items())
        if complaint in expected:
            break
        assert outcome_of(launch_it("--seed", seed))["failures"] == {}
    assert complaint in expected
    again = launch_it("--without", safeguard, "--seed", seed, hash_seed=2)
    assert outcome_of(again)["failures"] == {str(seed): complaint}


@pytest.mark.torture
@pytest.mark.timeout(4 * 3600)
@pytest.mark.parametrize(
    ("kind", "crashes", "mixed_in"),
    [([], 100_000, MIXED_IN), (["--backlog"], 10_000, IN_BACKLOGS)],
    ids=["sessions", "backlogs"],
)
def test_the_long_run(kind, crashes, mixed_in):
    parts = min(os.cpu_count(), 10)
    share = crashes // parts + 1
    runs = [launch(*kind, "--seed", n * 10**6, "--crashes", share) for n in range(parts)]
    outcomes = [*map(outcome_of, runs)]
    totals = sum((Counter(outcome["totals"]) for outcome in outcomes), Counter())
    print(f"\nsimulated, {sum(outcome['seeds'] for outcome in outcomes)} seeds: {dict(totals)}")
    assert [outcome["failures"] for outcome in outcomes] == [{}] * parts
    assert sum(outcome["crashes"] for outcome in outcomes) >= crashes
    assert all(totals[each] for each in mixed_in)
