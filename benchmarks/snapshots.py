"""What recording each turn's files costs in a large repository."""

import os
import statistics
import subprocess
import time
from pathlib import Path
from unittest import mock

from benchmarks import rig
from benchmarks.rig import new_site, report, timed
from longwatch.store import Layout, catalog
from longwatch.supervisor.workspaces import snapshots

FILES = 50_000
FILES_PER_DIRECTORY = 25
EDITS = 3
ROUNDS = 15


def name_of(number):
    directory = number // FILES_PER_DIRECTORY
    return f"package{directory // 40}/module{directory % 40}/file{number}.py"


def git(site, directory, *arguments, **options):
    command = ["git", "-C", directory, *arguments]
    subprocess.run(command, env=site.env, check=True, stdout=subprocess.DEVNULL, **options)


def make_repository(site):
    stream = ["commit refs/heads/main\ncommitter user <user@example.invalid> 0 +0000\ndata 0\n"]
    for number in range(FILES):
        content = f"value = {number}\n" * 40
        stream.append(f"M 100644 inline {name_of(number)}\ndata {len(content)}\n{content}\n")
    git(site, site.work, "init", "-q", "-b", "main")
    git(site, site.work, "fast-import", "--quiet", input="".join(stream).encode())


def edit(worktree, round_number):
    """Every round has new content, so that no snapshot finds its objects already stored."""
    for number in range(EDITS):
        with (worktree / name_of(number * FILES // EDITS + round_number)).open("a") as file:
            file.write(f"edited = {time.time_ns()}\n")
    (worktree / f"new{round_number}.py").write_text(f"made = {time.time_ns()}\n")
    (worktree / name_of(FILES - 1 - round_number)).unlink(missing_ok=True)


def answer_seconds(session):
    """From sending a message to seeing its answer stored. The last snapshot is waited for first."""
    session.site.get(f"{session.path}/changes/turns")
    with rig.subscribe(session) as connection:
        started = time.perf_counter()
        rig.call(session.site, "POST", f"{session.path}/messages", {"text": "hello"})
        rig.read_until([connection], b'"status":"answered"')
        elapsed = time.perf_counter() - started
    session.site.get(f"{session.path}/changes/turns")
    return elapsed


def large_repository():
    with new_site() as site:
        make_repository(site)
        plain, session = site.start().session(), site.session(worktree=True)
        plain.ask("hello"), session.ask("hello")
        worktree, layout = Path(session.get()["cwd"]), Layout(site.state)
        record = catalog.read_meta(layout, session.id).worktree
        # git reads every file that is as new as its index, until the index is written again.
        time.sleep(1)
        git(site, worktree, "status")
        os.sync()

        statuses, takes, with_worktree, without = [], [], [], []
        for number in range(ROUNDS):
            edit(worktree, number)
            statuses.append(timed(lambda: git(site, worktree, "status")))
            with mock.patch.dict(os.environ, site.env, clear=True):
                takes.append(timed(lambda: snapshots.take(layout, session.id, record)))
        for number in range(ROUNDS, 2 * ROUNDS):
            edit(worktree, number)
            with_worktree.append(answer_seconds(session))
            without.append(answer_seconds(plain))
        last = site.get(f"{session.path}/changes/turns")["turns"][-1]
        assert last["changes"], last

    take, status = statistics.median(takes), statistics.median(statuses)
    found = f"{1000 * take:.0f} ms, {take / status:.2f}x"
    beside = f"`git status`: {1000 * status:.0f} ms"
    report(f"a snapshot of {FILES:,} files", found, beside, "2x", take <= 2 * status)
    ours, usual = statistics.median(with_worktree), statistics.median(without)
    found, beside = f"{1000 * ours:.1f} ms", f"no worktree: {1000 * usual:.1f} ms"
    report("an answer in that worktree", found, beside, "+10 ms", ours <= usual + 0.010)


def first_start():
    """The agent notes when it has been given its prompt."""
    with new_site() as site:
        make_repository(site)
        site.start()

        def ours(number):
            os.sync()
            started, noted = time.time(), site.root / f"started{number}"
            site.cli("ask", "--worktree", "--provider", "quick", f"sh touch {noted}")
            return noted.stat().st_mtime - started

        def by_hand(number):
            os.sync()
            adding = "worktree", "add", "-q", "-b", f"own{number}", site.root / f"own{number}"
            return timed(lambda: git(site, site.work, *adding))

        rounds = [(ours(number), by_hand(number)) for number in range(5)]
    mine, theirs = map(statistics.median, zip(*rounds, strict=True))
    what = f"from `ask --worktree` to the agent's prompt, in {FILES:,} files"
    found, beside = f"{mine:.2f} s, {mine / theirs:.2f}x", f"`git worktree add`: {theirs:.2f} s"
    report(what, found, beside, "1.2x", mine <= 1.2 * theirs)
