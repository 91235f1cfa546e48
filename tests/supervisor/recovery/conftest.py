import pytest


@pytest.fixture
def site(site):
    """The quick agent meets trouble in mid-turn too, and `other` has an account of its own."""
    quick = site.settings["providers"]["quick"]
    quick["env"]["QUICK_MID_TURN"] = "1"
    env = {"QUICK_LOG": str(site.root / "other.log")}
    return site.provider("other", type="claude", command=quick["command"], env=env)
