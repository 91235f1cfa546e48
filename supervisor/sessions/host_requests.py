"""Tells a turn which hosts its confined agent was refused, and asks for those that it waits for."""

import time
from pathlib import Path

from longwatch.parsers import AgentEvent, AgentWarning, ApprovalClosed, ApprovalRequest, Description
from longwatch.parsers.base import short_id
from longwatch.store import TurnEvent, disk
from longwatch.store.ledger import Ledger
from longwatch.store.open_turn import OpenTurn

from ..gate.keeper import ASKED, explain
from ..processes.confinement import network
from ..processes.confinement.walls import Folder

TOOL = "Network"
MAX_HOSTS_IN_A_TURN = 20
_PREFIX = "host-"
_RISK = "The session is confined. Whatever it can read, it could send to this host."
_SLACK_NS = 2 * 10**9  # An agent may be quicker to connect than we are to open its turn.


def is_one(request: TurnEvent) -> bool:
    return request.approval_id.startswith(_PREFIX)


def host_of(request: TurnEvent) -> str:
    return request.scope.rpartition(" ")[2]


class HostRequests:
    """Owns our place in the gate's log. A new daemon reads that again, and tells nothing twice."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._folder = ledger, Folder(ledger.layout.confined(ledger.session_id))
        self._signature: object = None
        self._read_until_ns = 0
        self._waiting: dict[str, str] = {}  # By approval, the gate waits to hear of this host.

    @property
    def log(self) -> Path:
        return self._folder.host_log

    @property
    def has_news(self) -> bool:
        return bool(self._ledger.view.turn) and disk.signature(self.log) != self._signature

    @property
    def unanswered(self) -> list[str]:
        turn = self._ledger.view.turn
        known = (turn.requests.keys() | turn.decisions.keys()) if turn else set()
        return [key for key in self._waiting if key in known]

    def skip_to_now(self) -> None:
        """A message is being sent, and what came before was not for its work."""
        if not self._ledger.view.turn:
            self._read_until_ns, self._waiting = time.time_ns(), {}

    def tell(self) -> None:
        """It blocks."""
        if not (self.has_news and (turn := self._ledger.view.turn)):
            return
        self._signature, events = disk.signature(self.log), list[tuple[None, AgentEvent]]()
        since = self._read_until_ns or int(turn.start.started_at.timestamp() * 1e9) - _SLACK_NS
        wants = network.wants(self._folder, since)
        told = _told(turn) if wants else set()
        for want in wants:
            self._read_until_ns = want.at_ns + 1
            key = _PREFIX + short_id(turn.start.turn_id, want.target)
            text = explain(want.target, want.name, self._ledger.session_id)
            subject = key if want.kind == ASKED else text
            if subject not in told and len(told) >= MAX_HOSTS_IN_A_TURN:
                if want.kind == ASKED:
                    network.send_verdict(self._folder, want.target, allows=False)
                continue
            if want.kind == ASKED:
                self._waiting[key] = want.target
            if subject not in told:
                told.add(subject)
                event = _request(key, want.target) if want.kind == ASKED else AgentWarning(text)
                events.append((None, event))
        self._ledger.ingest(events)

    def give_up(self) -> None:
        """The turn ends, and its programs did not wait for a person. It blocks."""
        if turn := self._ledger.view.turn:
            hosts = [self._waiting[key] for key in self.unanswered if key not in turn.decisions]
            texts = [explain(host, session=self._ledger.session_id) for host in hosts]
            self._ledger.ingest([(None, AgentWarning(text)) for text in texts])
        self._waiting = {}

    def send_decisions(self) -> None:
        """It blocks."""
        turn = self._ledger.view.turn
        for key in self.unanswered:
            if turn and (made := turn.decisions.get(key)):
                network.send_verdict(self._folder, self._waiting.pop(key), made.decision != "deny")
                if key in turn.requests:
                    self._ledger.ingest([(None, ApprovalClosed(key))])


def _told(turn: OpenTurn) -> set[str]:
    events, start = turn.since()[0], explain("").partition(",")[0]
    asked = {event.approval_id for event in events if is_one(event)}
    return asked | {event.text for event in events if event.text.startswith(start)}


def _request(key: str, target: str) -> ApprovalRequest:
    description = Description(kind="other", subject=f"Connect to {target}", risks=(_RISK,))
    return ApprovalRequest(
        approval_id=key,
        tool_name=TOOL,
        detail=description.subject,
        scope=f"[{TOOL}] {target}",
        description=description,
    )
