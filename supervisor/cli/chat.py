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

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.patch_stdout import patch_stdout

from ..errors import BadRequestError, LongwatchError
from ..text import inert, one_line, unfold
from . import asking, deciding, markdown
from .client import Client, Json, session_path
from .printer import quoted
from .reconnect import follow, retrying
from .terminal import ending, styled, trace_line, usage_text

TURNS_RECALLED = 6
HELP = """\
Enter sends; during a turn, the message is queued. Alt-Enter starts a new line.
Ctrl-C stops the turn. Ctrl-D leaves, and the turn goes on.
/steer TEXT   put a message into the running turn
/attach FILE  attach a file to the next message
/agent NAME   switch to another agent, such as codex
/reset        make the agents forget the conversation
Any other /command goes to the agent."""


class Chat:
    def __init__(self, client: Client, snapshot: Json) -> None:
        self._client, self._snapshot, self._id = client, snapshot, snapshot["id"]
        self._blocks = markdown.Blocks()
        self._dialogues: list[deciding.Dialogue] = []
        self._unanswered: set[str] = set()
        self._in_turn = snapshot["state"] != "idle"
        self._attachments: list[str] = []
        self._gone: LongwatchError | None = None
        history = client.config_file.state_dir / "chat-history"
        history.touch(0o600)
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._prompt: PromptSession[str] = PromptSession(
            self._above_cursor,
            history=FileHistory(history),
            key_bindings=keys,
            erase_when_done=True,
            reserve_space_for_menu=0,
        )
        self._prompt.app.min_redraw_interval = 0.05

    def run(self) -> None:
        snapshot = self._snapshot
        self._say(f"session {self._id} · {snapshot['provider']} · {snapshot['cwd']} · /help")
        self._recall()
        with patch_stdout(raw=True):
            threading.Thread(target=self._follow, daemon=True).start()
            while not self._gone:
                try:
                    try:
                        self._obey(self._prompt.prompt())
                    except KeyboardInterrupt:
                        self._stop()
                except EOFError:
                    break
                except LongwatchError as error:
                    self._say(str(error))
        if self._gone:
            raise self._gone
        doing = "The turn goes on. " if self._is_busy else ""
        self._say(f"{doing}Come back with: longwatch chat {self._id}")

    @property
    def _is_busy(self) -> bool:
        return self._in_turn or bool(self._unanswered)

    def _above_cursor(self) -> ANSI:
        room = max(1, shutil.get_terminal_size().lines - 8)
        growing = self._blocks.open
        lines = markdown.render(growing).split("\n")[-room:] if growing.strip() else []
        if dialogues := self._dialogues:
            return ANSI("\n".join([*lines, dialogues[0].prompt]))
        if self._is_busy:
            lines.append(styled("working… Ctrl-C stops", "2", sys.stdout))
        return ANSI("\n".join([*lines, "> "]))

    # What the person types

    def _obey(self, line: str) -> None:
        command, _, rest = line.strip().partition(" ")
        if dialogues := self._dialogues:
            if decision := dialogues[0].take(line):
                approval_id = dialogues[0].approval["id"]
                deciding.decide(self._client, self._id, approval_id, **decision)
                self._drop_dialogue(approval_id)
        elif command == "/help":
            self._say(HELP)
        elif command in ("/quit", "/exit"):
            raise EOFError
        elif command == "/attach":
            self._attach(rest)
        elif command == "/agent":
            switched = self._client.post(session_path(self._id, "agent"), name=rest.strip())
            self._say(f"now talking to {switched['agent']} ({switched['provider']})")
        elif command == "/reset":
            self._client.post(session_path(self._id, "reset"))
        elif command:
            self._send(*((rest, "steer") if command == "/steer" else (line, "queue")))

    def _attach(self, typed: str) -> None:
        try:
            names = [typed] if os.path.exists(typed) else shlex.split(typed)
        except ValueError as error:
            raise BadRequestError(f"cannot read those file names: {error}") from None
        self._attachments += asking.upload(self._client, self._id, names)
        self._say(f"{len(self._attachments)} file(s) will go with the next message")

    def _send(self, text: str, mode: str) -> None:
        message_id, was_busy = os.urandom(8).hex(), self._is_busy
        self._unanswered.add(message_id)
        try:
            asking.send(
                self._client,
                self._id,
                message_id,
                text=text,
                mode=mode,
                attachments=self._attachments,
            )
        except BaseException:
            self._unanswered.discard(message_id)
            raise
        self._attachments = []
        if was_busy and mode == "queue":
            self._say(f"queued: {one_line(text)}")

    def _stop(self) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            path = session_path(self._id, "interrupt")
            if not self._client.post(path, by=deciding.who())["stopped"]:
                self._say("Nothing is running. Ctrl-D leaves.")

    # What the session does

    def _recall(self) -> None:
        path, end = session_path(self._id, "turns"), self._snapshot["cursor"].partition("-")[0]
        page = self._client.get(path, order="newest", limit=TURNS_RECALLED, after=end)
        for turn in reversed(page["turns"]):
            if turn["role"] == "assistant":
                for event in unfold(turn):
                    self._print(event)
            self._print(
                {"type": "turn" if turn["role"] == "assistant" else "message", "turn": turn}
            )

    def _follow(self) -> None:
        start_of_turn = self._snapshot["cursor"].partition("-")[0]
        try:
            for event in follow(self._client, self._id, start_of_turn, patience=math.inf):
                self._print(event)
                self._track(event)
                self._prompt.app.invalidate()
        except LongwatchError as error:
            self._gone = error
            if loop := self._prompt.app.loop:
                loop.call_soon_threadsafe(lambda: self._prompt.app.exit(exception=EOFError))

    def _track(self, event: Json) -> None:
        if turn := event.get("turn"):
            if turn.get("status"):
                self._unanswered.difference_update(turn.get("message_ids", ()))
            if event["type"] == "turn":
                self._in_turn, self._dialogues = False, []
            elif not turn.get("status") and not turn.get("notice"):
                self._in_turn = True
            return
        self._in_turn = True
        if event["type"] in ("approval_decision", "approval_closed"):
            self._drop_dialogue(event["approval_id"])
        elif event["type"] == "approval_request":
            snapshot = retrying(self._client, lambda: self._client.get(session_path(self._id)))
            for approval in snapshot["approvals"]:
                if approval["id"] == event["approval_id"]:
                    self._ask(deciding.Dialogue(approval))

    def _ask(self, dialogue: deciding.Dialogue) -> None:
        self._dialogues = [*self._dialogues, dialogue]
        if len(self._dialogues) == 1:
            self._introduce(dialogue)

    def _drop_dialogue(self, approval_id: str) -> None:
        before = self._dialogues
        self._dialogues = [item for item in before if item.approval["id"] != approval_id]
        if self._dialogues and self._dialogues[0] is not before[0]:
            self._introduce(self._dialogues[0])

    def _introduce(self, dialogue: deciding.Dialogue) -> None:
        """One at a time, so that the request above the prompt is the one that is being decided."""
        self._print_blocks(self._blocks.finish())
        if not dialogue.approval["questions"]:
            print(styled(deciding.describe(dialogue.approval), "33", sys.stdout), flush=True)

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
            print("\n" + styled(quoted(event["turn"]), "1", sys.stdout), flush=True)
        elif kind == "turn" and (
            closing := ending(event["turn"]) or usage_text(event["turn"].get("usage"))
        ):
            self._say(f"[{closing}]")

    def _print_blocks(self, blocks: list[str]) -> None:
        for block in blocks:
            print(markdown.render(block) + ("\n" if block.endswith("\n\n") else ""), flush=True)

    def _say(self, text: str) -> None:
        print(styled(inert(text), "2", sys.stdout), flush=True)
