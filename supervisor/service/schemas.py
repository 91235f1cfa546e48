"""What clients send and see. The HTTP API's schemas are made from these."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from longwatch.parsers import Capabilities, Choice, Description, Question, Usage, Window, Work
from longwatch.store import Attachment, ConversationTurn, Repair, TurnEvent, pulls
from longwatch.store.inbox.inbox_log import Mode
from longwatch.store.journal import PauseCause
from longwatch.store.records import Outcome, SessionName, Step, Until, Verdict, WorkState
from longwatch.store.search.queries import Hit, UsageRow
from longwatch.store.unseen_repairs import DatedRepair
from longwatch.store.worktrees.snapshots import Changes

from ..background.health import Health
from ..config.setting_structs import Entry, WithDefaults
from ..config.setting_structs import Label as Label
from ..config.setting_structs import SettingsChange as SettingsChange
from ..processes.environment import AgentVariables
from ..sessions.launch import Handoff as Handoff
from ..sessions.launch import WayIn as WayIn
from ..sessions.states import State
from ..wording.request_facts import Section
from ..wording.stage_facts import Stage

MAX_ATTACHMENTS = 20
MAX_RENDERED_CHARS = 200_000  # in one request

OWN_SOURCES = "land", "review"  # The messages of these go on with work that was asked for before.
DEFAULT_ROUNDS = 5
MAX_DEPENDENCIES = 100

MessageStatus = Literal["queued", "running"] | Outcome
WaitOutcome = Literal["finished", "waiting", "timeout"]
# With `all_hosts`, this says by host why it did not answer.
Silent = dict[str, str] | UnsetType
Note = Annotated[str, Meta(max_length=10_000)]
Command = Annotated[str, Meta(max_length=10_000, pattern=r"\A\s*[^\s\x00][^\x00]*\Z")]
Part = tuple[int, int] | int  # A span of the text in code points, or the index of an event.


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class NewSession(Request, frozen=True, kw_only=True):
    id: str | None = None
    provider: str | None = None
    cwd: str | None = None
    project: str | None = None
    cli_session_id: Label | None = None  # a conversation that was begun in the CLI, to adopt
    worktree: bool | None = None  # Left out, the project decides.
    base: Label | None = None  # This is where the worktree starts, and naming it asks for one.
    branch: Label | None = None  # The worktree is on this branch, and naming it asks for one.
    settings: SettingsChange = SettingsChange()
    # Nothing runs until the work of these sessions has passed.
    after: Annotated[tuple[SessionName, ...], Meta(max_length=MAX_DEPENDENCIES)] = ()


class Tool(Request, frozen=True, kw_only=True):
    """What a person has given an MCP server. Its client can have nothing looser."""

    session: NewSession
    may_land: bool = False


class NewFork(Request, frozen=True, kw_only=True):
    id: str | None = None
    at: Annotated[int, Meta(ge=0, lt=2**31)] | None = None  # This is the last turn to be copied.
    title: Label | None = None  # Left out, it is the original's.
    provider: str | None = None
    settings: SettingsChange = SettingsChange()  # These go over the original's.


class RetryRequest(Request, frozen=True, kw_only=True):
    id: Label | None = None  # This is for the new message.
    message_id: Label | None = None  # Left out, it is the last message.
    source: Label = "api"
    attended: bool = False


class NewUntil(Request, frozen=True, kw_only=True):
    command: Command | None = None  # Left out, it is the project's `check`.
    rounds: Annotated[int, Meta(ge=1, le=100)] = DEFAULT_ROUNDS
    # One check may take so many seconds. Left out, that is the project's `check_timeout`.
    timeout: Annotated[float, Meta(gt=0, le=7 * 86400)] | None = None


class WaitRequest(Request, frozen=True, kw_only=True):
    sessions: Annotated[tuple[str, ...], Meta(min_length=1, max_length=1000)]
    any: bool = False  # One finished session is enough.
    no_input: bool = False  # Answer as soon as one waits for a person.
    timeout: Annotated[float, Meta(ge=0, le=60)] = 60.0  # A client that waits longer asks again.


class IssueRequest(Request, frozen=True, kw_only=True):
    number: Annotated[int, Meta(ge=1, lt=2**31)]
    id: Label | None = None  # This is the message's. Repeating it starts nothing.
    text: Annotated[str, Meta(max_length=100_000)] = ""  # It follows the issue's own.
    until: NewUntil | None = None
    draft: bool = False


class NewMessage(Request, frozen=True, kw_only=True):
    text: str
    id: Label | None = None
    source: Label = "api"
    author: Label | None = None  # who is speaking, which the agent is told
    context: Annotated[str, Meta(max_length=32_000)] = ""  # background, given before the text
    role: Literal["user", "system"] = "user"
    mode: Mode = "queue"
    # What an upload returned, or only its `stored_name`.
    attachments: Annotated[tuple[str | Attachment, ...], Meta(max_length=MAX_ATTACHMENTS)] = ()
    until: NewUntil | None = None
    schema: dict[str, Any] | None = None  # The answer must end with JSON that fits this.
    no_check: bool = False  # Neither the project's check nor a review follows its answer.
    land: bool = False  # The session joins the merge queue once its work has passed.
    attended: bool = False  # A person at a screen waits for it. No agent can claim that.


class NewDecision(Request, frozen=True, kw_only=True):
    decision: Literal["allow", "allow_session", "deny"]
    reason: Note | None = None
    answers: dict[str, Note] | None = None
    pattern: Entry | None = None  # It joins the session's `allow_commands`.
    by: Label = "api"


class StopRequest(Request, frozen=True, kw_only=True):
    all: bool = False  # cancel the queue, and end background work, as well
    message_id: Label | None = None  # stop only the work on this message
    turn_id: Label | None = None  # Stop only this turn, which may have no message.
    children: bool = False  # All work of the sessions that it started is ended too.
    by: Label = "api"


class ResumeRequest(Request, frozen=True, kw_only=True):
    by: Label = "api"


class AgentChoice(Request, frozen=True, kw_only=True):
    name: str
    provider: str | None = None  # for an agent that is new; left out, it is the name


class SessionChange(Request, frozen=True, kw_only=True):
    # An empty title is the first prompt again.
    title: Annotated[str, Meta(max_length=200)] | UnsetType = UNSET
    cwd: Annotated[str, Meta(min_length=1)] | UnsetType = UNSET
    settings: SettingsChange = SettingsChange()


class UndoRequest(Request, frozen=True, kw_only=True):
    to: Annotated[int, Meta(ge=0)] | None = None  # Left out, it is before the last turn.
    redo: bool = False  # Take back the last undo.
    id: Label | None = None  # Repeating the last undo's id changes nothing.
    if_tree: Label | None = None  # It is refused unless the files are this tree.
    if_turns: Annotated[int, Meta(ge=0)] | None = None  # It is refused unless there are so many.


class HandoffRequest(Request, frozen=True, kw_only=True):
    pid: Annotated[int, Meta(ge=1, lt=2**31)]  # has the conversation for as long as it lives


class EntryRequest(Request, frozen=True, kw_only=True):
    as_agent: bool = False  # The command also gets the variables of the agent's CLI.


class PortRequest(Request, frozen=True, kw_only=True):
    port: Annotated[int, Meta(ge=1, le=65535)]


class RenderRequest(Request, frozen=True, kw_only=True):
    texts: Annotated[tuple[str, ...], Meta(max_length=100)]


class NotifyTest(Request, frozen=True, kw_only=True):
    name: str | None = None


class NotifyResult(Struct):
    name: str
    result: str  # ok or failed
    detail: str
    remedy: str


class NotifyResults(Struct):
    targets: list[NotifyResult]


class Rendered(Struct):
    html: list[str]


class Link(Struct):
    url: str
    public_url: str = ""  # Another device reaches the console there, if the config says so.
    hosts: list[str] = []  # The config lets the console answer to these names too.


class Receipt(Struct):
    id: str
    status: MessageStatus | Literal["kept"]  # One that is kept has yet to reach its host.
    turn_id: str | None = None
    held: bool | UnsetType = UNSET  # It is queued, but work ahead of it went wrong.
    # These two are given only on request, so that a retry gets the same answer as a look.
    replayed: bool | UnsetType = UNSET  # The id was known already, so nothing was added.
    text_differs: bool | UnsetType = UNSET  # The message that has the id has another text.
    retried: str | UnsetType = UNSET  # A retry has sent this message again.


class Progress(Struct, frozen=True):
    """How far a message has come, with all the rounds of its check."""

    status: Literal["running", "waiting", "held"] | Outcome
    cause: str = ""


class QueuedMessage(Struct):
    id: str
    at: datetime
    source: str
    mode: Mode
    text: str  # its start, if it is long
    attachments: tuple[Attachment, ...] = ()
    until: Until | None = None
    held: bool = False


class Approval(Struct):
    id: str
    at: datetime | None
    tool_name: str
    detail: str
    questions: tuple[Question, ...]
    description: Description | None = None
    sections: tuple[Section, ...] = ()  # What a screen shows of it, in order.
    summary: str = ""  # This is one line, for a notification.
    pattern: str = ""  # This modest rule would spare a person more requests like it.


class AgentView(Struct):
    name: str
    provider: str
    cli_session_id: str
    model: str | None = None  # Its next turn would run with these.
    permission_mode: str | None = None


class Settings(WithDefaults, Struct, frozen=True, kw_only=True):
    """What the active agent's next turn runs with. None is the CLI's own default."""

    env: tuple[str, ...] = ()  # the names of the session's own variables, and never their values


class SettingView(Struct):
    """A row of the table of settings, from which a screen makes its control."""

    name: str
    help: str
    choices: tuple[str | bool, ...]  # With none, it takes any text, or what a provider offers.
    offered_as: str  # This field of a provider lists its values.
    is_list: bool = False  # A change adds to it, and null empties the session's own part.


class SettingList(Struct):
    settings: list[SettingView]


class Pause(Struct):
    """Work waits, and goes on by itself."""

    cause: PauseCause
    provider: str  # It is empty for the daily limit.
    until: datetime
    is_reset: bool  # The limit ends at `until`. Otherwise that is only the next try.
    reason: str  # This says all of it, for a person.


class ProviderView(Struct, kw_only=True):
    name: str
    type: str
    is_default: bool
    installed: bool
    error: str | None  # why the rest may be incomplete
    checked_at: datetime | None  # when the CLI was asked
    version: str | None
    models: tuple[Choice, ...]
    takes_any_model: bool  # The models are then only suggestions.
    modes: tuple[Choice, ...]
    plan_mode: str | None
    sandboxes: tuple[Choice, ...]
    commands: tuple[Choice, ...]
    capabilities: Capabilities
    paused: Pause | None = None
    windows: tuple[Window, ...] = ()  # These are as its CLI last told them.


class ProviderList(Struct):
    providers: list[ProviderView]


class LandingView(Struct, kw_only=True):
    """A session's entry in the merge queue, or how its last one ended."""

    branch: str
    onto_session: SessionName  # The branch is this session's.
    stage: Stage
    detail: str  # This says what goes on, or why it has not landed.
    is_queued: bool
    is_under_way: bool  # It will land or fail with no word from a person.
    round: int  # It has gone back to its agent so often.
    rounds: int
    stands: bool  # The consent to land also holds for the session's later work.
    since: datetime


class PullView(Struct, kw_only=True):
    """A session's pull request, or the issue for which it is to have one."""

    state: pulls.State
    number: int | None
    url: str
    issue: int | None
    is_draft: bool
    ci: pulls.Ci
    review: pulls.Approval
    brief: str  # This has its number and how it stands, as every screen words that.
    rounds: int  # The forge has set its agent to work so often.
    detail: str  # This says why it needs a person, or why it has ended.
    is_under_way: bool  # Work is about to be sent to the agent, or pushed.


class ReviewBrief(Struct, kw_only=True):
    """A session's last review."""

    id: str
    provider: str
    verdict: Verdict
    findings: int
    focus: str
    error: str
    is_current: bool | None  # It is about the files as last recorded, if the session records any.
    objects: bool = False  # An objection to those files stands, though it may be an older review.


class SessionSummary(Struct, kw_only=True):
    id: SessionName
    state: State = "idle"
    stage: Stage = "working"
    pid: int | None = None
    title: str = ""
    agent: str = ""
    provider: str = ""
    cwd: str = ""
    project: str = ""
    source: str = ""  # of its first message
    created_at: datetime | None = None
    last_active: datetime | None = None
    queued: int = 0
    held: int = 0  # So many more messages wait behind work that went wrong.
    place: int | None = None  # in the line for a free slot, from 1
    blocked: str | None = None  # why its agent may not start yet
    paused: Pause | None = None
    usage: Usage | None = None
    total_tokens: int | None = None
    memory_bytes: int | None = None
    cpu_percent: float | None = None
    handed_off: bool = False
    error: str | None = None  # why the session cannot work at present
    last_status: Outcome | None = None  # how its last work ended
    last_error: str | None = None
    was_stopped: bool = False  # A person stopped its last work.
    background: tuple[Work, ...] = ()  # what goes on between turns, and holds the agent
    checking: Until | None = None  # the check that is running
    step: Step | None = None  # That check is at this step.
    review: ReviewBrief | None = None
    pull_request: PullView | None = None
    parent: SessionName = ""  # the session whose agent started this one
    reviewer_of: SessionName = ""
    branch: str = ""  # It is empty if the session has no worktree.
    repository: str = ""  # This is the checkout that the worktree was made from.
    base: str = ""  # This is the branch, tag or commit that it started from.
    changes: Changes | None = None  # These are against the base, as of the last snapshot.
    archived: bool = False
    confined: bool = False  # While it has an agent, this is about that very process.
    forked_from: SessionName = ""
    unseen: str = ""  # This is the id of the turn that ended its work, until a person has seen it.
    landing: LandingView | None = None
    after: tuple[SessionName, ...] = ()  # It depends on these sessions,
    awaits: tuple[SessionName, ...] = ()  # and has yet to begin because of these.
    is_stuck: bool = False  # One of those has failed, so it does not begin until that is mended.


class QueueEntry(Struct):
    session: SessionName
    title: str
    repository: str
    stage: Stage
    place: int | None  # This is its number in its base's line, from 1.
    landing: LandingView


class QueueView(Struct):
    entries: list[QueueEntry]


class SessionView(SessionSummary, kw_only=True):
    partial_text: str
    events: list[TurnEvent]
    parts: list[Part]
    approvals: list[Approval]
    queue: list[QueuedMessage]
    sent: list[QueuedMessage]  # with the agent, which has yet to take them up
    agents: list[AgentView]
    settings: Settings
    capabilities: Capabilities  # of the active agent
    cursor: str
    turn_id: str | None = None  # This is the open turn.
    message_id: str | None = None  # A stop would end the work on this message.
    until: Until | None = None  # This is that message's check, with the round that it is in.


class SessionFilter(Struct, frozen=True, kw_only=True):
    prefix: str = ""
    state: State | None = None
    stage: Stage | None = None
    project: str | None = None
    provider: str | None = None
    source: str | None = None
    failed: bool = False  # only those whose last turn failed or was interrupted, or that are faulty
    archived: bool = False  # Only the archived ones are wanted, which are otherwise left out.
    include_archived: bool = False
    ids: Annotated[str, Meta(max_length=20_000)] | None = None  # Commas separate them.
    q: Annotated[str, Meta(max_length=1000)] = ""  # Each word is in the title, id or a place.
    folder: str | None = None  # A worktree counts as its repository.
    outcome: Outcome | None = None  # Only idle sessions have one.
    family: str | None = None  # This session, with its children, theirs and all their reviewers.
    unseen: bool = False
    active: bool = False  # Only those that are not idle, or have a fault or background work.


class SessionPage(Struct):
    sessions: list[SessionSummary]
    next: str | None
    silent: Silent = UNSET


class Waited(Struct):
    outcome: WaitOutcome
    sessions: list[SessionSummary]


class Turn(ConversationTurn, kw_only=True, omit_defaults=True):
    """A stored turn, with its whole texts and with what follows from its fields."""

    parts: list[Part] = []  # noqa: RUF012
    work_state: WorkState | None = field(default=None, name="work")
    next_step: Step | None = None  # This step of the check follows the turn.
    check_headline: str = field(default="", name="headline")
    remark: str = ""  # This stands for the text of a message that takes work up again.
    ending: str = ""  # How it went wrong, in a few words for a person.
    total_tokens: int | None = None
    # An answer has these in a page that was counted.
    number: int | None = None
    changes: Changes | None = None


class TurnPlace(Struct, kw_only=True):
    id: str
    cursor: str  # As `after`, it gives the page of turns that starts with this one.
    number: int | None = None  # Only an answer has one.
    changes: Changes | None = None  # It is None if the turn's files were not recorded.


class TurnPage(Struct):
    turns: list[Turn]
    next: str | None
    answers_before: int | UnsetType = UNSET  # So many answers lie before the page's `after`.


class Indexing(Struct):
    """The index is still being built, so the answer is from a part of the history."""

    done: int  # sessions
    total: int


class HitPage(Struct):
    hits: list[Hit]
    next: str | None
    indexing: Indexing | None
    silent: Silent = UNSET


class UsageReport(Struct):
    rows: list[UsageRow]
    indexing: Indexing | None
    silent: Silent = UNSET


class Stopped(Struct):
    stopped: bool  # False if there was nothing to stop
    cancelled: list[str]
    ended: tuple[Work, ...] | UnsetType = UNSET  # the background work, if any was ended
    left_queue: bool | UnsetType = UNSET  # It was in the merge queue, and no longer is.
    children: list[SessionName] | UnsetType = UNSET  # The work of these was ended too.


class Resumed(Struct):
    released: list[str]  # These are the ids of the messages that were held.
    hurried: int = 0  # So many sessions were paused, and try at once.
    remains: str = ""  # This says why other work is still paused.


class Undone(Struct):
    summary: str  # This says what happened, for a person.
    changes: Changes  # It has no files if there was nothing to undo.
    kept: tuple[str, ...]  # These differ, but are ignored, too large or submodules, and so stay.
    tree: str  # This names the files that are replaced.


class Ready(Struct):
    instance: str  # new at each restart, which keeps the pid
    config_digest: str  # A client compares this with the file's, to learn that it has changed.
    pid: int
    api_level: int  # A client of a higher level asks for a restart.
    variables: AgentVariables  # These are patterns of names. They say nothing of what is set.


class Activity(Struct):
    agents: int
    running: int
    waiting: int
    queued: int  # messages
    paused: int  # sessions
    memory_bytes: int  # of the agents and their descendants
    cpu_percent: float


class Counts(Activity):
    sessions: int
    failed: int  # Sessions whose last turn failed or was interrupted since this boot.


class Status(Struct, kw_only=True):
    version: str
    pid: int
    instance: str
    started_at: datetime
    state_dir: str
    config: str | None
    default_provider: str
    providers: list[str]
    projects: list[str]
    max_agents: int
    counts: Counts
    usage: Usage  # since this boot
    total_tokens: int = 0
    to_land: int = 0  # So many sessions are in a merge queue,
    held_up: int = 0  # and so many of those cannot go on by themselves.
    repairs: list[Repair]  # the latest of this boot
    unseen_repairs: list[DatedRepair] = []  # These may be from an earlier boot too.
    faults: dict[str, str]  # by session
    health: list[Health]  # It has each part of the daemon that has something to say.

    def __post_init__(self) -> None:
        self.total_tokens = self.usage.total_tokens
