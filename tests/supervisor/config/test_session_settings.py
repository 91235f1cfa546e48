"""A row of the table of settings is all that a new setting needs."""

import json
import shutil

import pytest

from longwatch.store import catalog
from longwatch.store.records import utc_now
from longwatch.supervisor.sessions import settings
from tests.support.places import PROJECT
from tests.support.site import LONGWATCH, Session

ROW = """
    network: bool = row(
        Setting("Go online.", default=True, strictest_first=(False, True))
    )


SETTINGS"""


def test_a_new_row_has_its_key_flag_field_and_strictness(site):
    for name in ("supervisor", "store", "parsers"):
        shutil.copytree(PROJECT / name, site.root / "code/longwatch" / name)
    table = site.root / "code/longwatch/supervisor/config/session_settings.py"
    table.write_text(table.read_text().replace("\n\n\nSETTINGS", ROW, 1))
    site.env["PYTHONPATH"] = str(site.root / "code")
    site.configure(projects={"offline": {"cwd": "work", "network": False}}).start()

    site.cli("ask", "-s", "s", "hello")
    session = Session(site, "s")
    pid = session.get()["pid"]
    assert session.get()["settings"]["network"] is False
    assert ["network:", "off"] in map(str.split, site.cli("set", "s").stdout.splitlines())
    assert site.get("/settings")["settings"][-1]["choices"] == [False, True]
    refusal = session.ask(
        f"sh env PYTHONPATH={site.env['PYTHONPATH']} {LONGWATCH} set s --network"
    )["text"]
    assert "network True is looser than False" in refusal

    assert json.loads(site.cli("set", "s", "--network", "--json").stdout)["settings"]["network"]
    session.ask("again")
    assert session.get()["pid"] != pid
    site.cli("set", "s", "--unset", "network")
    assert session.get()["settings"]["network"] is False
    assert site.http.patch(session.path, json={"settings": {"network": "no"}}).status_code == 400


@pytest.mark.parametrize(
    ("approvals", "own", "recorded"),
    [
        (None, {}, ""),
        ("allow", {}, "3bf89f603942f7d0"),
        (None, {"model": "it's"}, "281c53f75a81308d"),
    ],
)
def test_an_agent_that_63275e3_started_still_has_its_sessions_settings(approvals, own, recorded):
    meta = catalog.new_meta(utc_now()).with_settings(None, approvals=approvals)
    meta = meta.with_settings("a", **own)
    assert settings.was_started_with(recorded, meta, "a")
    assert not settings.was_started_with(recorded, meta.with_settings("a", sandbox="x"), "a")
