"""`longwatch chat`.

The prompt stays open all the time, so that keys work during a turn. A thread follows the session's
events and prints above it, whoever sent the message.
"""

import contextlib
import math
import os
import shlex
import shutil
import sys
import threading
import time
from itertools import islice

from ...client import landings, operations
from ...client.autostart import ensure_daemon
from ...client.reconnect import follow
from ...client.transport import ApiError, Json, session_path
from ...errors import BadRequestError, LongwatchError, UnsupportedError
from ...wording import check_facts
from ...wording.text import one_line, plural, show_controls
from ...wording.turn_facts import events_of
from ..connection import Client
from ..conversation import decisions, exchange, session_choice
from ..inputs import typed_text
from ..output import diff_text, landing_text, markdown
from ..output.printer import draw_message
from ..output.terminal import ending, styled, trace_line, usage_text
from .input_line import ChatPrompt
from .slash_commands import COMMON, HELP, OWN, Completer

TURNS_RECALLED = 6
DIFF_LINES = 500
TYPING_SECONDS = 5  # The daemon is told of typing at most this often.


class Chat:
    """Owns what a line means and how an event looks. `ChatPrompt` owns the terminal."""

    def __init__(self, client: Client, snapshot: Json, *, is_new: bool = False) -> None:
        self._client, self._snapshot, self._id = client, snapshot, snapshot["id"]
        self._blocks = markdown.Blocks()
        self._is_new, self._was_refused = is_new, False
        self._unanswered: set[str] = set()
        self._in_turn = snapshot["state"] != "idle"
        self._attachments: list[str] = []
        self._gone: LongwatchError | None = None
        self._latest = snapshot  # This follows the session's agent and settings.
        self._stopping: threading.Thread | None = None
        self._typing_told_at = -math.inf
        self._prompt = ChatPrompt(
            client.config_file.state_dir / "chat-history",
            self._progress,
            Completer(client, lambda: self._latest),
            self._stop_in_background,
            self._tell_of_typing,
        )

    def run(self) -> None:
        snapshot = self._snapshot
        with self._prompt.open():
            where = snapshot["branch"] or snapshot["cwd"]
            self._say(f"session {self._id} · {snapshot['provider']} · {where} · /help")
            self._recall()
            threading.Thread(target=self._follow, daemon=True).start()
            while not self._gone:
                try:
                    try:
                        self._obey(*self._prompt.read())
                    except KeyboardInterrupt:
                        self._stop()
                except EOFError:
                    break
                except LongwatchError as error:
                    self._say(str(error))
            self._take_leave()

    def _take_leave(self) -> None:
        if self._stopping:
            self._stopping.join()
        if self._prompt.draft:
            self._say(f"This draft was not sent: {self._prompt.draft}")
        if self._attachments:
            self._say(
                f"No message was sent with {plural(len(self._attachments), 'attached file')}."
            )
        if self._gone:
            raise self._gone
        opened = session_choice.Opened(self._snapshot, self._is_new)
        if self._was_refused and session_choice.remove_if_unused(self._client, opened):
            self._say(f"No message was accepted, so session {self._id} was not kept.")
            return
        doing = "The turn goes on. " if self._is_busy else ""
        self._say(f"{doing}Come back with: longwatch chat {self._id}")

    @property
    def _is_busy(self) -> bool:
        return self._in_turn or bool(self._unanswered)

    def _progress(self) -> list[str]:
        room = max(1, shutil.get_terminal_size().lines - 8)
        growing = self._blocks.open
        lines = markdown.render(growing).split("\n")[-room:] if growing.strip() else []
        if not self._prompt.has_requests:
            lines.append(styled(self._status(), "2", sys.stdout))
        return lines

    def _status(self) -> str:
        chosen = self._latest["settings"]
        doing = next((word for word in ("paused", "checking") if self._latest.get(word)), "working")
        facts = (
            f"{doing}… Esc stops" * self._is_busy,
            self._latest["agent"],
            chosen["model"] or "default model",
            (mode := chosen["permission_mode"]) and f"{mode} mode",
            "background work" * bool(self._latest["background"]),
        )
        return one_line(" · ".join(filter(None, facts)), 200)

    # What the person types

    def _tell_of_typing(self) -> None:
        """The daemon can then start the agent. If it does not, the message only takes longer."""

        def tell() -> None:
            with contextlib.suppress(LongwatchError):
                self._client.post(session_path(self._id, "typing"))

        if not self._is_busy and time.monotonic() > self._typing_told_at + TYPING_SECONDS:
            self._typing_told_at = time.monotonic()
            threading.Thread(target=tell, daemon=True).start()

    def _obey(self, line: str, dialogue: decisions.Dialogue | None) -> None:
        """`dialogue` is the request that was on the screen while the line was typed."""
        line = typed_text(line, "that line")
        command = next(iter(line.split()), "")
        rest = line.strip().removeprefix(command).lstrip()
        if command == "/help":
            self._say(HELP)
        elif command in ("/quit", "/exit"):
            raise EOFError
        elif command == "/attach":
            self._attach(rest)
        elif command == "/agent":
            self._choose_agent(rest)
        elif command == "/reset":
            if rest:
                raise BadRequestError(
                    "/reset takes no text; nothing was reset, and nothing was sent"
                )
            self._client.post(session_path(self._id, "reset"))
        elif command == "/diff":
            self._show_diff(rest)
        elif command == "/land":
            self._land(rest)
        elif command == "/steer":
            self._send(rest, "steer")
        elif command.startswith("/") and command[1:] in OWN:
            self._send(line.lstrip()[1:], "queue")
        elif dialogue and command not in COMMON:
            self._answer(dialogue, line)
        elif command:
            self._send(line, "queue")

    def _answer(self, dialogue: decisions.Dialogue, line: str) -> None:
        if decision := dialogue.take(line):
            approval_id = dialogue.approval["id"]
            operations.decide(self._client, self._id, approval_id, **decision)
            self._prompt.withdraw(approval_id)

    def _choose_agent(self, name: str) -> None:
        if name:
            self._latest = now = self._client.post(session_path(self._id, "agent"), name=name)
            self._say(f"now talking to {now['agent']} ({now['provider']})")
            return
        self._latest = now = self._client.get(session_path(self._id))
        names = ", ".join(agent["name"] for agent in now["agents"])
        self._say(f"This session has {names}, and talks to {now['agent']}. /agent NAME switches.")

    def _show_diff(self, path: str) -> None:
        route = session_path(self._id, "changes")
        changes = self._client.patient(is_quiet=True).get(route, path=path or None)
        if files := changes["files"]:
            lines = [*islice(diff_text.file_lines(files), DIFF_LINES + 1)]
            shown = (*lines[:DIFF_LINES], *diff_text.stat_lines(changes))
            self._prompt.print("\n".join(shown))
            if len(lines) > DIFF_LINES:
                self._say(f"That is only its start; `longwatch diff {self._id}` has it all.")
        for text in changes["notes"]:
            self._say(text)

    def _land(self, message: str) -> None:
        """The conversation tells how it ends."""
        patient = self._client.patient(is_quiet=True)
        joined = landings.join(patient, self._id, message=message or None, detach=True)
        if joined["outcome"] == "conflict":
            return self._say(landing_text.conflict(self._id, None, joined))
        self._say(landing_text.success(joined))

    def _attach(self, typed: str) -> None:
        try:
            names = [typed] if os.path.exists(typed) else shlex.split(typed)
        except ValueError as error:
            raise BadRequestError(f"cannot read those file names: {error}") from None
        self._attachments += exchange.upload(self._client, self._id, names)
        self._say(f"{plural(len(self._attachments), 'file')} will go with the next message")

    def _send(self, text: str, mode: str) -> None:
        message_id, was_busy = operations.new_message_id(), self._is_busy
        self._unanswered.add(message_id)
        try:
            if not self._client.socket.exists():  # It was shut down, so it will not come back.
                ensure_daemon(self._client, check_config=False)
            receipt = operations.send(
                self._client,
                self._id,
                message_id,
                text=text,
                mode=mode,
                attachments=self._attachments,
                attended=True,
            )
        except BaseException as error:
            self._unanswered.discard(message_id)
            self._was_refused = True
            if not isinstance(error, ApiError):
                raise
            self._say(str(error))
            if error.code == UnsupportedError.code and mode == "steer" and self._prompt.offer(text):
                self._say("It was not sent. Enter queues it.")
            elif text:
                self._say("It was not sent. The Up key brings it back.")
            return
        self._attachments = []
        if receipt["status"] == "kept":
            self._say("Its host is away, so it is kept. `longwatch outbox` can cancel it.")
        elif was_busy and mode == "queue":
            self._say(f"queued: {one_line(text)}")
        elif not was_busy:
            threading.Thread(target=self._explain_delays, daemon=True).start()

    def _explain_delays(self) -> None:
        with contextlib.suppress(LongwatchError):  # The stream reports an outage.
            if self._latest["branch"]:
                for delay in exchange.delays(self._client, self._id):
                    self._say(delay)
            elif (now := self._client.get(session_path(self._id)))["paused"]:
                self._latest = now
                self._say(exchange.pause_text(now))

    def _stop(self) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            path = session_path(self._id, "interrupt")
            if not self._client.post(path, by=operations.who(self._client))["stopped"]:
                left = exchange.work_left(self._client, self._id)
                self._say(left or "Nothing is running. Ctrl-D leaves.")

    def _stop_in_background(self) -> None:
        """Typing goes on meanwhile. A second press must not reach the next message."""

        def stop() -> None:
            try:
                self._stop()
            except LongwatchError as error:
                self._say(str(error))

        if self._is_busy and not (self._stopping and self._stopping.is_alive()):
            self._stopping = threading.Thread(target=stop, daemon=True)
            self._stopping.start()

    # What the session does

    def _recall(self) -> None:
        path, end = session_path(self._id, "turns"), self._snapshot["cursor"].partition("-")[0]
        page = self._client.get(path, order="newest", limit=TURNS_RECALLED, after=end)
        for turn in reversed(page["turns"]):
            for event in events_of(turn):
                self._print(event)
            self._note_printed(turn)

    def _follow(self) -> None:
        start_of_turn = self._snapshot["cursor"].partition("-")[0]
        try:
            for event in follow(self._client, self._id, start_of_turn, is_onlooker=True):
                self._print(event)
                self._track(event)
                if event["type"] in ("message", "turn", "choice_changed"):
                    with contextlib.suppress(LongwatchError):  # The stream reports an outage.
                        self._latest = self._client.get(session_path(self._id))
                    self._note_printed(event.get("turn"))
                    if event["type"] == "turn" and self._latest["paused"]:
                        self._say(exchange.pause_text(self._latest))
                self._prompt.refresh()
        except LongwatchError as error:
            self._gone = error
            self._prompt.close()

    def _note_printed(self, turn: Json | None) -> None:
        if turn and turn["id"] == self._latest["unseen"]:
            operations.mark_seen(self._client, self._id, turn)

    def _track(self, event: Json) -> None:
        if turn := event.get("turn"):
            if turn.get("status"):
                self._unanswered.difference_update(turn.get("message_ids", ()))
            if event["type"] == "turn":
                self._prompt.withdraw_all()
            if event["type"] == "turn" or turn.get("check") or check_facts.continues(turn):
                self._in_turn = "work" not in turn or turn["work"]["goes_on"]
                if not self._in_turn:
                    self._prompt.ring()
            elif not turn.get("status") and not turn.get("notice"):
                self._in_turn = True
            return
        self._in_turn = True
        if event["type"] in ("approval_decision", "approval_closed"):
            self._prompt.withdraw(event["approval_id"])
        elif event["type"] == "approval_request":
            approval = operations.waiting_request(self._client, self._id, event["approval_id"])
            if approval:
                self._print_blocks(self._blocks.finish())
                self._prompt.ask(decisions.Dialogue(approval))
                self._prompt.ring()

    def _print(self, event: Json) -> None:
        kind = event["type"]
        if kind == "text_delta":
            self._print_blocks(self._blocks.feed(event["text"]))
            return
        line = (
            "! the stream broke; starting again" if kind == "text_withdrawn" else trace_line(event)
        )
        if line or kind in ("turn", "message"):
            self._print_blocks(self._blocks.finish())
        if line:
            self._say(line)
        elif kind == "message":
            if drawn := draw_message(event["turn"]):
                self._prompt.print("\n" + drawn)
        elif kind == "turn" and (closing := ending(event["turn"]) or usage_text(event["turn"])):
            self._say(f"[{closing}]")

    def _print_blocks(self, blocks: list[str]) -> None:
        for block in blocks:
            self._prompt.print(markdown.render(block) + ("\n" if block.endswith("\n\n") else ""))

    def _say(self, text: str) -> None:
        self._prompt.print(styled(show_controls(text), "2", sys.stdout))
