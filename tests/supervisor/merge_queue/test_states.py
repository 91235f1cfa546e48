"""The merge queue's table, walked over the facts that each state can have. And the line itself."""

import itertools
from typing import get_args, get_type_hints

import pytest

from longwatch.supervisor.service.merge_queue.line import Basis, Line, Place
from longwatch.supervisor.service.merge_queue.states import TABLE, Do, Facts, decide, halted
from longwatch.supervisor.workspaces.commit_messages import summary_of

VARIED = {
    "awaiting": (
        "work",
        "others",
        "has_new_work",
        "may_change",
        "owes_message",
        "failed_the_gate",
        "is_being_reviewed",
    ),
    "in_line": (
        "has_new_work",
        "stands",
        "is_being_reviewed",
        "is_offered",
        "is_first",
        "merge",
        "needs_trial",
        "has_room",
        "trial",
    ),
    "rejected": ("has_new_work", "fault", "base", "has_rounds_left", "is_crowded", "trial"),
    "parked": ("has_new_work", "stands", "fault", "is_retry_due"),
    "ended": ("has_new_work", "stands", "has_news", "trial", "is_first"),
}


def values_of(name):
    kind = get_type_hints(Facts)[name]
    return (
        (False, True) if kind is bool else get_args(get_args(kind)[0] if name == "fault" else kind)
    )


EVERY = [
    (facts := Facts(state=state, **dict(zip(names, values, strict=True))), decide(facts))
    for state, names in VARIED.items()
    for values in itertools.product(*map(values_of, names))
]


def leading_to(*actions):
    found = [facts for facts, action in EVERY if action in actions]
    assert found
    return found


def test_every_row_and_action_is_reached():
    def row_of(facts):
        return next(
            (k for k, row in TABLE.items() if facts.state in row.states and row.holds(facts)), ""
        )

    assert {row_of(facts) for facts, _ in EVERY} == {*TABLE, ""}
    assert {action for _, action in EVERY} == {*Do, None}


def test_the_promises_hold_in_every_case():
    assert all(f.work == "passed" and f.others == "landed" for f in leading_to(Do.ENTER_LINE))
    assert not any(f.is_being_reviewed for f in leading_to(Do.ENTER_LINE, Do.ATTEMPT))
    assert all(f.is_first for f in leading_to(Do.REJECT))
    assert not any(f.has_new_work for f in leading_to(Do.ATTEMPT, Do.TRY, Do.BEGIN_ROUND))
    for facts in leading_to(Do.BEGIN_ROUND):
        assert facts.has_rounds_left and (
            facts.fault in ("conflict", "hook") or facts.base == "green"
        )
    assert {action for f, action in EVERY if f.state == "ended"} == {Do.TELL, Do.DROP_TRIAL, None}
    for facts in leading_to(None):  # The first in line waits only for its own trial.
        if facts.state == "in_line" and facts.is_first and facts.merge == "clean":
            assert facts.trial == "running" or not facts.has_room


def test_only_a_standing_consent_or_a_passing_fault_keeps_an_entry():
    def kept(**terms):
        return [fault for fault in values_of("fault") if halted(fault, **terms) == "parked"]

    assert kept(stands=False, is_patient=False) == []
    assert kept(stands=False, is_patient=True) == ["obstacle", "red_base", "blocked"]
    assert {*values_of("fault")} - {*kept(stands=True, is_patient=True)} == {"cancelled"}


def test_a_failed_entry_is_left_out_and_confined_work_stays_within_like_walls():
    line, places = Line(), [Place(lambda: None) for _ in range(4)]
    line.width, base, with_first = 2, Basis("c0", "t0"), Basis("c1", "t1")
    line.move_to(base), [*map(line.enter, places)]
    assert [*map(line.basis_of, places)] == [base, None, None, None]
    places[0].parent_tree, places[0].result, places[1].parent_tree = "t0", with_first, "t1"
    assert [*map(line.basis_of, places)] == [base, with_first, with_first, None]
    places[0].rights = places[1].rights = "walls"
    assert [*map(line.basis_of, places)] == [base, with_first, None, None]


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        ("Fix the login.", "Fix the login"),
        ("# Add a cache\r\n\r\nIt should expire.", "Add a cache"),
        (
            "Move config.py to v1.2, e.g. with sed. Then " + "say more " * 9,
            "Move config.py to v1.2, e.g. with sed",
        ),
        ("word " * 30, ""),
        ("Do these things:\n- one", ""),
    ],
)
def test_a_prompt_is_a_subject_only_if_it_need_not_be_cut(prompt, subject):
    assert summary_of(prompt) == subject
