"""What a claude process has under way between turns: background tasks and timers.

Each function takes the work so far and returns it as it now is. A key starts with the sort of
work, since claude reports tasks and timers apart.
"""

from collections.abc import Mapping

from ..offers import Work
from ..wire import Json, as_object, as_objects, as_text

TIMER_TOOLS = ("CronCreate", "CronDelete", "ScheduleWakeup")
MAX_LISTED = 200
MAX_SUBJECT_CHARS = 200

_ONCE, _RECURRING = "timer once ", "timer recurring "
_WAKEUP = _ONCE + "wakeup"  # There is at most one, and the call that sets it is told no id.
_DURABLE = " durable"  # Such a timer is kept in a file, but fires only while a process runs.
_TASK_KINDS = {
    "local_bash": "command",
    "local_agent": "sub-agent",
    "remote_agent": "sub-agent",
    "in_process_teammate": "teammate",  # It stays when it is idle, so no turn can wait for it.
    "local_workflow": "workflow",
    "mcp_task": "MCP task",
}


def timers_of(work: Mapping[str, Work]) -> dict[str, Work]:
    return {key: item for key, item in work.items() if key.startswith((_ONCE, _RECURRING))}


def with_tasks(work: Mapping[str, Work], tasks: object) -> dict[str, Work]:
    """An ambient task is claude's own housekeeping, and nobody waits for it."""
    active = [task for task in as_objects(tasks) if not task.get("ambient")]
    return timers_of(work) | {
        f"task {as_text(task.get('task_id')) or number}": Work(
            _TASK_KINDS.get(as_text(task.get("task_type")), "task"),
            _subject(as_text(task.get("description"))),
        )
        for number, task in enumerate(active[:MAX_LISTED])
    }


def with_listed_timers(work: Mapping[str, Work], greeting: Json) -> Mapping[str, Work]:
    """The reply to `initialize` lists all but the durable ones. In older versions it lists none."""
    listed = as_object(greeting.get("work_in_flight")).get("session_cron_list")
    if not isinstance(listed, list):
        return work
    replaced = (key for key in timers_of(work) if not key.endswith(_DURABLE))
    return _without(work, *replaced) | {
        _WAKEUP if timer.get("loop") else _key(timer): _timer(timer)
        for timer in as_objects(listed)[:MAX_LISTED]
    }


def after_call(work: Mapping[str, Work], call: Json, outcome: Json) -> Mapping[str, Work]:
    """`call` is one of `TIMER_TOOLS` that has succeeded."""
    fields = as_object(call.get("input"))
    if call.get("name") == "CronDelete":
        ended = [sort + as_text(fields.get("id")) for sort in (_ONCE, _RECURRING)]
        ended += [key + _DURABLE for key in ended]
        return _without(work, *ended, _WAKEUP if outcome.get("endedLoopWakeup") else "")
    if call.get("name") == "ScheduleWakeup":
        is_set = not fields.get("stop") and outcome.get("scheduledFor") != 0
        return {**work, _WAKEUP: _timer(fields)} if is_set else _without(work, _WAKEUP)
    if len(timers_of(work)) >= MAX_LISTED:
        return work
    key = _key({"recurring": True} | fields | outcome)
    return {**work, key + (_DURABLE if outcome.get("durable") else ""): _timer(fields)}


def after_firing(work: Mapping[str, Work]) -> Mapping[str, Work]:
    """claude does not say which timer fired. Until it lists them, the oldest stands for it."""
    once = (key for key in work if key.startswith(_ONCE))
    return _without(work, min(once, key=lambda key: key.endswith(_DURABLE), default=""))


def _without(work: Mapping[str, Work], *keys: str) -> dict[str, Work]:
    return {key: item for key, item in work.items() if key not in keys}


def _key(timer: Json) -> str:
    return (_RECURRING if timer.get("recurring") else _ONCE) + as_text(timer.get("id"))


def _timer(timer: Json) -> Work:
    return Work("timer", _subject(as_text(timer.get("prompt"))))


def _subject(text: str) -> str:
    return " ".join(text[:MAX_SUBJECT_CHARS].split())
