"""A failure names a seed. `python -m tests.work_model` with those flags and --verbose shows it."""

import pytest

SEEDS = {"system": "0-16", "newest": "17-33", "reftable": "34-49"}


def assert_all_were_done(steps, *kinds):
    """A daemon that refused everything would lose nothing."""
    assert [kind for kind in kinds if not steps.get(kind)] == []


EVERY_OPERATION = ("land: landed", *(f"{verb}: done" for verb in ("undo", "fork", "unarchive")))


@pytest.mark.timeout(300)
def test_a_short_story(play):
    features = "binary,ignored,filtered,check,nested,secret,user,kill,full state disk"
    draws = "edit," * 6 + "agent-git,user-commit,user-git,land,land,undo,fork,archive,unarchive,rm"
    flags = ("--features", features, "--draws", f"{draws},diff,housekeeping,mirror")
    faults, steps, printed = play("system", "--seeds", "0", "--steps", "120", *flags)
    assert faults == [], printed
    assert_all_were_done(steps, *EVERY_OPERATION)


@pytest.mark.torture
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("git", "seeds"), SEEDS.items())
def test_20000_steps(play, git, seeds):
    faults, steps, printed = play(git, "--seeds", seeds, "--steps", "400")
    print(printed)
    assert faults == []
    forms = ("--merge: landed", "--onto: landed", "--pr: pushed", "--resolve: resolving")
    assert_all_were_done(steps, *EVERY_OPERATION, *(f"land {form}" for form in forms), "rm: done")
    assert_all_were_done(steps, "queue: landed", "queue: refused")
    assert_all_were_done(steps, "kill", "full state disk", "full repository disk", "failing git")
