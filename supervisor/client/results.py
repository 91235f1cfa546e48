"""What `longwatch.client` takes and gives. Each is made from the API's JSON here, and only here."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ..wording import check_facts
from ..wording.stage_facts import Stage
from .transport import Json

Status = Literal["answered", "failed", "interrupted", "cancelled"]


@dataclass(frozen=True)
class Until:
    """A shell command that runs after each answer. While it fails, the agent tries again."""

    command: str | None = None  # With None, only the rounds and the time limit are chosen.
    rounds: int | None = None  # With None, these two are the daemon's defaults.
    timeout: float | None = None  # This is for one check, in seconds.


@dataclass(frozen=True)
class Changes:
    """So many files differ, and so many lines."""

    files: int
    added: int
    removed: int


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    state: Literal["working", "open", "merged", "closed", "stopped"]
    number: int | None  # An issue that is being worked on has none yet.
    url: str
    issue: int | None
    is_draft: bool
    ci: Literal["none", "pending", "green", "red"]
    review: Literal["none", "approved", "changes_requested"]
    detail: str  # This says why it needs a person, or why it has ended.


@dataclass(frozen=True, kw_only=True)
class Session:
    """A session as it was at one moment."""

    id: str
    state: Literal["idle", "queued", "running", "waiting"]
    title: str
    provider: str
    cwd: str
    project: str
    parent: str  # This is the session whose agent started it, or empty.
    last_status: Status | None
    last_error: str
    branch: str = ""  # These three are empty if it has no worktree.
    repository: str = ""
    base: str = ""
    changes: Changes | None = None  # These are against the base, as of the last snapshot.
    archived: bool = False
    forked_from: str = ""
    held: int = 0  # So many messages wait behind work that went wrong.
    background: tuple[str, ...] = ()  # This goes on between turns, such as "command: npm start".
    confined: bool = False
    paused: str = ""  # This says what its work waits for, before it goes on by itself.
    paused_until: datetime | None = None
    stage: Stage = "working"
    after: tuple[str, ...] = ()  # It depends on these sessions.
    blocked: str = ""  # This says why its work has not begun, or has not landed yet.
    landing: str = ""  # This says how its landing stands, or as which commit it has landed.
    pull_request: PullRequest | None = None
    is_stuck: bool = False  # It depends on work that went wrong.


@dataclass(frozen=True)
class Message:
    """A message that the daemon has accepted. Another program may make one from the two ids."""

    session: str
    id: str
    replayed: bool = False  # The id was known, so nothing new was sent.
    text_differs: bool = False
    lands: bool = False  # Its work has not ended until it has landed.


@dataclass(frozen=True)
class Text:
    """More of the answer."""

    text: str


@dataclass(frozen=True)
class TextWithdrawn:
    """The model's stream broke. Only the first `keep` characters of this answer hold."""

    keep: int


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    tool_name: str
    kind: str  # It is the same for every agent, such as "run" or "edit".
    subject: str  # This is the command, the file or the plan.


@dataclass(frozen=True, kw_only=True)
class Question:
    text: str
    options: tuple[str, ...]
    multiple: bool


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A request that waits for a person. If it has questions, it takes answers."""

    session: str
    id: str
    tool_name: str
    kind: str  # These two are as in `ToolUse`.
    subject: str
    detail: str
    risks: tuple[str, ...]
    questions: tuple[Question, ...]


@dataclass(frozen=True, kw_only=True)
class Answer:
    """One stored turn of the agent."""

    turn_id: str
    status: Status
    text: str
    error: str
    total_tokens: int | None
    cost_usd: float | None
    cause: str = ""  # This is the kind of error, such as "usage_limit".
    goes_on: bool = False  # It was cut off, and the work is tried again.


@dataclass(frozen=True, kw_only=True)
class Check:
    round: int
    outcome: Literal["passed", "failed", "timed_out", "stopped"]
    exit_code: int | None
    seconds: float
    output: str  # This is only its end.
    step: Literal["command", "review", "schema"] = "command"


@dataclass(frozen=True, kw_only=True)
class Finding:
    file: str  # It is empty for the work as a whole.
    line: int | None
    severity: Literal["critical", "major", "minor"]
    message: str


@dataclass(frozen=True, kw_only=True)
class Review:
    """What a fresh agent made of a session's files."""

    id: str
    provider: str
    reviewer: str  # This session has its conversation.
    tree: str
    verdict: Literal["running", "approved", "changes_requested", "failed"]
    summary: str
    findings: tuple[Finding, ...]
    error: str  # This is why it gave no verdict.
    fixing: Message | None  # This took the findings to the author.

    @property
    def ok(self) -> bool:
        return self.verdict == "approved"


Event = Text | TextWithdrawn | ToolUse | Approval | Answer | Check


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a message ended, over all its rounds."""

    status: Status | Literal["held"]  # It is "failed" if the last check failed.
    error: str
    answer: Answer | None  # These three are the last of their kind.
    check: Check | None
    review: Review | None = None
    value: Any = None  # This is the JSON that fitted the schema, if the work is `ok`.

    @property
    def ok(self) -> bool:
        return self.status == "answered"

    @property
    def text(self) -> str:
        return self.answer.text if self.answer else ""


@dataclass(frozen=True, kw_only=True)
class SessionEvent:
    """Something that happened in any session."""

    id: str  # The stream goes on after this.
    key: str  # It follows from the fact that is told, so it is a good id for a reaction.
    type: str
    at: datetime
    session: str
    turn_id: str
    status: Status | None
    final: bool | None
    approval_id: str


def as_session(summary: Json) -> Session:
    pause, pull = summary["paused"], summary["pull_request"]
    return Session(
        **{key: summary[key] for key in ("id", "state", "title", "cwd", "project", "parent")},
        **{
            key: summary[key]
            for key in ("last_status", "archived", "held", "forked_from", "confined")
        },
        **{key: summary[key] for key in ("branch", "repository", "base")},
        provider=summary["provider"].partition("/")[2],
        stage=summary["stage"],
        landing=summary["landing"]["detail"] if summary["landing"] else "",
        pull_request=pull
        and PullRequest(**{key: pull[key] for key in PullRequest.__annotations__}),
        is_stuck=summary["is_stuck"],
        after=tuple(summary["after"]),
        blocked=summary["blocked"] or "",
        paused=pause["reason"] if pause else "",
        paused_until=pause and datetime.fromisoformat(pause["until"]),
        last_error=summary["last_error"] or "",
        changes=summary["changes"] and as_changes(summary["changes"]),
        background=tuple(f"{work['kind']}: {work['subject']}" for work in summary["background"]),
    )


def as_changes(counts: Json) -> Changes:
    return Changes(counts["files"], counts["added"], counts["removed"])


def _described(call: Json) -> Json:
    description = call.get("description") or {}
    return {"kind": description.get("kind", "other"), "subject": description.get("subject", "")}


def as_approval(session: str, request: Json) -> Approval:
    return Approval(
        session=session,
        **{key: request[key] for key in ("id", "tool_name", "detail")},
        **_described(request),
        risks=tuple((request.get("description") or {}).get("risks", ())),
        questions=tuple(
            Question(text=q["text"], options=tuple(q["options"]), multiple=q["multiple"])
            for q in request["questions"]
        ),
    )


def as_answer(turn: Json) -> Answer:
    return Answer(
        turn_id=turn["id"],
        status=turn["status"],
        text=turn["text"],
        error=turn.get("error", ""),
        cause=turn.get("error_cause", ""),
        goes_on="next_try" in turn,
        total_tokens=turn.get("total_tokens"),
        cost_usd=turn.get("usage", {}).get("cost_usd"),
    )


def as_check(turn: Json) -> Check:
    return Check(
        round=turn["until"]["round"],
        **{key: turn["check"][key] for key in ("outcome", "exit_code", "seconds", "step")},
        output=check_facts.parts(turn)[1],
    )


def as_review(session: str, review: Json) -> Review:
    keys = ("id", "provider", "reviewer", "tree", "verdict", "summary", "error")
    places = ("file", "line", "severity", "message")
    return Review(
        **{key: review[key] for key in keys},
        findings=tuple(
            Finding(**{key: each[key] for key in places}) for each in review["findings"]
        ),
        fixing=Message(session, review["fix_message_id"]) if review["fix_message_id"] else None,
    )


def as_event(event: Json) -> Event | None:
    """None for what the client leaves out. A request is made from a snapshot instead."""
    match event["type"]:
        case "text_delta":
            return Text(event["text"])
        case "text_withdrawn":
            return TextWithdrawn(event.get("text_offset", 0))
        case "tool_use":
            return ToolUse(tool_name=event.get("tool_name", ""), **_described(event))
        case "turn":
            return as_answer(event["turn"])
        case "message" if event["turn"].get("check"):
            return as_check(event["turn"])
    return None


def as_session_event(event_id: str, event: Json) -> SessionEvent:
    return SessionEvent(
        id=event_id,
        **{key: event[key] for key in ("key", "type", "session")},
        at=datetime.fromisoformat(event["at"]),
        turn_id=event.get("turn_id", ""),
        status=event.get("status"),
        final=event.get("final"),
        approval_id=event.get("approval_id", ""),
    )
