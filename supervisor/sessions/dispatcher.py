"""Decides when a session's next message may start, and which of its agents gets it."""

from datetime import timedelta
from itertools import takewhile

from trio import to_thread

from longwatch.parsers import Usage, Window
from longwatch.parsers.commands import command_in
from longwatch.store import history
from longwatch.store.catalog import AgentRecord, Meta
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.ledger import Ledger
from longwatch.store.records import OWN_SOURCE, as_moment, utc_now

from ..errors import LongwatchError
from . import fallback
from .pause_records import Wait
from .shared import Shared

LONG_WAIT = timedelta(minutes=5)
LONG_AFTER_TRIES = 2  # A wait with no known end counts as long once so many tries have failed.
ATTENDED_FOR = timedelta(minutes=15)  # Whoever sent a message that has not begun by then has left.


class Dispatcher:
    """Owns one session's wait and its fallback. The caller holds the session's lock.

    Both follow from the stored messages, settings and pauses, so it stores nothing of its own.
    """

    def __init__(self, shared: Shared, ledger: Ledger) -> None:
        self.wait: Wait | None = None
        self.agent = ""  # This one gets the first queued message.
        self.is_attended = False
        self.must_judge_fallback = False
        self._shared, self._pauses, self._ledger = shared, shared.pauses, ledger
        self._id = ledger.session_id
        self._judged: Meta | None = None  # The next two hold for these settings.
        self._stand_in: AgentRecord | None = None
        self._objection = ""
        self._windows: tuple[Window, ...] = ()

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, (self.wait.reason, self._objection))) if self.wait else ""

    def open(self) -> None:
        last = self._ledger.last_answer
        if last and last.error_cause == "usage_limit" and not last.copied_from:
            self._pauses.recall_limit(self._id, _name_in(last.provider), last)

    def close(self) -> None:
        self._count_answers()
        self._pauses.forget(self._id)

    def note_windows(self, provider: str, windows: tuple[Window, ...]) -> None:
        if windows and windows != self._windows:
            self._windows = windows
            self._pauses.note_windows(_name_in(provider), windows)

    def look(self, first: Message | None, *, needs_model: bool) -> None:
        """Bring the attributes up to date. It comes before each decision."""
        ledger, pauses = self._ledger, self._pauses
        self._count_answers()
        self.wait, self.must_judge_fallback = None, False
        self.agent = first.agent if first else ""
        # Whoever waits for the last message waits for all that is ahead of it.
        self.is_attended = _is_attended(first) or _is_attended(ledger.inbox.last())
        is_free = not (ledger.unchecked or ledger.meta.handed_to)
        if ledger.is_in_flight:
            pauses.note_busy(self._id)
            turn = ledger.view.turn
            provider = _name_in(turn.start.provider) if turn else ""
            if turn and pauses.is_on_trial(self._id, provider) and turn.has_output:
                pauses.note_answer(provider)
        elif first and needs_model and is_free and (own := ledger.agent(first.agent)):
            agent = self._agent_instead_of(own, first) or own
            self.agent = agent.name
            if self.must_judge_fallback:  # Until then, it is not known whose pause counts.
                return
            # A fallback that has just failed waits like any other.
            has_just_tried = ledger.last_answer and ledger.last_answer.agent == agent.name
            self.wait = pauses.wait_of(
                self._id,
                agent.provider_name,
                first,
                is_attended=self.is_attended,
                is_handed_over=agent is not own and not has_just_tried,
            )
        else:
            pauses.forget(self._id)

    async def judge_fallback(self) -> None:
        shared, ledger = self._shared, self._ledger
        self._judged, self._stand_in, self._objection = ledger.meta, None, ""
        try:
            self._stand_in = await to_thread.run_sync(
                fallback.agent_for, shared.config, shared.offers, ledger.meta, ledger.agents
            )
        except LongwatchError as error:
            self._objection = str(error)

    def give_up_on_fallback(self, reason: str) -> None:
        """The work goes back to waiting for its own agent."""
        self._objection = f"the fallback {self.agent} cannot take over: {reason}"
        self._stand_in, self._judged = None, self._ledger.meta

    def hand_over(self, message: Message) -> None:
        """Call this before another agent than its own is started for a message. It blocks."""
        ledger = self._ledger
        if self._stand_in and not ledger.agent(self.agent):
            ledger.save_agents([*ledger.agents, self._stand_in])
        text = (
            f"{self.agent} takes the work over, since the wait for {message.agent} would be long."
        )
        turn_id = f"{message.id}-{self.agent}"
        turns = (line.record for line in history.skim(ledger.layout, self._id))
        if all(
            turn.id != turn_id for turn in takewhile(lambda t: as_moment(t.ts) >= message.at, turns)
        ):
            ledger.announce("fallback", text, turn_id=turn_id)

    def _agent_instead_of(self, own: AgentRecord, message: Message) -> AgentRecord | None:
        """It is decided anew for each message, round and try, under the settings of that time."""
        planned, meta = message.recovery, self._ledger.meta
        failures = planned.fruitless if planned and planned.cause == "outage" else 0
        # The two take turns, since both may be down and either may be back first.
        is_down = failures > LONG_AFTER_TRIES and failures % 2 == 1
        # A command such as `/compact` is about the agent's own conversation.
        may_pass = own.name == meta.active_agent and not command_in(message.text).name
        if not (may_pass and (is_down or self._is_long_paused(own))):
            self._objection, self._judged = "", None
            return None
        self.must_judge_fallback = self._judged != meta
        if self.must_judge_fallback or not (other := self._stand_in):
            return None
        return other if self._free_at(other) <= self._free_at(own) else None

    def _free_at(self, agent: AgentRecord) -> float:
        pause = self._pauses.in_force(agent.provider_name)
        return pause.until.timestamp() if pause else 0.0

    def _is_long_paused(self, agent: AgentRecord) -> bool:
        if not (pause := self._pauses.in_force(agent.provider_name)):
            return False
        if pause.is_reset:
            return pause.until - utc_now() > LONG_WAIT
        return pause.tries >= LONG_AFTER_TRIES

    def _count_answers(self) -> None:
        pauses = self._pauses
        while self._ledger.uncounted:
            turn = self._ledger.uncounted.popleft()
            provider, usage = _name_in(turn.provider), turn.usage or Usage()
            pauses.spending.add(turn.ts, usage.budget_tokens, usage.cost_usd or 0.0)
            is_answer = turn.status == "answered" and turn.source != OWN_SOURCE
            if turn.error_cause == "usage_limit":
                pauses.note_limit(self._id, provider, turn)
            elif is_answer and pauses.is_on_trial(self._id, provider):
                pauses.note_answer(provider)


def _is_attended(message: Message | None) -> bool:
    return bool(message and message.attended and utc_now() - message.at < ATTENDED_FOR)


def _name_in(provider_stamp: str) -> str:
    return provider_stamp.partition("/")[2]
