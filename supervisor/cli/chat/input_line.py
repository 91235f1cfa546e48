"""The input line of `longwatch chat`, and whom its keys are for.

Keys go to a draft, which Enter sends. When an agent asks something, the prompt waits for a pause in
the typing, prints the request, and only then puts the draft aside. So a request is decided by keys
that were pressed while it was on the screen, and by no others. The draft comes back afterwards.
"""

import asyncio
import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import Application, get_app, in_terminal
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.utils import is_dumb_terminal

from ...wording.text import one_line
from ..conversation import decisions, keyboard
from ..conversation.decisions import Dialogue
from ..output.terminal import styled
from .slash_commands import Completer

REDRAW_SECONDS = 0.05
# Arrow keys and Alt-combinations also start with Esc, so it counts only if nothing follows it for
# these two times together.
SEQUENCE_SECONDS = 0.05
COMBINATION_SECONDS = 0.4
CANDIDATES_SHOWN = 100


class ChatPrompt:
    """Owns the terminal, the draft and the waiting requests.

    `open`, `read` and `offer` are for the main thread. The others may be called from any thread.
    """

    def __init__(
        self,
        history: Path,
        progress: Callable[[], list[str]],
        completer: Completer,
        on_escape: Callable[[], None],
        on_typing: Callable[[], None],
    ) -> None:
        """`progress` gives the lines that are redrawn above the cursor. No callback may block."""
        self._progress, self._completer, self._on_escape = progress, completer, on_escape
        self._offered = Document()  # The next line starts with this.
        self._screen = sys.stdout
        self._unprinted: deque[str] = deque()
        self._requests: dict[str, Dialogue] = {}  # By approval id, oldest first.
        self._shown: Dialogue | None = None  # The request that keys go to, if not to the draft.
        self._put_aside = Document()
        self._last_key = 0.0
        self._is_closed = False
        self._wake: Callable[[], object] = lambda: None
        history.touch(0o600)
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        # An Enter that comes just before a request may be meant for it, so it sends no draft.
        keys.add("enter", filter=Condition(lambda: self._is_about_to_ask))(self._note_key)
        keys.add("escape", filter=~is_searching)(self._escape)
        keys.add("tab", filter=~is_searching)(self._complete)
        self._session: PromptSession[str] = PromptSession(
            self._above_cursor,
            history=FileHistory(history),
            key_bindings=keys,
            erase_when_done=True,
            reserve_space_for_menu=0,
        )
        self._session.app.min_redraw_interval = REDRAW_SECONDS
        self._session.app.ttimeoutlen = SEQUENCE_SECONDS
        self._session.app.timeoutlen = COMBINATION_SECONDS
        self._session.default_buffer.on_text_changed += self._notice_command
        self._session.default_buffer.on_text_changed += self._note_key
        self._session.default_buffer.on_text_changed += lambda draft: (
            on_typing() if draft.text and not draft.text.startswith("/") else None
        )
        self._session.default_buffer.on_cursor_position_changed += self._note_key

    @property
    def draft(self) -> str:
        """The text that was put aside for a request, and has not come back yet."""
        return self._put_aside.text

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        try:
            with patch_stdout(raw=True):  # This is for the notes that other modules print.
                yield
        finally:
            self._flush()

    def read(self) -> tuple[str, Dialogue | None]:
        """A line, and the request that it answers. Ctrl-C and Ctrl-D raise, as `input` does."""
        self._flush()
        draft = self._take_draft() if self._is_shown_withdrawn else self._offered
        self._offered = Document()
        line = asyncio.run(self._read_line(draft))
        self._note_key()
        return line, self._shown

    def offer(self, text: str) -> bool:
        """Start the next line with this text, unless other keys would be mixed with it."""
        keys = get_typeahead(self._session.app.input)
        store_typeahead(self._session.app.input, keys)
        if keys or keyboard.has_input(0) or self._shown:
            return False
        self._offered = Document(text)
        return True

    def print(self, text: str) -> None:
        self._unprinted.append(text)
        self.refresh()

    def ring(self) -> None:
        """The bell moves no cursor, so it need not wait for a redraw."""
        with contextlib.suppress(OSError):
            if self._screen.isatty():
                os.write(self._screen.fileno(), b"\a")

    def ask(self, dialogue: Dialogue) -> None:
        self._requests.setdefault(dialogue.approval["id"], dialogue)
        self.refresh()

    def withdraw(self, approval_id: str) -> None:
        self._requests.pop(approval_id, None)
        self.refresh()

    def withdraw_all(self) -> None:
        self._requests.clear()
        self.refresh()

    def close(self) -> None:
        """Make `read` end as it does after Ctrl-D."""
        self._is_closed = True
        self.refresh()

    def refresh(self) -> None:
        # Between two lines no loop is running. The next one starts with a look at everything.
        with contextlib.suppress(RuntimeError):
            self._wake()

    async def _read_line(self, draft: Document) -> str:
        loop, news = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(news.set)
        updating = asyncio.create_task(self._keep_up(news))
        try:
            return await self._session.prompt_async(default=draft)
        finally:
            updating.cancel()

    async def _keep_up(self, news: asyncio.Event) -> None:
        """Runs between keys, in their thread, so no key can come in the middle of a change."""
        app = get_app()
        while _is_reading(app):
            news.clear()
            if self._is_closed:
                app.exit(exception=EOFError)
                return
            # The rest of an answer that is being typed must not join the draft, or send it.
            is_answering = self._session.default_buffer.text and not self._has_paused
            if self._is_shown_withdrawn and not is_answering:
                self._return_to_draft()
            if self._unprinted or self._request_to_show:
                async with in_terminal():
                    self._flush()
                    if request := self._request_to_show:
                        self._show(app, request)
            app.invalidate()
            await asyncio.sleep(REDRAW_SECONDS)
            if not (self._is_shown_withdrawn or self._is_about_to_ask):
                await news.wait()

    @property
    def _has_paused(self) -> bool:
        is_quiet = time.monotonic() - self._last_key >= decisions.PAUSE_SECONDS
        return is_quiet and not keyboard.has_input(0)  # On a busy host, keys may wait unread.

    @property
    def _is_about_to_ask(self) -> bool:
        return self.has_requests and not self._shown

    @property
    def _is_shown_withdrawn(self) -> bool:
        return self._shown is not None and self._shown.approval["id"] not in self._requests

    @property
    def _request_to_show(self) -> Dialogue | None:
        if self._shown or not self._has_paused:
            return None
        return next(iter(self._requests.copy().values()), None)

    def _show(self, app: Application[object], request: Dialogue) -> None:
        if not _is_reading(app):
            return
        if not request.approval["questions"]:
            self._unprinted.append(decisions.describe(request.approval, self._screen))
            self._flush()
        with app.input.raw_mode():  # Keys that came while it was being printed go to the draft.
            app.key_processor.feed_multiple(app.input.read_keys())
            app.key_processor.process_keys()
        if not _is_reading(app):
            return
        buffer = self._session.default_buffer
        self._shown, self._put_aside = request, buffer.document
        buffer.reset()
        if is_dumb_terminal():  # It cannot redraw the prompt.
            print(request.prompt, end="", file=self._screen, flush=True)

    def _return_to_draft(self) -> None:
        buffer = self._session.default_buffer
        if buffer.text:
            unused = f"That request is no longer waiting. Not used: {one_line(buffer.text)}"
            self._unprinted.append(styled(unused, "2", self._screen))
        buffer.reset(self._take_draft())

    def _take_draft(self) -> Document:
        draft, self._put_aside, self._shown = self._put_aside, Document(), None
        return draft

    def _above_cursor(self) -> ANSI:
        remark = ""
        if self._is_about_to_ask:
            remark = "The agent asks something. It is shown when you pause."
        elif self.draft:
            remark = "Your draft is put aside, and will come back."
        lines = self._progress() + ([styled(remark, "2", self._screen)] if remark else [])
        return ANSI("\n".join([*lines, self._shown.prompt if self._shown else "> "]))

    def _escape(self, event: KeyPressEvent) -> None:
        if len(event.app.key_processor.key_buffer) == 1:  # Otherwise it began an unbound key.
            self._on_escape()

    def _notice_command(self, _: object) -> None:
        if self._session.default_buffer.text == "/":
            self._completer.prepare()

    def _complete(self, event: KeyPressEvent) -> None:
        """The choices are printed. A menu would give Enter and Esc a second meaning."""
        typed = event.current_buffer.document.text_before_cursor
        if not typed.startswith("/"):
            return
        self._completer.prepare()
        found = [word for word in self._completer.candidates(typed) if word.isprintable()]
        shared = os.path.commonprefix(found) + " " * (len(found) == 1)  # noqa: RUF071
        if addition := shared[len(typed.rpartition(" ")[2]) :]:
            event.current_buffer.insert_text(addition)
            return
        listed = found[:CANDIDATES_SHOWN]
        if len(found) > len(listed):
            listed.append(f"and {len(found) - len(listed):,} more")
        if self._completer.is_incomplete:
            listed.append("(the agents are still being asked for more)")
        if listed:
            self.print(styled("  ".join(listed), "2", self._screen))

    def _note_key(self, _: object = None) -> None:
        self._last_key = time.monotonic()

    def _flush(self) -> None:
        while self._unprinted:
            print(self._unprinted.popleft(), file=self._screen)
        self._screen.flush()


def _is_reading(app: Application[object]) -> bool:
    return app.is_running and not app.is_done
