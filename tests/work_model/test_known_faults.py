"""The model can fail: it finds the faults that release 63275e3 is known to have.

Each story is narrowed to the features and draws that its fault needs, so that it is found soon.
"""

import re

import pytest

from tests.releases.installation import build, is_in_history
from tests.support.needs import need

pytestmark = [pytest.mark.torture, pytest.mark.timeout(900)]

RELEASE = "63275e3"
LOST = "the only copy of {} work is gone".format
# The fault's pattern, the seeds, the features, the draws in their order, and the ill luck.
FAULTS = {
    "failed work lands": ("failed work landed", "0-3", "check", "edit,land", 1),
    "a report lands": ("a check's report landed", "0-3", "check", "edit,land", 1),
    "a submodule is left behind": (
        "land.*submodule work is left",
        "0-3",
        "submodule",
        "edit,edit,edit,land",
        1,
    ),
    "one side is lost": (
        "the base lost what",
        "0-3",
        "binary",
        "edit,edit,user-commit,user-commit,land",
        1,
    ),
    "--pr takes more": ("--pr: more landed", "0-3", "pr", "user-commit,edit,land", 1),
    "an ignored file": (
        f"^archive: {LOST('ignored')}",
        "0-3",
        "ignored",
        "edit,edit,archive,rm",
        1,
    ),
    "a filtered file": (
        f"^archive: {LOST('filtered')}",
        "0-3",
        "filtered",
        "edit,edit,archive,unarchive",
        1,
    ),
    "an LFS file": (
        f"^unarchive: {LOST('LFS')}",
        "0-3",
        "LFS",
        "edit,edit,archive,housekeeping,unarchive",
        1,
    ),
    "a new .git": (f"^archive of .*{LOST('text')}", "0-3", "", "edit,git-init,archive", 1),
    "a new clone": (f"^rm of .*{LOST('text')}", "0-3", "", "edit,clone,rm", 1),
    "a full state disk": (
        "full state disk|the base lost what",
        "0-9",
        "big,full state disk",
        "edit,user-commit,land",
        3,
    ),
    "a full checkout": (
        "full repository disk: the user's checkout",
        "0-9",
        "big,full repository disk",
        "edit,land",
        3,
    ),
    "the user moves": (
        "with user: (a branch|the user's checkout)",
        "8-11",
        "user",
        "edit,user-git,land",
        3,
    ),
    "a restored backup": (
        "the base lost what",
        "0-3",
        "",
        "edit,backup,user-commit,land,restore,land",
        1,
    ),
    "a child's landing": (
        "a child had landed|a running turn",
        "0-5",
        "children",
        "edit,new,new,edit,edit,land,land,undo,undo,rm",
        1,
    ),
    "undo takes more": (
        "undo.*not those of that moment",
        "0-5",
        "failing git",
        "edit,answer,edit,undo",
        5,
    ),
    "--onto takes more": (
        "--merge --onto: more landed",
        "9-19",
        "onto",
        "user-commit,edit,land,rm,rm",
        1,
    ),
    "markers land": (
        "conflict markers landed",
        "7-19",
        "",
        "edit,edit,edit,user-commit,user-commit,agent-git,agent-git,land",
        1,
    ),
    "a secret": (
        "--merge: the secret landed",
        "0-5",
        "secret",
        "agent-git,agent-git,tidy,edit,land",
        1,
    ),
    "a mirror": ("uncommitted work was published", "0", "", "edit,answer,mirror", 1),
    "a killed fork": ("refs of no session", "0-3", "kill", "edit,answer,fork,rm", 10),
}


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    need(is_in_history(RELEASE), f"commit {RELEASE} in the git history")
    return build(RELEASE, tmp_path_factory.mktemp(RELEASE))


@pytest.mark.parametrize("name", FAULTS)
def test_it_is_found(play, package, name):
    pattern, seeds, features, draws, ill_luck = FAULTS[name]
    story = ("--features", features, "--draws", draws, "--in-order", "--ill-luck", ill_luck)
    search = ("--release", package, "--seeds", seeds, "--steps", 50, "--until", pattern)
    faults, _, printed = play("system", *search, *story)
    print(f"\n{name}:\n{printed}")
    assert any(re.search(pattern, fault) for fault in faults)
