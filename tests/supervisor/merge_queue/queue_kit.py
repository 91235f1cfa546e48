"""What the tests of the merge queue share: a project with a check, and an agent that mends."""

from tests.support.site import Session, eventually

# It fails if the files `left` and `right` are both there, or if there is one called `red`.
CHECK = "! test -e left -a -e right && ! ls red 2>/dev/null"
# This keeps both sides of a conflict, and drops what makes the check fail.
MEND = "sed -i '/^[<|=>]\\{7\\}/d' file; test -e left -a -e right && mv right other; rm -f red"


def start(site, check=CHECK, mend=MEND, **project):
    """Each run of the check that is not confined is logged, with the files that it saw."""
    facts = "${LONGWATCH_SESSION%-trial} ${PWD##*/} $(ls)"
    logged = f"{{ echo {facts} >> {site.root}/checks; }} 2>/dev/null; "
    project = {"cwd": "work", "worktree": True, **project} | (
        {"check": logged + check} if check else {}
    )
    site.provider("quick", env={"QUICK_MEND": mend})
    return site.configure(projects={"app": project}).start()


def task(site, name, command, *, after=(), settings=None, **message):
    session = site.session(id=name, project="app", cwd=None, after=after, settings=settings or {})
    session.send(f"Do {name}\nsh {command}", **message)
    return session


def done(site, name, command, **more):
    (session := task(site, name, command, **more)).finished()
    return session


def trials(site):
    """For each run of the check in the queue, its session and the files that it saw."""
    path = site.root / "checks"
    lines = map(str.split, path.read_text().splitlines() if path.exists() else [])
    return [(words[0], set(words[2:])) for words in lines if words[1] == "files"]


def at_stage(site, name, stage):
    return Session(site, name).until(lambda found: found["stage"] == stage)


def until_detail(session, words):
    return session.until(lambda found: words in (found["landing"] or {}).get("detail", ""))


def sent_back(session):
    return [turn["text"] for turn in session.turns("user") if turn["source"] == "land"]


def gated(site, name="open"):
    """A command that waits, only in the queue, until the returned file exists."""
    path = site.root / name
    return f'until [ "${{PWD##*/}}" != files -o -e {path} ]; do sleep 0.02; done', path


def until_there(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def files(git, ref="main"):
    return git("ls-tree", "-r", "--name-only", ref).split()


def await_trials(site, count):
    return eventually(lambda: len(found := trials(site)) >= count and found, f"{count} trials")
