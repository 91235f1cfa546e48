"""The tools. A method's docstring and its arguments are what the client's model reads.

Nothing here grants a right. The daemon holds each request to its table of permissions.
"""

import contextlib
import hashlib
import json
from typing import Any

from ..client.results import Session
from ..client.transport import Json, TimedOutError
from ..client.typed import Client
from ..client.work import PersonNeededError
from ..config.host_names import split
from ..errors import BadRequestError, ConflictError, ForbiddenError

LONGEST_WAIT_SECONDS = 45
PAGE_CHARS = 20_000  # Clients cut a longer result, or refuse it.
MAX_LISTED = 200
FIRST_MESSAGE = "task"


class _ToolClient(Client):
    """Each of its requests says what the person gave the server."""

    def __init__(self, config: str | None, session: Json, may_land: bool) -> None:
        super().__init__(config)
        settings = {name: value for name, value in session["settings"].items() if name != "env"}
        tool = {"session": session | {"settings": settings}, "may_land": may_land}
        self._transport.source = "mcp"
        self._transport.headers["Longwatch-Tool"] = json.dumps(tool)
        self._transport.withheld.update(session["settings"].get("env", ()))


class Tasks:
    """Owns nothing but what its server was given. `parent` is the session whose agent it serves."""

    def __init__(self, config: str | None, session: Json, *, may_land: bool, parent: str) -> None:
        self._client = _ToolClient(config, session, may_land)
        self._place = {key: session[key] for key in ("cwd", "project", "worktree")}
        self._provider, self._settings = session["provider"], session["settings"]
        self._may_land, self._parent = may_land or bool(parent), parent
        self._suffix = f".{parent}" * bool(parent)  # Two agents may choose the same name.

    def start_task(
        self,
        name: str,
        prompt: str,
        after: tuple[str, ...] = (),
        provider: str = "",
        land: bool = False,
    ) -> dict[str, Any]:
        """Give a task to a new agent, and return at once.

        name: a short name of letters, digits and hyphens. A repeat with it starts nothing.
        prompt: the whole task, since that agent sees nothing of your conversation.
        after: names of tasks that must pass first. It then begins from their files.
        provider: another agent than the usual one, such as claude or codex.
        land: put the work on the branch that it began from, once it has passed.
        """
        if not prompt.strip():
            raise BadRequestError("the prompt is empty")
        if land and not self._may_land:
            raise ForbiddenError("no task can land, since this server was not given --land")
        if land and self._parent and not self._client.get(self._parent).branch:
            raise ForbiddenError("your session has no worktree to land on, so leave out `land`")
        session = self._client.create(
            self._id(name),
            exist_ok=True,
            provider=provider or self._provider,
            after=map(self._id, after),
            **self._place,
            **self._settings,
        )
        sent = self._client.send(session, prompt, id=FIRST_MESSAGE, land=land)
        if sent.text_differs:
            raise ConflictError(
                f"the task {name} exists with another prompt; choose another name, or send_message"
            )
        return self._status(self._client.get(session)) | {"was_started_before": sent.replayed}

    def list_tasks(self) -> dict[str, Any]:
        """List the tasks that were started here, and how each stands."""
        own = [each for each in self._client.sessions() if each.id.endswith(self._suffix)]
        own = [each for each in own if not self._parent or each.parent == self._parent]
        found = sorted(map(self._status, own), key=lambda task: task["finished"])
        return {"tasks": found[:MAX_LISTED], "not_listed": len(found[MAX_LISTED:])}

    def wait_for_tasks(
        self, names: list[str], any: bool = False, seconds: float = LONGEST_WAIT_SECONDS
    ) -> dict[str, Any]:
        """Wait until all these tasks are finished, or with `any` until one is.

        It returns after 45 seconds at most, or when a task needs a person. While `finished` is
        false, call it again. A finished task has gone well only if its `outcome` is "answered".
        """
        ids, limit = [*map(self._id, names)], min(max(seconds, 0), LONGEST_WAIT_SECONDS)
        if not ids:
            raise BadRequestError("name at least one task")
        with contextlib.suppress(TimedOutError, PersonNeededError):
            self._client.wait(*ids, any=any, timeout=limit, no_input=True)
        found = [self._status(self._client.get(each)) for each in ids]
        count = sum(task["finished"] for task in found)
        return {"finished": count >= (1 if any else len(found)), "tasks": found}

    def read_answer(self, name: str, offset: int = 0) -> dict[str, Any]:
        """Read a task's last answer. If there is a `next_offset`, more follows from there."""
        status = self._status(self._client.get(self._id(name)))
        answer = self._client.last_answer(self._id(name))
        return status | _page("answer", answer.text if answer else "", offset)

    def read_diff(self, name: str, paths: tuple[str, ...] = (), offset: int = 0) -> dict[str, Any]:
        """Read a task's changes that have not landed. If there is a `next_offset`, more follows."""
        diff = self._client.diff(self._id(name), paths=paths)
        notes = [*diff.notes, *(f"{f.path} is too large to show" for f in diff.files if f.is_cut)]
        patch = _page("patch", diff.patch.decode(errors="replace"), offset)
        return vars(diff.changes) | patch | {"notes": notes[:MAX_LISTED]}

    def send_message(self, name: str, text: str, key: str = "") -> dict[str, Any]:
        """Send a task a follow-up, which runs after its present work.

        The same text is sent only once. To send it again on purpose, give a new `key`.
        """
        message_id = hashlib.sha256(json.dumps([text, key]).encode()).hexdigest()[:16]
        sent = self._client.send(self._id(name), text, id=message_id)
        return self._status(self._client.get(sent.session)) | {"was_sent_before": sent.replayed}

    def stop_task(self, name: str) -> dict[str, Any]:
        """End all work of a task, and of the tasks that it started. Its files are kept."""
        was_at_work = self._client.stop(self._id(name), all=True, children=True)
        return self._status(self._client.get(self._id(name))) | {"stopped": was_at_work}

    def _id(self, name: str) -> str:
        if not name or split(name)[0]:
            raise BadRequestError("a task's name is letters, digits and hyphens")
        return name.removesuffix(self._suffix) + self._suffix

    def _status(self, session: Session) -> Json:
        awaits_us = bool(self._parent) and session.stage == "queued to land"
        is_finished = session.state == "idle" or session.is_stuck or awaits_us
        facts = {
            "provider": session.provider,
            "outcome": is_finished and ("blocked" if session.is_stuck else session.last_status),
            "error": is_finished and session.last_error,
            "waits_because": "it lands once your turn has ended" if awaits_us else session.blocked,
            "needs_a_person": session.state == "waiting"
            and "only a person can answer its request, with `longwatch approvals`",
            "changes": session.stage != "landed" and session.changes and vars(session.changes),
            "landing": not awaits_us and session.landing,
        }
        name = session.id.removesuffix(self._suffix)
        head = {
            "name": name,
            "session": session.id,
            "finished": is_finished,
            "stage": session.stage,
        }
        return head | {key: value for key, value in facts.items() if value}


def _page(key: str, text: str, offset: int) -> Json:
    end = max(offset, 0) + PAGE_CHARS
    return {key: text[max(offset, 0) : end]} | ({"next_offset": end} if end < len(text) else {})
