"""Draws the steps of one story from its seed, and plays them."""

import dataclasses
import re
import shutil
import traceback
from random import Random

from tests.support.site import LONGWATCH
from tests.work_model import operations, people, queueing
from tests.work_model.world import World

MOST_SESSIONS = 3
# Each story has only some of these, so that the rare ones meet each other often. The chance of
# each is also what keeps a step cheap on average.
FEATURES = {
    **dict.fromkeys(("binary", "ignored", "filtered", "check", "onto", "pr", "user"), 0.5),
    **dict.fromkeys(("big", "nested", "submodule", "secret", "children", "backup"), 0.3),
    **dict.fromkeys(("kill", "full state disk", "full repository disk", "failing git"), 0.35),
    **dict.fromkeys(("LFS", "uprooting"), 0.15),
    "queue": 0.4,
}


@dataclasses.dataclass(frozen=True)
class Setting:
    steps: int
    git: str = shutil.which("git")
    ref_format: str = "files"
    command: tuple = (LONGWATCH,)
    features: list | None = None  # By default the seed chooses them.
    draws: list | None = None  # Only these are drawn, each as often as it is listed.
    in_order: bool = False
    ill_luck: float = 1  # The chance of trouble in an operation is multiplied by this.
    until: str | None = None

    def is_found(self, faults):
        return bool(self.until) and any(re.search(self.until, fault) for fault in faults)


def _choose(world, random, wanted=lambda work: True):
    fitting = [work for work in world.sessions.values() if wanted(work)]
    return random.choice(fitting) if fitting else None


def _present(world, random):
    work = _choose(world, random, lambda work: work.archived is None)
    return work or (len(world.sessions) < MOST_SESSIONS and operations.start_session(world, random))


def _end_turns(world, random):
    for work in world.sessions.values():
        if work.open:
            operations.end_turn(world, work, random)


def by_the_agent(act):
    def step(world, random):
        work = random.random() < 0.8 and _choose(world, random, lambda work: work.open)
        if (work := work or _present(world, random)) and not work.open:
            operations.begin_turn(world, work, random)
        if work and work.open:
            act(world, work, random)

    return step


def on_a_session(operation, wanted=lambda work: work.archived is None, waits=0.95):
    """The user mostly waits for the answer first."""

    def step(world, random):
        if work := _choose(world, random, wanted):
            if work.open and random.random() < waits:
                operations.end_turn(world, work, random)
            operation(world, work, random)

    return step


def when_idle(act, wanted=lambda world: True):
    def step(world, random):
        if wanted(world):
            _end_turns(world, random)
            act(world, random)

    return step


def _new(world, random):
    if len(world.sessions) < MOST_SESSIONS:
        is_child = "children" in world.features and random.random() < 0.6
        operations.start_session(world, random, is_child and _choose(world, random))


def _fork(world, work, random):
    if len(world.sessions) <= MOST_SESSIONS:
        operations.fork(world, work, random)


def _land(world, work, random):
    """The user often sees it through: has a conflict resolved, and whatever else is in the way."""
    outcome = operations.land(world, work, random)
    if outcome == "conflict" and random.random() < 0.8:
        outcome = operations.land(world, work, random, resolve=True)
    if outcome in ("resolving", "refused") and work.archived is None and random.random() < 0.6:
        if random.random() < 0.8 and not work.open:
            operations.begin_turn(world, work, random)
        if work.open:
            people.agent_tidies(world, work, random), operations.end_turn(world, work, random)
        operations.land(world, work, random)


def _remove(world, work, random):
    operations.remove(world, work, random)
    if work.id in world.sessions and not work.open and random.random() < 0.6:
        operations.remove(world, work, random, force=True)


def _edit_as(who):
    def edit(world, work, random):
        if work.top.exists():
            people.edit_worktree(world, work, random, who)

    return edit


def _has_worked(work):
    return (work.turns or work.open) and work.archived is None


def _is_archived(work):
    return work.archived is not None


# Each has its weight, and the feature that it needs.
DRAWS = {
    "edit": (55, None, by_the_agent(_edit_as("agent"))),
    "agent-git": (14, None, by_the_agent(people.agent_runs_git)),
    "tidy": (1, None, by_the_agent(people.agent_tidies)),
    "git-init": (0.7, "uprooting", by_the_agent(people.agent_starts_afresh)),
    "hand-edit": (1.5, None, on_a_session(_edit_as("user"), waits=1)),
    "user-edit": (4, None, people.user_edits),
    "user-commit": (7, None, people.user_commits),
    "user-git": (14, None, people.user_runs_git),
    "housekeeping": (1.5, None, people.user_keeps_house),
    "mirror": (1, None, operations.push_mirror),
    "clone": (0.4, "uprooting", when_idle(people.user_clones_again)),
    "backup": (1, "backup", when_idle(operations.back_up, lambda world: not world.backup)),
    "restore": (0.7, "backup", when_idle(operations.restore, lambda world: world.backup)),
    "kill": (0.2, "kill", operations.kill),
    "new": (2, None, _new),
    "answer": (1, None, on_a_session(operations.end_turn, lambda work: work.open, waits=0)),
    "diff": (1.5, None, on_a_session(operations.diff, lambda work: True, waits=0.5)),
    "undo": (2, None, on_a_session(operations.undo, _has_worked)),
    "fork": (0.8, None, on_a_session(_fork, lambda work: True, waits=0.5)),
    "land": (4, None, on_a_session(_land, lambda work: work.has_news and work.archived is None)),
    "queue": (3, "queue", when_idle(queueing.land_together)),
    "archive": (1.2, None, on_a_session(operations.archive)),
    "unarchive": (2, None, on_a_session(operations.unarchive, _is_archived)),
    "ask-archived": (0.7, None, on_a_session(operations.begin_turn, _is_archived)),
    "rm": (1.2, None, on_a_session(_remove, lambda work: True)),
    "rm-uprooted": (2, None, on_a_session(_remove, lambda work: work.is_uprooted)),
}


def play(seed, setting, only=None):
    """Returns the world as it ended, and the numbers of the draws that did something.

    Each draw has a generator of its own, so a story can be shortened to `only` some of them.
    """
    random = Random(seed)
    features = {name for name, chance in FEATURES.items() if random.random() < chance}
    features = features if setting.features is None else set(setting.features)
    names = setting.draws or [name for name in DRAWS if DRAWS[name][1] in (None, *features)]
    weights = None if setting.draws else [DRAWS[name][0] for name in names]
    world, played = World(setting, features), []
    try:
        people.make_repository(world, random)
        world.start()
        for draw in only or range(10 * setting.steps):
            if len(world.log) >= setting.steps or setting.is_found(world.faults):
                break
            random, logged = Random(f"{seed}/{draw}"), len(world.log)
            [name] = random.choices(names, weights)
            DRAWS[names[draw % len(names)] if setting.in_order else name][2](world, random)
            played += [draw] * (len(world.log) > logged)
        for work in list(filter(_is_archived, world.sessions.values())):
            operations.unarchive(world, work, random)
    except Exception:
        world.faults["the story broke off"] = (len(world.log), traceback.format_exc()[-1500:])
    finally:
        try:
            world.close()
        except AssertionError as error:
            world.faults["the daemon logged a traceback"] = (len(world.log), str(error))
    return world, played


def shorten(seed, setting):
    """The fewest draws that it finds which still show the fault that is looked for."""
    _, draws = play(seed, setting)
    size = len(draws)
    while size := size // 2:
        for start in reversed(range(0, len(draws) - 1, size)):
            fewer = draws[:start] + draws[min(start + size, len(draws) - 1) :]
            if fewer != draws and setting.is_found(play(seed, setting, fewer)[0].faults):
                draws = fewer
    return draws
