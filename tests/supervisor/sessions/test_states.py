"""The table of a session's states, with no daemon and no clock."""

import random

import pytest
from msgspec.structs import replace

from longwatch.supervisor.config.quantities import Duration
from longwatch.supervisor.sessions import states
from longwatch.supervisor.sessions.states import (
    NEVER,
    TABLE,
    AgentFacts,
    CheckFacts,
    Do,
    End,
    FailTurn,
    Phase,
    QueueFacts,
    Refuse,
    Snapshot,
    Timeouts,
    TurnFacts,
    WorktreeFacts,
    decide,
)

TIMEOUTS = Timeouts(
    start=Duration(60), stall=Duration(600), approval=Duration(3600), idle=Duration(300)
)

# Each cell is the last action of the answer, or `>` and the next phase, or `.` for nothing.
EXPECTED = """
                      ABSENT  REPLAYING STARTING PROBING IDLE   BACKGROUND DELIVERING WORKING STOPPING EXITED
agent_gone            .       >ABS      >ABS     >ABS    >ABS   >ABS       >ABS       >ABS    >ABS     >ABS
agent_spawned         >STA    .         .        .       .      .          .          .       .        .
agent_found           >REP    .         .        .       .      .          .          .       .        .
process_exited        .       >EXI      >EXI     >EXI    >EXI   >EXI       >EXI       >EXI    >EXI     .
files_damaged         .       End       End      End     End    End        End        End     End      End
output_flood          .       End       End      End     End    End        End        End     End      End
CLI_gave_up           .       .         End      End     End    End        End        End     End      .
over_memory           .       .         End      End     End    End        End        End     End      .
not_ready             .       End       .        .       >STA   >STA       .          .       .        .
turn_forsaken         Report  Report    .        .       .      .          .          .       .        .
caught_up             .       ADOPT     .        .       .      .          .          .       .        End
probe_answered        .       .         SETTLE   SETTLE  SETTLE SETTLE     SETTLE     SETTLE  SETTLE   .
probe_overdue         .       .         FORGET   FORGET  FORGET FORGET     FORGET     FORGET  FORGET   .
in_a_turn             .       .         >WOR     >WOR    >WOR   >WOR       >WOR       .       .        .
out_of_the_turn       .       .         .        .       .      .          .          >IDL    .        .
stop_wanted           .       End       .        .       .      .          .          INTERR  .        End
stop_done             .       .         .        .       .      .          .          .       >IDL     .
sub-agents_done       .       .         .        .       .      .          .          END     END      .
stop_overdue          .       .         .        .       .      .          .          .       End      .
decision_unsent       .       .         .        .       .      .          .          SEND    SEND     .
a_rule_decides        .       .         .        .       .      .          .          DECIDE  .        .
approval_overdue      .       .         .        .       .      .          .          DENY    .        .
person_needed         .       .         .        .       .      .          .          TELL    .        .
over_budget           .       .         .        .       .      .          .          Fail    .        .
out_of_time           .       .         .        .       .      .          .          Fail    .        .
log_unread            .       .         .        .       .      .          READ       READ    .        .
model_out_of_reach    .       .         .        .       .      .          GIVE       GIVE    .        .
fallen_silent         .       .         .        .       .      .          .          CONCLU  .        .
silent_with_reason    .       .         .        .       .      .          .          PING    .        .
stalled               .       .         .        .       .      .          .          Report  .        .
probe_pending         .       .         .        .       >PRO   >PRO       .          .       .        .
message_unbegun       .       .         .        .       >DEL   >DEL       .          .       .        .
ready                 .       .         >IDL     .       .      .          .          .       .        .
probe_over            .       .         .        >IDL    .      .          .          .       .        .
nothing_unbegun       .       .         .        .       .      .          >IDL       .       .        .
only_prints           .       .         .        .       .      .          End        .       .        .
no_response           .       .         End      End     .      .          End        .       .        .
background_tasks      .       .         .        .       >BAC   .          .          .       .        .
no_background_tasks   .       .         .        .       .      >IDL       .          .       .        .
checkpoint_due        .       .         .        .       CHECKP CHECKP     .          .       .        .
files_unrecorded      RECORD  .         RECORD   RECORD  RECORD RECORD     RECORD     RECORD  RECORD   .
check_over            FINISH  FINISH    FINISH   FINISH  FINISH FINISH     FINISH     FINISH  FINISH   FINISH
check_owed            START   .         .        .       START  START      .          .       .        .
cost_unknown          .       .         .        .       TELL   TELL       .          .       .        .
change_overdue        .       .         .        .       End    End        .          .       .        .
new_settings          .       .         .        .       TAKE   TAKE       .          .       .        .
out_of_bounds         .       .         .        .       End    End        .          .       .        .
change_needed         .       .         .        .       CHANGE CHANGE     .          .       .        .
handoff_unchecked     CHECK_H CHECK_H   CHECK_H  CHECK_H CHECK_H CHECK_H   CHECK_H    CHECK_H CHECK_H  CHECK_H
wait_is_long          JUDGE   .         JUDGE    .       JUDGE  JUDGE      .          .       .        .
work_paused           .       .         End      .       End    .          .          .       .        .
person_comes_first    .       .         .        .       RELEASE .         .          .       .        .
starts_used_up        Refuse  .         .        .       .      .          .          .       .        .
message_doubted       Refuse  .         .        .       Refuse Refuse     .          .       .        .
command_waits         OBEY    .         .        .       OBEY   OBEY       .          .       .        .
message_over_budget   Refuse  .         .        .       Refuse Refuse     .          .       .        .
agent_unsuited        .       .         End      .       End    End        .          .       .        .
schema_unsuited       .       .         End      .       End    End        .          .       .        .
spool_displaced       .       .         .        .       End    End        .          .       .        .
agent_outdated        .       .         .        .       End    .          .          .       .        .
outdated_by_session   .       .         .        .       .      End        .          .       .        .
slot_needed           ASK     .         .        .       .      .          .          .       .        .
worktree_unready      PREPARE .         End      .       End    End        .          .       .        .
message_waits         .       .         .        .       DELIVER DELIVER   .          .       .        .
time_to_spawn         SPAWN   .         .        .       .      .          .          .       .        .
steering_waits        .       .         .        .       .      .          .          STEER   .        .
slot_wanted_back      .       .         End      .       End    .          .          .       .        .
start_unneeded        .       .         End      .       .      .          .          .       .        .
idle_too_long         .       .         .        .       End    .          .          .       .        .
slot_unneeded         RELEASE .         .        .       .      .          .          .       .        .
"""  # noqa: E501


def snapshot(phase, agent=(), turn=(), queue=(), **more):
    origin = {} if phase is Phase.ABSENT else {"origin": "spawned"}
    return Snapshot(
        phase=phase,
        timeouts=more.pop("timeouts", TIMEOUTS),
        agent=AgentFacts(**origin | dict(agent)),
        turn=TurnFacts(**{"is_open": phase in (Phase.WORKING, Phase.STOPPING)} | dict(turn)),
        queue=QueueFacts(**dict(queue)),
        **{"slot": "held"} | more,
    )


def first_due(now):
    """When something is first due, and what. Nothing may be due a moment before."""
    deadline = decide(now, now.since).deadline
    assert decide(now, deadline - 0.001).cause is None
    return deadline, decide(now, deadline).actions


def random_snapshots(count):
    chooser = random.Random(1)

    def drawn(kind, **given):
        values = {}
        for name, usual in zip(kind.__struct_fields__, kind.__struct_defaults__, strict=True):
            if name in given or chooser.random() > 0.12:
                continue
            if isinstance(usual, bool):
                values[name] = not usual
            elif isinstance(usual, str) or name == "stop_reason":
                values[name] = "a {reason}"
            else:
                values[name] = (
                    chooser.randrange(5) if type(usual) is int else chooser.uniform(0, 99)
                )
        return kind(**values | given)

    for _ in range(count):
        yield drawn(
            Snapshot,
            phase=(phase := chooser.choice(list(Phase))),
            timeouts=Timeouts(**{k: chooser.uniform(1, 300) for k in Timeouts.__struct_fields__}),
            agent=drawn(
                AgentFacts,
                origin=chooser.choice(["", *["spawned", "found"] * 4]),
                silent_since=chooser.uniform(0, 99),
                has_background_tasks=(phase is Phase.BACKGROUND) != (chooser.random() < 0.12),
            ),
            turn=drawn(TurnFacts),
            worktree=drawn(WorktreeFacts) if chooser.random() < 0.3 else WorktreeFacts(),
            check=drawn(CheckFacts) if chooser.random() < 0.3 else CheckFacts(),
            queue=drawn(QueueFacts, has_next=chooser.random() < 0.6),
            slot=chooser.choice(["none", "awaited", "held", "wanted back"]),
        )


def test_every_pair_of_phase_and_input_has_the_expected_answer():
    heading, *rows = (line.split() for line in EXPECTED.strip().splitlines())
    assert heading == [phase.name for phase in Phase]
    assert [row[0].replace("_", " ") for row in rows] == list(TABLE)
    for (name, *cells), row in zip(rows, TABLE.values(), strict=True):
        for phase, cell in zip(Phase, cells, strict=True):
            if not (answer := row.answers[phase]):
                found = "."
            elif answer.actions:
                found = getattr(answer.actions[-1], "name", type(answer.actions[-1]).__name__)
            else:
                found = f">{answer.phase.name}"
            assert found.startswith(cell), (name, phase)


def test_every_input_can_be_reached_and_no_deadline_is_dropped():
    causes = set()
    for now in random_snapshots(50_000):
        decision = decide(now, 100)
        causes.add(decision.cause)
        if decision.cause is None:
            assert decision.deadline > 100
            assert decide(now, min(decision.deadline, 1e9) - 0.001).cause is None
            assert decision.deadline == NEVER or decide(now, decision.deadline).cause
    assert causes == {None, *TABLE}


def test_phases_never_go_round_without_an_action():
    for now in random_snapshots(5000):
        seen = {now.phase}
        while (decision := decide(now, 100)).cause and not decision.actions:
            assert decision.phase not in seen, now
            seen.add(decision.phase)
            now = replace(now, phase=decision.phase)


def test_a_live_agent_that_owes_something_always_has_a_deadline():
    for now in random_snapshots(5000):
        if now.phase in (*states.AWAITED, Phase.WORKING, Phase.STOPPING):
            assert decide(now, 100).deadline < NEVER


def test_no_message_is_sent_while_held_closed_handed_off_or_in_doubt():
    for now in random_snapshots(20_000):
        actions = set(decide(now, 100).actions)
        if now.is_held or not now.pool_is_open or now.handoff_checked_at is not None:
            assert not actions & {Do.DELIVER, Do.STEER, Do.SPAWN}
        if now.worktree != WorktreeFacts() or now.queue.is_paused or now.queue.must_judge_fallback:
            assert not actions & {Do.DELIVER, Do.SPAWN}
        if now.queue.is_doubted or now.queue.has_unbegun or now.agent.probed_at is not None:
            assert Do.DELIVER not in actions


@pytest.mark.parametrize(("failures", "delay"), [(1, 0.25), (2, 1.0)])
def test_a_failed_start_is_tried_again_after_a_growing_pause(failures, delay):
    queue = {"has_next": True, "failed_starts": failures, "failed_at": 5.0}
    assert first_due(snapshot(Phase.ABSENT, queue=queue, since=5.0)) == (5 + delay, (Do.SPAWN,))


def test_the_third_failed_start_is_the_messages():
    queue = {"has_next": True, "failed_starts": 3, "last_failure": "no {such} flag"}
    refusal = Refuse("could not start, in 3 attempts: no {such} flag", cannot_start=True)
    assert decide(snapshot(Phase.ABSENT, queue=queue), 0).actions == (refusal,)


def test_a_silent_turn_fails_and_one_in_a_tool_call_is_first_asked_for_a_sign_of_life():
    silent = {"silent_since": 10.0}
    stall = FailTurn("stalled: the agent was silent for 10m", "watchdog", "stall")
    when, actions = first_due(snapshot(Phase.WORKING, silent))
    assert (when, actions[0]) == (610, stall)
    assert first_due(snapshot(Phase.WORKING, silent, {"is_excused": True})) == (610, (Do.PING,))
    pinged = snapshot(
        Phase.WORKING, {"silent_since": 610.0, "was_pinged": True}, {"is_excused": True}
    )
    assert first_due(pinged)[0] == 1210 and first_due(pinged)[1][0] == stall


def test_an_idle_agent_ends_unless_it_is_needed_or_has_background_tasks():
    ending = (End("it was idle", is_fault=False),)
    assert first_due(snapshot(Phase.IDLE, since=7.0)) == (307, ending)
    assert decide(snapshot(Phase.IDLE, slot="wanted back"), 0).actions == ending
    working = snapshot(Phase.BACKGROUND, {"has_background_tasks": True}, slot="wanted back")
    for kept in (snapshot(Phase.IDLE, is_held=True), working):
        assert decide(kept, 1e9)[::3] == (None, NEVER)


def test_an_approval_is_denied_when_its_time_is_up_but_not_once_the_turn_is_stopping():
    asked = {"undecided_since": -3000.0}
    assert first_due(snapshot(Phase.WORKING, turn=asked)) == (600, (Do.DENY_OLDEST,))
    stopping = snapshot(Phase.STOPPING, turn=asked | {"stop_reason": "by me"}, since=700.0)
    assert first_due(stopping) == (702, (End("by me", is_fault=False),))


def test_a_probe_is_waited_for_briefly_unless_a_message_depends_on_it():
    probed = {"origin": "found", "probed_at": 0.0}
    assert first_due(snapshot(Phase.PROBING, probed)) == (2, (Do.FORGET_PROBE,))
    needed = snapshot(Phase.PROBING, probed, queue={"has_unbegun": True})
    assert first_due(needed) == (60, (End("the agent did not respond within 1m", cause="stall"),))


def test_a_session_that_is_set_aside_is_retried_ever_more_slowly():
    def delays(is_passing):
        delay = 0
        return [delay := states.retry_delay(delay, is_passing=is_passing) for _ in range(12)]

    assert delays(True)[:3] == [0.1, 0.2, 0.4] and (delays(True)[-1], delays(False)[-1]) == (2, 60)
