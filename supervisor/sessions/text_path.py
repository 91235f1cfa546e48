"""The short cut for plain text, which is nearly all of an agent's output.

A step of a session takes its lock, looks at its files and consults the table of states. That costs
several times as much as the few words of a delta, and with 200 agents streaming it would need more
than a core. But text that is added to an open turn changes nothing that the table looks at, and
needs no sync. So the task that watches all spools stores such text itself, and wakes the session's
task only for anything else.
"""

from collections.abc import Callable

from .agent_run import AgentRun


class TextPath:
    def __init__(
        self,
        *,
        is_free: Callable[[], bool],
        on_text: Callable[[], None],
        on_other: Callable[[Exception | None], None],
    ) -> None:
        """`is_free` says that nothing else is using the session's files."""
        self._is_free, self._on_text, self._on_other = is_free, on_text, on_other

    def on_output(self, run: AgentRun) -> None:
        try:
            if self._is_free() and run.store_without_waiting():
                self._on_text()
            else:
                self._on_other(None)
        except Exception as error:  # The caller serves all sessions, so it must not see this.
            self._on_other(error)
