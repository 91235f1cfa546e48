"""Several sessions join the merge queue at once. The commits of main then tell what came of it."""

from tests.work_model import troubles
from tests.work_model.operations import Operation, look, outcome
from tests.work_model.oracle import held_by

MAIN = "refs/heads/main"


def land_together(world, random):
    operation = Operation(world, "queue", random, 0.5, troubles.KINDS[:4])
    tip, requests, shown = operation.tips[MAIN], {}, {}
    works = [
        work
        for work in world.sessions.values()
        if work.base == "main" and work.archived is None and not work.is_uprooted
    ]
    for work in random.sample(works, len(works)):
        changes, shown[work.id] = look(operation, work)
        if shown[work.id]:
            terms = {"id": f"land-{next(world.numbers)}", "if_tree": changes.json()["tree"]}
            requests[work.id] = terms | {"message": work.id, "detach": True}
    if not requests:
        return

    def join_and_wait():
        for name, request in requests.items():
            operation.send("POST", f"/sessions/{name}/land", json=request)
        return operation.send("POST", "/wait", json={"sessions": [*requests], "timeout": 30})

    operation.perform(join_and_wait)
    now = operation.nothing_else_changed(*works, base=MAIN)
    log = world.text("log", "--reverse", "--format=%H %s", f"{tip}..{now.refs[MAIN]}")
    landed = [line.split() for line in log.splitlines()]
    names = [name for _, name in landed]
    operation.require(len(names) == len({*names}), "work landed twice", names)
    for commit, name in landed:
        work, old = world.sessions[name], held_by(world.tree(tip))
        operation.all_is_shown(work, shown[name][0], "")
        operation.landed_as_shown(work, old, commit, shown[name], set(), "")
        operation.nothing_unfit_landed(tip, commit, "")
        work.landed |= held_by(world.tree(commit))
        world.on_a_base |= held_by(world.tree(commit))
        work.has_news, tip = False, commit
    for name in requests:
        work, answer = world.sessions[name], operation.send("GET", f"/sessions/{name}/landing")
        result = outcome(answer)
        operation.note(work, answer)
        operation.require(result != "queued", "an entry is stuck", name)
        is_true = name not in names or result in ("landed", "already_landed")
        operation.require(is_true, f"the base moved, but the answer was {result}", name)
        operation.nothing_is_lost(operation.files[name], work.files())
