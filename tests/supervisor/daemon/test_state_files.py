"""fsck knows every kind of file, hides no damage, and loses nothing in a repair."""

import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.catalog import AgentRecord
from longwatch.store.records import utc_now
from longwatch.supervisor.daemon import state_files
from tests.releases import recorded
from tests.releases.archives import unpack
from tests.supervisor.automation.conftest import receiver  # noqa: F401
from tests.supervisor.workspaces.tidying_kit import new_task
from tests.support.places import PROJECT
from tests.support.site import Session

STORAGE = (PROJECT / "docs/contributors/storage.md").read_text()


def findings(state, *, repair=False):
    return list(state_files.check(Layout(state), repair=repair, daemon_is_running=False))


def unknown(state):
    return [name for name, kind in state_files.walk(state) if not kind]


def documented_names():
    """Each name in the manual's tree, with a stand-in for whatever varies."""
    folder = ""
    for line in STORAGE.partition("<state_dir>/")[2].split("\n\n")[0].splitlines()[1:]:
        names = re.match(r" *((?:\S+  (?=\S+(?:  |$)))*\S+)", line)[1].split()
        for name in (re.sub("<.*?>", "1", name) for name in names):
            is_inner = line.startswith(8 * " ")
            yield folder + name if is_inner else name
            folder = folder if is_inner else name


def test_every_name_in_the_manual_and_in_the_layout_has_a_kind(tmp_path):
    files = [name for name in documented_names() if not name.endswith("/")]
    layout = Layout(tmp_path)
    for _, method in inspect.getmembers(layout, inspect.ismethod):
        signature = inspect.signature(method)
        if signature.return_annotation is Path and not method.__name__.startswith("_"):
            path = method(*["1"] * len(signature.parameters))
            files += [str(path.relative_to(tmp_path))] if path.suffix else []
    assert len(files) > 50
    for name in (*files, "sessions/1/new-kind.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert unknown(tmp_path) == ["sessions/1/new-kind.json"]


def test_damage_to_any_record_is_named_and_a_repair_keeps_the_bytes(site, git, monkeypatch):
    unpack(recorded("63275e3") / "work.tar.gz", "state", site.state)
    task = new_task(site, git, monkeypatch)
    (task.path / ".env").touch(), task.archive()
    assert unknown(site.state) == findings(site.state) == []

    read = {kind: site.state / name for name, kind in state_files.walk(site.state) if kind.read}
    spoilt = [path for path in read.values() if path.is_file() and path.suffix]
    spoilt += [site.state / "sessions/s/landing.json", site.state / "slack/T1/channels.json"]
    spoilt += [site.state / "slack/T1/slack-C1-1.1.json", site.state / "staged/.a.json"]
    spoilt.remove(site.state / "fleet.json")  # A letter is checked with it.
    (site.state / "index.sqlite-wal").unlink()  # It has a sound copy of every page.
    for path in spoilt:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_log = path.suffix == ".jsonl"
        path.write_bytes(path.read_bytes() + b"spoilt\n{}\n" if is_log else b"spoilt" * 100)
    blob = next(site.state.glob("sessions/s/snapshots.git/objects/pack/*.pack"))
    blob.chmod(0o600), blob.write_bytes(b"spoilt" + blob.read_bytes()[6:])
    spoilt.append(blob.parents[2])
    folders = {path.relative_to(site.state).parts[0] for path in spoilt}
    assert {"events", "notify", "schedules", "fleet", "archives", "trash"} <= folders

    said = "\n".join(finding.fault for finding in findings(site.state))
    assert [path for path in spoilt if str(path) not in said] == []
    repaired = [finding for finding in findings(site.state, repair=True) if finding.repaired]
    for kept in re.findall(r"removed bytes are in (\S+)", " ".join(f.note for f in repaired)):
        assert b"spoilt" in Path(kept).read_bytes()
    left = findings(site.state)
    assert len(repaired) >= 7 and len(repaired) + len(left) == len(spoilt)
    assert all(finding.note.startswith("this cannot be repaired; ") for finding in left)


def test_a_record_of_a_newer_version_is_named_and_left_alone(site):
    unpack(recorded("63275e3") / "work.tar.gz", "state", site.state)
    patterns = ("fleet.json", "fleet/outbox/*.json", "notify/*.json", "schedules/*.json")
    paths = [next(site.state.glob(pattern)) for pattern in patterns]
    for path in paths:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    said = "\n".join(finding.fault for finding in findings(site.state, repair=True))
    assert all(str(path) in said and '"version": 99' in path.read_text() for path in paths)


@pytest.mark.parametrize("state", ["live", "archived", "of an earlier release"])
def test_a_rebuilt_meta_has_the_worktree_and_the_strictest_settings(site, git, monkeypatch, state):
    task = new_task(site, git, monkeypatch)
    agents = [
        AgentRecord(name=n, provider=f"{n}/{n}", created_at=utc_now()) for n in ("claude", "codex")
    ]
    catalog.write_agents(task.layout, "s", agents)
    task.archive() if state == "archived" else task.record()
    wanted = task.worktree
    if state == "of an earlier release":
        task.layout.worktree_copy("s").unlink()
        wanted = replace(wanted, base="", base_as_given="")
    task.layout.meta("s").write_text("spoilt")
    assert "--force" in task.refusal()

    (finding,) = findings(site.state, repair=True)
    meta = catalog.read_meta(task.layout, "s")
    assert finding.repaired and "longwatch set s" in finding.note
    assert (meta.worktree, meta.archived, meta.approvals) == (wanted, state == "archived", "deny")
    assert meta.settings_by_agent == {
        "claude": {"permission_mode": "plan"},
        "codex": {"permission_mode": "plan", "sandbox": "read-only"},
    }


def test_a_worktree_that_was_orphaned_is_found(site, git, monkeypatch):
    task = new_task(site, git, monkeypatch)
    whole = catalog.read_meta(task.layout, "s")
    catalog.write_meta(task.layout, "s", replace(whole, worktree=None))
    assert [finding.repaired for finding in findings(site.state, repair=True)] == [True]
    assert catalog.read_meta(task.layout, "s") == whole
    shutil.rmtree(task.layout.session("s"))
    (finding,) = findings(site.state, repair=True)
    assert finding.fault == f"{task.path} has no session" and task.path.exists()


@pytest.mark.slow
def test_all_that_a_daemon_writes_is_known_and_work_lands_after_a_repair(site, git, receiver):  # noqa: F811
    site.configure(notify={"hook": {"webhook": receiver.url}}, record_raw=True)
    site.configure(
        projects={"app": {"cwd": str(site.work), "copy": [".env"], "setup": "touch made"}}
    )
    (site.work / ".env").write_text("SECRET=0123456789abcdef")
    site.start().cli(
        "ask", "-p", "app", "-s", "s", "--worktree", "--until", "touch report", "sh touch a"
    )
    site.cli("schedule", "add", "nightly", "--cron", "0 2 * * *", "hi"), site.cli("search", "a")
    site.cli("land", "s"), (session := Session(site, "s")).ask("sh touch b"), site.cli("undo", "s")
    site.cli("fork", "s", "gone"), site.cli("rm", "gone", "--force"), session.ask("sh touch c")
    assert unknown(site.state) == [] and site.cli("fsck").stdout == ""
    site.shut_down()
    (session.directory / "meta.json").write_text("spoilt")
    (session.directory / "landing.json").write_text("spoilt")
    assert "look at the base" in site.cli("fsck", "--repair").stdout
    site.start().cli("land", "s")
    assert (site.work / "c").exists() and unknown(site.state) == []
