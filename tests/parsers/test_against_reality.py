"""The diff that a request showed is the difference that the real CLI then made.

The diff is applied here by code that shares nothing with longwatch's, to the bytes as they were.
"""

import os
import random
import re
import shutil
from collections import Counter

import pytest

from tests.parsers.edits import KINDS, SHAPES, Case, tool
from tests.support import site as sites
from tests.support.site import trace

pytestmark = pytest.mark.timeout(1800)

SECTION = re.compile(r"--- (.*)\n\+\+\+ (.*)\n")
HUNK = re.compile(r"@@ -(\d+),(\d+) \+\d+,(\d+) @@\n")
LINE = re.compile(r"([ +-])([^\n]*\n)(\\ No newline at end of file\n)?")
DOUBT = "cannot be known"


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path): path.read_bytes().decode() for path in found}


def applied(diff, files):
    """Every line of context must be where the diff says, and no file is replaced unseen."""
    files, at = dict(files), 0
    while at < len(diff):
        old_path, new_path = map(os.path.realpath, (section := SECTION.match(diff, at)).groups())
        old = [] if old_path == "/dev/null" else re.findall(r"[^\n]*\n|[^\n]+", files.pop(old_path))
        new, done, at = [], 0, section.end()
        while hunk := HUNK.match(diff, at):
            start, old_count, new_count = map(int, hunk.groups())
            start -= bool(old_count)
            new, done, at = new + old[done:start], start, hunk.end()
            while old_count or new_count:
                line = LINE.match(diff, at)
                mark, text, at = line[1], line[2][:-1] if line[3] else line[2], line.end()
                if mark != "+":
                    assert old[done] == text
                    done, old_count = done + 1, old_count - 1
                if mark != "-":
                    new, new_count = [*new, text], new_count - 1
        text = "".join(new + old[done:])
        assert new_path not in files and not (text and new_path == "/dev/null")
        if new_path != "/dev/null":
            files[new_path] = text
    return files


def start(site, agent, monkeypatch):
    monkeypatch.setattr(sites, "PATIENCE", 120)  # On a busy machine opencode needs 40 s to start.
    name = agent.removesuffix("-gpt")
    if name in ("gemini", "opencode"):
        site.real_acp(name)
    if name != agent:
        config = site.settings["providers"][name]["env"]["OPENCODE_CONFIG_CONTENT"]
        env = {"OPENCODE_CONFIG_CONTENT": config.replace('"other"', '"gpt-5"')}
        site.provider(name, env=env, model="scripted/gpt-5")
    return site.start().session(name)


def request_for(session, message):
    """None if the CLI refused the edit without asking."""
    now = session.until(lambda s: s["approvals"] or session.status(message) in sites.FINAL)
    return next(iter(now["approvals"]), None)


def meddle(case):
    """The user works on all three files while the request waits."""
    for path in (case.one, case.two, case.absent):
        path.parent.mkdir(exist_ok=True)
        text = path.read_bytes().decode() if path.exists() else ""
        path.write_bytes(re.sub("^\ufeff?", r"\g<0>by hand\n", text).encode())


def try_edit(session, agent, kind, case, *, meddles=False):
    """It returns how the edit went."""
    edit, folder = KINDS[agent][kind](case), case.one.parent
    if agent == "claude" and edit.reads:
        session.ask(tool("Read", file_path=str(edit.reads)))
    before, message = files_in(folder), session.send(edit.prompt)
    if not (asked := request_for(session, message)):
        assert files_in(folder) == before
        return "refused"
    if meddles:
        meddle(case)
        before, stale = files_in(folder), asked["id"]
        for _ in range(2):
            refusal = session.try_post(f"approvals/{stale}", decision="allow")
            assert refusal.status_code == 409 and "files have changed" in refusal.text
        (asked,) = session.get()["approvals"]
        assert asked["id"] in refusal.text and files_in(folder) == before
    session.decide(asked)
    sites.eventually(lambda: session.status(message) in sites.FINAL)
    (turn,) = session.site.get(f"{session.path}/turns", order="newest", limit=1)["turns"]
    shown, after = asked["description"], files_in(folder)
    story = f"{agent}, {kind}, {case.shape}: {edit.prompt}\n{before}\n{shown}\n{after}"
    if any(DOUBT in risk for risk in shown.get("risks", ())):
        return "doubted"
    if after == before and any(result.get("is_error") for result in trace(turn, "tool_result")):
        return "refused"
    try:
        is_true = not shown.get("is_excerpt") and applied(shown.get("diff", ""), before) == after
    except (AssertionError, LookupError):
        is_true = False
    return "exact" if is_true else f"misstated: {story}"


def run(session, agent, plan):
    outcomes = {}
    for number, (kind, shape, meddles) in enumerate(plan):
        draws = random.Random(f"{agent} {kind} {shape} {number}")
        case = Case(draws, session.site.work / str(number), shape)
        outcomes[number, kind, shape, meddles] = try_edit(
            session, agent, kind, case, meddles=meddles
        )
        shutil.rmtree(case.one.parent)
    misstated = [outcome for outcome in outcomes.values() if outcome.startswith("misstated")]
    assert not misstated, "\n\n".join(misstated)
    return outcomes


@pytest.mark.parametrize(
    "agent", [*list(KINDS)[:-1], pytest.param("opencode-gpt", marks=pytest.mark.slow)]
)
def test_each_kind_of_edit(site, agent, monkeypatch):
    shapes = ("crlf", "indented", "unended")
    plan = [(kind, shapes[n % 3], False) for n, kind in enumerate(KINDS[agent])]
    meddled = [(kind, "plain", True) for kind in ("create", "replace") if kind in KINDS[agent]]
    outcomes = run(start(site, agent, monkeypatch), agent, [*plan, *meddled])
    assert Counter(outcomes.values())["exact"] >= len(outcomes) - 1, outcomes


@pytest.mark.torture
@pytest.mark.parametrize("agent", KINDS)
def test_each_kind_of_edit_on_each_shape_of_file(site, agent, monkeypatch):
    rounds = (False, False, True)
    plan = [
        (kind, shape, meddles) for meddles in rounds for kind in KINDS[agent] for shape in SHAPES
    ]
    outcomes = run(start(site, agent, monkeypatch), agent, plan)
    print(agent, Counter((key[3], outcome) for key, outcome in outcomes.items()))
    print([(k, v) for k, v in outcomes.items() if v != "exact" and not k[3] and "link" not in k[1]])
    exact = {kind for (_, kind, _, _), outcome in outcomes.items() if outcome == "exact"}
    assert exact >= KINDS[agent].keys() - {"through a link"}
    calm = Counter(outcome for key, outcome in outcomes.items() if not key[3])
    assert calm["doubted"] <= calm.total() / 10
