"""Plays the agents' part in a backlog, and holds what happens against git and the forge."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

from tests.simulation.backlog.project import SHARED

_FINDING = {"file": SHARED, "line": None, "severity": "major", "message": "It is sloppy."}


class Witness:
    """It stands where `Promises` does in other stories. `main` has the base that is judged."""

    def __init__(self, world, sessions, tasks, main):
        self._world, self._sessions, self._require = world, Path(sessions), world.require
        self.tasks, self._main = tasks, main  # The keys are their sessions.
        self.told = {}
        self.pauses = SimpleNamespace(
            note_crash=lambda: None, on_notice=lambda _: None, longest_wait=0
        )
        self.deaths = Counter()  # The keys are sessions, and None is for all of them.
        self.commits = main.git("rev-list", "main")  # These have been judged, oldest first.
        self.landed = []
        self._begun, self._given, self._approved = set(), set(), set()
        self._heard, self._reviewers = defaultdict(str), {}

    # What agents do

    def note_cause(self, _kind, session=None):
        self.deaths[session] += 1

    def on_sent(self, agent, token, text):
        lines = (self._sessions / agent.session / "inbox.jsonl").read_text().splitlines()
        record = next((json.loads(line) for line in lines if token in line), None)
        self._require(record, "a message was sent with no record of that", text)
        key = (record or {}).get("id")
        return SimpleNamespace(id=key, text=text, whole=agent.last_prompt, cwd=Path(agent.cwd))

    def on_turn(self, work, prompt):
        work.name = f"w{len(self._begun)}"
        work.prompts.append(prompt)
        self._require((work.session, prompt.id) not in self._begun, "a message ran twice", prompt)
        self._begun.add((work.session, prompt.id))
        self._heard[work.session] += prompt.whole
        if work.session not in self.tasks:
            self._note_review(work.session, prompt.cwd.name)
        if task := self.tasks.get(work.session):
            missing = [name for name in task.needs if not (prompt.cwd / f"task-{name}").exists()]
            self._require(not missing, "a task began without the work that it needs", task, missing)

    def _note_review(self, reviewer, author):
        review = json.loads((self._sessions / author / "reviewing.json").read_text())["review"]
        first = self._reviewers.setdefault((author, review["id"]), review["reviewer"])
        self._require(first == reviewer, "a review was made twice", author, review)

    def may_give_up(self, session):
        """It takes 5 deaths in a row with nothing from the model, or more than 20 in all.

        Three in a row before the agent has started are taken to mean that it cannot.
        """
        lines = (self._sessions / session / "conversation.jsonl").read_text().splitlines()
        answers = [turn for turn in map(json.loads, lines[1:]) if turn["role"] == "assistant"]
        deaths = [turn for turn in answers if turn.get("error_cause") == "death"]
        is_fruitless = [turn in deaths and not turn["text"] for turn in answers[-5:]] == [True] * 5
        at_starts = 3 * any("could not start, in 3" in t.get("error", "") for t in answers[-1:])
        were_real = len(deaths) + at_starts <= self.deaths[None] + self.deaths[session]
        return were_real and bool(is_fruitless or len(deaths) > 20 or at_starts)

    def on_output(self, work):
        if not work.has_output:
            prompt = work.prompts[0]
            if re.search(r"\bDo \w\.", prompt.text):  # It is a task, or a review of one.
                self._require(work.session not in self._given, "a task was given twice", work)
                self._given.add(work.session)
        work.has_output = True
        if self._world.chance(0.3):
            self._edit(work)

    def on_refused(self, work, trouble):
        work.trouble = trouble
        self._world.tally("outages" if trouble.cause == "outage" else "limits")

    def on_decided(self, _request, _allows):
        pass

    def last_words(self, _agent, work):
        if work.session in self.tasks:
            return self._edit(work)
        self._world.tally("reviews")
        cwd = work.prompts[0].cwd
        name = self.tasks[cwd.name].name
        if is_sloppy := (cwd / f"sloppy-{name}").exists():
            self._world.tally("rejections")
        else:
            self._approved.add(name)
        verdict = "request_changes" if is_sloppy else "approve"
        return "\n" + json.dumps(
            {"summary": "", "findings": [_FINDING] * is_sloppy, "verdict": verdict}
        )

    def _edit(self, work):
        if task := self.tasks.get(work.session):
            task.do(work.prompts[0].cwd, self._heard[work.session])

    # After each crash

    def check(self):
        commits = self._main.git("rev-list", "--first-parent", "--reverse", "main")
        known = len(self.commits)
        self._require(commits[:known] == self.commits, "a commit has left the base", commits)
        for commit in commits[known:]:
            self._world.note(commit)  # A replay must make the very same one.
            self._judge(commit)
        self.commits = commits

    def _judge(self, commit):
        main, names = self._main, self._main.names_in(commit)
        changes = main.git("diff", "--name-status", "--no-renames", f"{commit}^", commit)
        if all("\tnote-" in change for change in changes) and changes:
            return self._world.tally("commits of the user")
        self._require(main.is_green_at(commit), "a commit is red", commit, names)
        faults = [name for name in names if name.startswith(("sloppy-", "flaky-", "unpolished-"))]
        self._require(not faults, "work landed that was rejected", commit, faults)
        added = [change[7:] for change in changes if change.startswith("A\ttask-")]
        is_undone = any(change.startswith(("D\ttask-", "D\tnote-")) for change in changes)
        self._require(len(added) == 1 and not is_undone, "a commit is not one task", changes)
        for task in (task for task in self.tasks.values() if task.name in added):
            is_approved = not task.reviewer or task.name in self._approved
            self._require(is_approved, "work landed that had no review", task)
            self.landed.append(task.name)
            self._world.tally("landings", task.name)
        sharing = [
            task.name for task in self.tasks.values() if task.shares and task.name in self.landed
        ]
        lines = main.git("show", f"{commit}:{SHARED}")
        self._require(sorted(lines[1:]) == sorted(sharing), "work was lost or doubled", lines)
