"""What goes on beside a turn, and would be lost with the process."""

from collections.abc import Mapping

from ..jsonrpc import request
from ..offers import Work
from ..wire import Json, as_object, as_objects, as_text, as_texts

LIST_COMMANDS = "thread/backgroundTerminals/list"
MAX_SUBJECT_CHARS = 200
MAX_NAMES = 100
_GOAL = "goal"


class Background:
    """Owns the work of one process: commands left running, sub-agents, scripts and the goal."""

    def __init__(self, work: Mapping[str, Work], state: Json) -> None:
        """The keys of `work` are ids of items, or for sub-agents the ids of their threads."""
        self.work = dict(work)
        self._turns = _texts_by_name(state.get("sub_agent_turns"))
        self._command_threads = _texts_by_name(state.get("command_threads"))
        self._names: dict[str, str] = {}  # A sub-agent may be named before its turn starts.

    def save(self) -> Json:
        state = {"sub_agent_turns": self._turns, "command_threads": self._command_threads}
        return {name: dict(value) for name, value in state.items() if value}

    def add(self, key: str, kind: str, subject: str) -> None:
        self.work[key] = Work(kind, subject[:MAX_SUBJECT_CHARS])

    def remove(self, key: str) -> None:
        for table in (self.work, self._turns, self._command_threads):
            table.pop(key, None)

    def note_goal(self, goal: Json) -> None:
        if goal.get("status") == "active":  # codex starts turn after turn until it is reached.
            self.add(_GOAL, "goal", as_text(goal.get("objective")))
        else:
            self.remove(_GOAL)

    def name_sub_agents(self, item: Json) -> None:
        threads = as_texts([item.get("agentThreadId")]) or as_texts(item.get("receiverThreadIds"))
        name = as_text(item.get("agentPath") or item.get("prompt"))[:MAX_SUBJECT_CHARS]
        for thread in threads if name else ():
            if thread in self._turns:
                self.add(thread, "sub-agent", name)
            self._names[thread] = name
            if len(self._names) > MAX_NAMES:
                del self._names[next(iter(self._names))]

    def start_sub_agent(self, thread: str, turn: str) -> None:
        self._turns[thread] = turn
        self.add(thread, "sub-agent", self._names.get(thread, ""))

    def end_sub_agent(self, thread: str) -> None:
        # A checkpoint of release 0.1.0 counted its sub-agents, and did not name them.
        unnamed = (key for key, work in self.work.items() if work.kind == "task")
        self.remove(thread if thread in self._turns else next(unnamed, thread))

    def leave_running(self, thread: str, item: Json) -> None:
        self._command_threads[as_text(item.get("id"))] = thread
        self.add(as_text(item.get("id")), "command", as_text(item.get("command")))

    def keep_listed(self, thread: str, listing: Json) -> None:
        """An item whose turn was stopped may never complete, though its command never ran."""
        running = {as_text(entry.get("itemId")) for entry in as_objects(listing.get("data"))}
        for item_id, owner in list(self._command_threads.items()):
            if owner == thread and item_id not in running and not listing.get("nextCursor"):
                self.remove(item_id)

    def requests_to_list(self) -> list[Json]:
        threads = dict.fromkeys(self._command_threads.values())
        return [request(f"running:{id_}", LIST_COMMANDS, {"threadId": id_}) for id_ in threads]

    def requests_to_stop(self, *also_clean: str) -> list[Json]:
        interrupts = [
            request("stop", "turn/interrupt", {"threadId": thread, "turnId": turn})
            for thread, turn in self._turns.items()
        ]
        # An interrupt alone leaves the shell command running.
        threads = dict.fromkeys([*also_clean, *self._turns, *self._command_threads.values()])
        method = "thread/backgroundTerminals/clean"
        return [*interrupts, *(request("clean", method, {"threadId": id_}) for id_ in threads)]


def _texts_by_name(value: object) -> dict[str, str]:
    return {name: as_text(text) for name, text in as_object(value).items()}
