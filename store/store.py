"""The public way to write a session: a turn log with no inbox, which opens itself when used."""

from collections.abc import Sequence
from typing import Literal

from longwatch.parsers import AgentEvent

from .closing import Closing
from .described import describe_event
from .layout import Layout
from .records import Attachment, Clock, ConversationTurn, TurnEvent, new_id, utc_now
from .repairs import Repair, RepairReporter, log_repair
from .turn_log import CRASH_REASON, Hooks, TurnLog


class Store(Closing):
    """The one writer of a session. One thread writes; any thread may read the open turn."""

    def __init__(
        self,
        layout: Layout,
        session_id: str,
        *,
        agent_name: str = "",
        provider: str = "",
        record_raw: bool = False,
        now: Clock = utc_now,
        on_repair: RepairReporter = log_repair,
    ) -> None:
        self.layout = layout
        self.session_id = session_id
        self.agent_name = agent_name
        self.provider = provider
        self._now = now
        self._report = on_repair
        self._log = TurnLog(
            layout, session_id, Hooks(), record_raw=record_raw, now=now, on_repair=on_repair
        )
        self._is_open = False

    def append_user_turn(
        self,
        role: Literal["user", "system"],
        source: str,
        text: str,
        attachments: Sequence[Attachment] = (),
    ) -> ConversationTurn:
        if role not in ("user", "system"):
            raise ValueError(f"role must be 'user' or 'system', not {role!r}")
        self._open()
        turn = ConversationTurn(
            id=new_id(),
            ts=self._now(),
            role=role,
            source=source,
            text=text,
            attachments=list(attachments),
        )
        self._log.append(turn)
        return turn

    def apply(self, event: AgentEvent) -> bool:
        """Take in one event. True if it finished a turn, which is then synced."""
        self._open()
        return self._log.ingest([(None, event)])

    def flush(self, reason: str = "") -> bool:
        """Store the open turn as truncated. False if there is none."""
        self._open()
        if not self._log.view.turn:
            return False
        self._log.commit("interrupted", reason, cut_off=True)
        return True

    def partial_text(self) -> str:
        turn = self._log.view.turn
        return turn.since()[2] if turn else ""

    def in_flight_events(self) -> list[TurnEvent]:
        turn = self._log.view.turn
        return [describe_event(e, turn.start.provider) for e in turn.since()[0]] if turn else []

    def sync(self) -> None:
        """Make the open turn safe against a power cut, as it already is against a crash."""
        self._log.sync()

    def close(self) -> None:
        """Let the next writer in. An open turn stays in `inflight.jsonl`."""
        self._log.close()

    def _open(self) -> bool:
        """Get ready to write. It returns True if it stored a turn that the last writer left."""
        log = self._log
        log.agent_name, log.provider = self.agent_name, self.provider  # A caller may change them.
        if self._is_open:
            return False
        log.open({})
        if has_leftover := log.view.turn is not None:
            turn = log.commit("interrupted", CRASH_REASON, cut_off=True)
            action = f"recovered it as truncated turn {turn.id}"
            fault = "a turn was in flight when its writer died"
            self._report(Repair(self.session_id, fault, action))
        self._is_open = True
        return has_leftover


def recover_inflight(
    layout: Layout,
    session_id: str,
    agent_name: str = "",
    provider: str = "",
    now: Clock = utc_now,
    *,
    on_repair: RepairReporter = log_repair,
) -> bool:
    """Store what a dead writer left in `inflight.jsonl` as one truncated turn.

    True if a turn was written. It is safe to repeat after a crash or an error at any step. The
    agent and provider are stamped on the turn only if the file does not name its own.
    """
    if not layout.inflight(session_id).exists():
        return False
    with Store(
        layout, session_id, agent_name=agent_name, provider=provider, now=now, on_repair=on_repair
    ) as store:
        return store._open()
