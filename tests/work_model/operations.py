"""What longwatch is asked to do. A refusal is allowed, but then the files must be as they were."""

import base64
import contextlib
import copy
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.support.site import PATIENCE
from tests.work_model import marks, oracle, troubles
from tests.work_model.marks import committable, found_in
from tests.work_model.oracle import Checkout, Watch, differences, held_by
from tests.work_model.world import Turn, Work


class Operation(Watch):
    """One request, which may meet trouble. Its user then does as the docs say, and repeats it."""

    def __init__(self, world, name, random, chance=0.0, kinds=troubles.KINDS):
        super().__init__(world, name)
        kinds = [kind for kind in kinds if kind in world.features]
        self.random, self.has_struck = Random(random.random()), False
        chance *= world.ill_luck
        self.trouble = random.choice(kinds) if kinds and random.random() < chance else None

    def send(self, method, path, **options):
        response = self.world.site.http.request(method, path, **options)
        self.require(response.status_code != 500, "an internal error", response.text)
        return response

    def perform(self, action, *, must_repeat=True):
        def settled():
            result = action()
            self.world.settle()
            return result

        if not self.trouble:
            return settled()
        world, random = self.world, self.random
        interfere = (lambda: self.interfere(random)) if self.name.startswith("land") else None
        result, self.has_struck = troubles.run(world, settled, self.trouble, random, interfere)
        if self.has_struck:
            self.name += f", with {self.trouble}"
        if not self.has_struck or self.trouble == "user":
            return result
        if self.trouble == "kill":
            return settled() if must_repeat or random.random() < 0.5 else None
        if result is None or not result.is_success:
            world.log[-1] += f" [{outcome(result)} {said(result)[:200]}]"
            if not (result := settled()).is_success:
                world.site.kill(), world.start()
                result = settled() if must_repeat else result
        return result

    def post(self, path, body, **options):
        return self.perform(lambda: self.send("POST", path, json=body), **options)

    def note(self, work, response, detail=""):
        name = self.name.partition(",")[0]
        self.world.note(
            f"{name}: {outcome(response)}", f"{work.id} {detail} {said(response)[:300]}"
        )


def outcome(response):
    if response is None:
        return "cut off"
    if not response.is_success:
        return "refused"
    is_json = response.headers.get("content-type", "").startswith("application/json")
    return response.json().get("outcome", "done") if is_json else "done"


def said(response):
    is_refused = response is not None and not response.is_success
    return " ".join(response.json()["detail"].split()) if is_refused else ""


def _new_work(world, base):
    name = f"s{next(world.numbers)}"
    return Work(name, world.site.state / "worktrees" / name, base)


def start_session(world, random, parent=None):
    operation = Operation(world, "new", random)
    work = _new_work(world, f"longwatch/{parent.id}" if parent else "main")
    response = operation.post("/sessions", {"id": work.id, "project": "app", "base": work.base})
    operation.note(work, response, f"on {work.base}")
    operation.nothing_else_changed()
    if response.is_success:
        world.sessions[work.id] = work
        return work
    return None


# Turns


def begin_turn(world, work, random):
    """The stand-in agent reads a pipe, so its turn lasts until the model closes that."""
    operation = Operation(world, "ask", random, 0.15, ["failing git"])
    os.mkfifo(pipe := world.site.root / (message := f"turn-{next(world.numbers)}"))
    body, passes = {"id": message, "text": f'sh read last <{pipe}; eval "$last"'}, True
    if "queue" in world.features:
        body["no_check"] = True
    if "check" in world.features and random.random() < 0.4:
        body.pop("no_check", None)
        pipe.with_suffix(".xml").write_bytes(world.new_mark())
        passes = random.random() < 0.7
        command = f"cat {pipe}.xml >{marks.REPORT}; exit {int(not passes)}"
        body["until"] = {"command": command, "rounds": 1}
    opened = []

    def ask():
        response = operation.send("POST", f"{work.path}/messages", json=body)
        deadline, looks = time.monotonic() + PATIENCE, 0
        while response.is_success and not opened:
            with contextlib.suppress(OSError):
                opened.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
                break
            time.sleep(0.005)
            if (looks := looks + 1) % 20 == 0 and _status(world, work, message) == "failed":
                break
            assert time.monotonic() < deadline, "the turn never began"
        return response

    before = operation.files[work.id]
    response = operation.perform(ask)
    operation.note(work, response, f"{'check' * ('until' in body)} {'never began' * (not opened)}")
    operation.nothing_else_changed(work)
    if work.archived is not None:
        if opened or work.top.exists():
            _came_back(operation, work)
    elif work.is_uprooted:
        operation.nothing_is_lost(before, work.files())
    elif before:
        changed = set(differences(before, work.files())) - ({".env"} - set(before))
        operation.require(not changed, "the files changed", (work.id, changed))
    if opened:
        work.open = (message, opened[0], Turn(work.files(), None, operation.has_struck), passes)
    else:
        work.last = None


def _status(world, work, message):
    return world.site.get(f"{work.path}/messages/{message}")["status"]


def _wait(operation, work):
    response = operation.send("POST", "/wait", json={"sessions": [work.id], "timeout": 30})
    assert not response.is_success or response.json()["outcome"] == "finished", response.text
    return response


def _record(world, work, message, turn):
    turn_id = world.site.get(f"{work.path}/messages/{message}")["turn_id"]
    work.turns[world.site.get(f"{work.path}/turns/{turn_id}")["number"]] = work.last = turn
    work.before_undo = None


def end_turn(world, work, random):
    operation = Operation(world, "answer", random, 0.08, ["failing git", "kill"])
    (message, pipe, turn, passes), work.open = work.open, None
    turn.after, dies, pipes = work.files(), random.random() < 0.05, [pipe]

    def answer():
        for pipe in pipes:
            os.write(pipe, b"kill -9 $PPID\n" if dies else b"\n"), os.close(pipe)
        pipes.clear()
        return _wait(operation, work)

    operation.perform(answer)
    world.note("answer", f"{work.id} {'the agent dies' * dies} {'its check fails' * (not passes)}")
    turn.is_troubled |= operation.has_struck
    work.has_failed = dies or not passes
    work.may_own_report |= operation.has_struck and operation.trouble == "failing git"
    _record(world, work, message, turn)
    changed = set(differences(turn.after, work.files())) - {marks.REPORT}
    operation.require(not changed, "the files changed", (work.id, changed))
    operation.nothing_else_changed(work)


# Looking, and going back


def look(operation, work):
    """What a person is shown: the answer, and the marks that come and go in it."""
    if not (changes := operation.send("GET", f"{work.path}/changes")).is_success:
        return changes, None
    patches = (
        base64.b64decode(file["patch_base64"]) if "patch_base64" in file else file["patch"].encode()
        for file in changes.json()["files"]
    )
    return changes, marks.in_patch(b"".join(patches))


def diff(world, work, random):
    operation = Operation(world, "diff", random)
    if work.turns and random.random() < 0.5:
        turn = work.turns[number := random.choice(sorted(work.turns))]
        response = operation.send("GET", f"{work.path}/diff", params={"turn": number, "full": True})
        operation.note(work, response, f"turn {number}")
        before, after = (found_in(*committable(f).values()) for f in (turn.before, turn.after))
        if response.is_success and not work.is_uprooted:
            added, removed = marks.in_patch(response.content)
            known = before | after
            wrong = ((added & known) ^ (after - before)) | ((removed & known) ^ (before - after))
            # A merge of conflict markers can repeat a line, and a diff rightly shows that.
            old, new = (marks.counted(committable(files)) for files in (turn.before, turn.after))
            wrong -= (added & {*(new - old)}) | (removed & {*(old - new)})
            said_so = response.headers.get("Longwatch-Notes", "[]") != "[]" and turn.is_troubled
            found = oracle.where(wrong, turn.before, turn.after)
            operation.require(not wrong or said_so, "a turn's diff is not that turn's", found)
        is_excused = turn.is_troubled or work.is_uprooted
        operation.require(
            response.is_success or is_excused, "a turn's diff is gone", said(response)
        )
    else:
        response, shown = look(operation, work)
        operation.note(work, response)
        if shown and not work.is_uprooted:
            operation.all_is_shown(work, shown[0], " ".join(response.json()["notes"]))
    operation.nothing_else_changed()


def undo(world, work, random):
    operation, before = Operation(world, "undo", random, 0.15, troubles.KINDS[:4]), work.files()
    body, wanted = {}, work.last and work.last.before
    if work.before_undo and random.random() < 0.6:
        body, wanted = {"redo": True}, work.before_undo
    elif work.turns and random.random() < 0.3:
        body = {"to": random.choice(sorted(work.turns))}
        wanted = work.turns[body["to"]].after
    response = operation.post(f"{work.path}/undo", body | {"id": f"undo-{next(world.numbers)}"})
    operation.note(work, response, body)
    after = work.files()
    if work.archived is not None:
        return after and _came_back(operation, work)
    old, new = found_in(*before.values()), found_in(*after.values())
    operation.nothing_is_lost(before, after), operation.nothing_else_changed(work)
    if not response.is_success:
        return operation.files_are(work, before, "it was refused, and changed files")
    if body.get("redo") or differences(before, after):
        work.before_undo = before
    else:
        work.before_undo = None
    taken = (old - new) & work.received if not body else ()
    operation.require(not taken, "it took what a child had landed", (work.id, taken))
    if wanted and not work.received and not work.is_uprooted:
        kept = dict.fromkeys(response.json()["kept"])
        wrong = set(differences(committable(wanted), committable(after))) - set(kept)
        operation.require(not wrong, "the files are not those of that moment", (work.id, wrong))
    work.removed |= (old - new) & work.written
    return None


def fork(world, work, random):
    operation = Operation(world, "fork", random, 0.1, ["kill"])
    new, body = _new_work(world, work.base), {}
    wanted = work.open[2].before if work.open else work.archived or work.files()
    if work.turns and random.random() < 0.4:
        body = {"at": random.choice(sorted(work.turns))}
        wanted = work.turns[body["at"]].after
    response = operation.post(f"{work.path}/fork", body | {"id": new.id}, must_repeat=False)
    operation.note(work, response, f"{body} as {new.id}")
    now = operation.nothing_else_changed()
    if not (found := operation.send("GET", new.path)).is_success:
        left = [ref for ref in now.refs if new.id in ref.split("/")]
        return operation.require(not left, "refs of no session are left", left)
    world.sessions[new.id] = new
    new.base = found.json()["base"] or new.base
    new.inherit(work)
    new.landed, new.has_news, new.is_uprooted = set(work.landed), True, work.is_uprooted
    is_known = not (work.open and work.open[2].is_troubled) and not work.is_uprooted
    if new.files() and is_known:
        operation.files_are(new, wanted, "the files are not those of that moment")
    return None


# Landing


def land(world, work, random, **more):
    """Returns the last outcome."""
    forms = [{}, {}, {"merge": True}, *[{"pr": True}] * ("pr" in world.features)]
    body, forced = more or dict(random.choice(forms)), ""
    if "onto" in world.features and random.random() < 0.25 and not (more or body.get("pr")):
        body["onto"] = random.choice(["main", "release"])
    for _ in range(3):  # A person reads each refusal, and may answer it.
        response = _land(world, work, random, body, forced)
        answer = response.json() if response is not None else {}
        if answer.get("code") == "needs_force" and not forced and random.random() < 0.5:
            forced, body["force"] = answer["detail"], True
        elif answer.get("choices") and "keep" not in body and not body.get("resolve"):
            sides = ("session", "base")
            body["keep"] = {choice["path"]: random.choice(sides) for choice in answer["choices"]}
        else:
            break
    return outcome(response)


def _land(world, work, random, body, forced):
    name = " --".join(["land", *(key for key in ("merge", "onto", "pr", "resolve") if key in body)])
    branch = body.get("onto", work.base)
    ref, parent = f"refs/heads/{branch}", world.sessions.get(branch.removeprefix("longwatch/"))
    operation = Operation(world, name, random, 0 if parent and parent.open else 0.35)
    before, (changes, shown) = operation.files[work.id], look(operation, work)
    tip = operation.user.refs.get(ref)
    old = operation.bases.setdefault(ref, held_by(world.tree(tip)))
    parents = parent and parent.archived is None and Checkout(world, parent.top)
    origin, published = world.site.root / "origin", f"refs/heads/longwatch/{work.id}"
    pushed = "pr" in body and world.refs(origin).get(published)
    start = pushed and world.text("merge-base", ref, f"longwatch/{work.id}")  # of the shown diff
    request = body | {"id": f"land-{next(world.numbers)}", "message": "landed"}
    request |= {"if_tree": changes.json()["tree"]} if shown else {}
    if parent and parent.open:
        response = _land_on_a_busy_parent(operation, work, parent, request)
    else:
        response = operation.post(f"{work.path}/land", request, must_repeat=False)
    result = outcome(response)
    operation.note(work, response, f"{branch} {body}")
    if result == "resolving":
        _wait(operation, work), world.settle()
        _record(world, work, response.json()["message_id"], Turn(work.files(), work.files()))
        work.has_failed = False
    elif operation.has_struck and "resolve" in body:
        _wait(operation, work), world.settle()
        work.last, work.before_undo, work.has_failed = None, None, False

    now = operation.nothing_else_changed(work, parent, base=None if "pr" in body else ref)
    if parents and not parent.is_uprooted:
        departures = {entry for entry in parents.departures if entry[2] != marks.REPORT}
        operation.edited.add(marks.REPORT)
        operation.agrees(Checkout(world, parent.top), departures, "the parent's worktree")
    tip, old, commit = operation.tips.get(ref, tip), operation.bases[ref], now.refs.get(ref)
    if parent and (own := _commit_of_its_files(operation, parent, tip, commit)):
        tip, old = own, held_by(world.tree(own))
    remote = world.refs(origin) if "pr" in body else {}
    if is_pushed := result == "pushed" or remote.get(published, pushed) != pushed:
        commit = remote[published]
        tip = world.text("merge-base", remote.get(ref, commit), commit, at=origin)
        old = held_by(world.tree(tip, origin))
    has_moved = commit != tip or held_by(world.tree(commit)) != old
    is_claimed = result in ("landed", "pushed", "already_landed", "nothing")
    if has_moved and not operation.has_struck:
        operation.require(is_claimed, f"the base moved, but the answer was {result}")
    if shown and (has_moved or is_claimed) and not operation.was_rewound:
        sides = (*map(world.tree, (tip, commit, operation.user.refs.get(ref))), before)
        settled = held_by(
            {(n, p): s.get(p, b"") for n, s in enumerate(sides) for p in body.get("keep", ())}
        )
        chosen = settled | work.pushed if is_pushed else set(settled)
        if is_pushed and pushed and world.git("merge-base", "--is-ancestor", start, pushed) == b"":
            chosen |= held_by(world.tree(start)) ^ old  # The pull request had that much already.
        operation.all_is_shown(work, shown[0], forced)
        if has_moved:
            # The branch keeps these choices, so they land again if the base lacks them.
            work.removed |= settled - held_by(world.tree(commit))
            operation.landed_as_shown(work, old, commit, shown, chosen, forced)
        else:
            absent = shown[0] - old - chosen
            operation.require(not absent, f"{result}, but the base lacks the work", absent)
    if has_moved and tip:
        is_forward = world.git("merge-base", "--is-ancestor", tip, commit) is not None
        operation.require(is_forward, "the base lost commits")
        operation.nothing_unfit_landed(tip, commit, forced)
    work.has_news &= not is_claimed
    if is_pushed:
        work.pushed |= held_by(world.tree(commit)) ^ old
    elif has_moved:
        work.base = branch
        work.landed |= held_by(world.tree(commit))
        if parent:
            parent.inherit(work)
            parent.received |= held_by(world.tree(commit)) - old
            parent.before_undo = None
        else:
            world.on_a_base |= held_by(world.tree(commit))
    elif result in ("refused", "conflict") and not operation.has_struck:
        operation.files_are(work, before, "it was refused, and changed files")
    if not has_moved and result in ("resolving", "nothing", "already_landed", "cut off"):
        work.base = world.site.get(work.path)["base"]
    if work.archived is None:
        named = set(re.split(r"[\s,;:]+", forced))  # A person has agreed to lose what was named.
        operation.nothing_is_lost({p: before[p] for p in before if p not in named}, work.files())
    elif work.top.exists():
        _came_back(operation, work)
    return response


def _commit_of_its_files(operation, parent, tip, commit):
    """Before a child lands, its parent's uncommitted files are committed. That adds no others."""
    world = operation.world
    span = "--first-parent", "--reverse", "--format=%H %ce", f"{tip}..{commit}"
    own, _, committer = (world.text("log", *span) or "").partition("\n")[0].partition(" ")
    if committer != "longwatch@localhost":
        return None
    files = parent.archived or operation.files[parent.id]
    had = found_in(*files.values()) | held_by(world.tree(tip))
    wanted, held = found_in(*committable(files).values()), held_by(world.tree(own))
    operation.require(wanted <= held <= had, "that is not the parent's work", (parent.id, own))
    return own


def _land_on_a_busy_parent(operation, work, parent, request):
    """The landing must wait for the parent's turn, so the model ends that turn meanwhile."""
    world = operation.world
    with ThreadPoolExecutor(1) as thread:
        landing = thread.submit(operation.send, "POST", f"{work.path}/land", json=request)
        with contextlib.suppress(TimeoutError):
            landing.result(0.1)
        world.settle()
        (message, pipe, turn, passes), parent.open = parent.open, None
        turn.after, parent.has_failed = parent.files(), not passes
        changed = differences(operation.files[parent.id], turn.after)
        operation.require(not changed, "it changed the files of a running turn", changed)
        os.close(pipe)
        _wait(operation, parent), _record(world, parent, message, turn)
        response = landing.result()
    world.settle()
    return response


# Tidying


def _with_staged(world, work):
    """The files, and what only the index has."""
    if work.archived is not None or work.is_uprooted or not (files := work.files()):
        return work.archived or work.files()
    index, head = world.index(work.top), world.tree(world.text("rev-parse", "HEAD", at=work.top))
    return files | {f"staged/{p}": index[p] for p in differences(index, head) if p in index}


def _name(verb, work, force):
    return verb + " --force" * force + " of an uprooted worktree" * work.is_uprooted


def archive(world, work, random):
    force = random.random() < 0.2
    operation = Operation(world, _name("archive", work, force), random, 0.2, troubles.KINDS[:4])
    before, files = _with_staged(world, work), work.files()
    if work.archived is None and files and not work.is_uprooted:
        branch = f"refs/heads/longwatch/{work.id}"
        lacked = world.text("rev-list", "-1", f"HEAD..{branch}", at=work.top)
        work.is_behind_its_branch = bool(lacked)
    operation.note(work, response := operation.post(f"{work.path}/archive", {"force": force}))
    operation.nothing_else_changed(work)
    if response.is_success or (files and not work.files()):
        work.archived = files if work.archived is None else work.archived
        operation.nothing_is_lost(before)
    else:
        operation.files_are(work, files, "it was refused, and changed files")


def _came_back(operation, work):
    before, after, work.archived = work.archived, work.files(), None
    operation.nothing_is_lost(before, after)
    if not (work.is_uprooted or work.received or work.is_behind_its_branch):
        for path in differences(before, after):
            kind = marks.kind_of(path)
            is_excused = kind in ("ignored", "report") or not before  # The trash has the ignored.
            operation.require(is_excused, f"{kind} work came back changed", (work.id, path))


def unarchive(world, work, random):
    operation = Operation(world, "unarchive", random, 0.2, troubles.KINDS[:4])
    operation.note(work, response := operation.post(f"{work.path}/unarchive", {}))
    operation.nothing_else_changed(work)
    if response.is_success:
        _came_back(operation, work)
    else:
        operation.require(work.is_uprooted, "the archive cannot be opened", said(response))
        operation.nothing_is_lost(work.archived)


def remove(world, work, random, force=False):
    operation = Operation(world, _name("rm", work, force), random, 0.12, troubles.KINDS[:4])
    before, files = _with_staged(world, work), work.files()
    response = operation.perform(
        lambda: operation.send("DELETE", work.path, params={"force": force})
    )
    operation.note(work, response)
    operation.nothing_else_changed(work)
    if response.is_success or response.status_code == 404:
        del world.sessions[work.id]
        operation.nothing_is_lost(before)
    else:
        operation.files_are(work, files, "it was refused, and changed files")


# The machine


def kill(world, random):
    watch = Watch(world, "kill")
    world.site.kill(), world.start()
    world.note("kill", "between operations")
    watch.nothing_else_changed()


def push_mirror(world, random):
    world.git("push", "--mirror", "--no-verify", remote := world.site.root / "mirror")
    world.note("user pushes a mirror")
    oracle.nothing_private_is_published(world, remote)


def back_up(world, random):
    shutil.rmtree(place := world.site.root / "backup", ignore_errors=True)
    subprocess.run(["cp", "-a", world.site.state, place], check=True)
    world.backup = copy.deepcopy(world.sessions)
    world.note("user backs up")


def restore(world, random):
    """The user gives up what the state directory has gained since. The repository stays."""
    world.site.shut_down()
    shutil.rmtree(world.site.state)
    subprocess.run(["mv", world.site.root / "backup", world.site.state], check=True)
    for work in world.backup.values():
        work.inherit(world.sessions.get(work.id, work))
        work.is_uprooted = True
    world.sessions, world.backup = world.backup, None
    watch = Watch(world, "restore")
    world.start()
    world.note("user restores the backup")
    watch.nothing_else_changed(*world.sessions.values())
    for work in world.sessions.values():
        watch.nothing_is_lost(watch.files[work.id], work.files())
