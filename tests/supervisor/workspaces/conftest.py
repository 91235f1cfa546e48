from types import SimpleNamespace

import pytest

from tests.support.site import eventually


@pytest.fixture
def held_snapshots(site, git):
    """A snapshot that finds a file named `held` stands still there, until it is released."""
    reached, gate = site.root / "reached", site.root / "released"
    waiting = f"touch {reached}; until [ -e {gate} ]; do sleep 0.02; done; cat"
    git("config", "filter.slow.clean", waiting)
    (site.work / ".git/info").mkdir(exist_ok=True)
    (site.work / ".git/info/attributes").write_text("held filter=slow\n")
    return SimpleNamespace(wait=lambda: eventually(reached.exists), release=gate.touch)
