"""The slash commands of `longwatch chat`: their help, and how Tab completes them."""

import contextlib
import threading
from collections.abc import Callable

from ...client.transport import Json, host_path
from ...config.host_names import split
from ...errors import LongwatchError
from ..connection import Client

OWN = ("/steer", "/attach", "/agent", "/diff", "/land", "/reset", "/help", "/quit", "/exit")
COMMON = ("/model", "/plan", "/compact", "/clear")  # These are messages, which the daemon handles.
HELP = """\
Enter sends; during a turn, the message is queued. Alt-Enter starts a new line.
Esc or Ctrl-C stops the turn. Ctrl-D leaves, and the turn goes on.
/model [NAME]  show the models, or choose one; `reset` goes back to the config's
/plan [off]    enter plan mode, or leave it
/compact       have the agent shorten what it remembers
/clear         start this agent's conversation afresh
/steer TEXT    put a message into the running turn
/attach FILE   attach a file to the next message
/agent [NAME]  list the session's agents, or switch to another
/diff [PATH]   show what the session has changed
/land [TEXT]   put its work into the merge queue, with this commit message
/reset         make all its agents forget the conversation
/quit          leave
Tab completes commands. Any other /command goes to the agent, and so does one of
ours with a second slash, such as //help."""


class Completer:
    """Owns what the agents offer. It is fetched in a thread, since a CLI may have to be started."""

    def __init__(self, client: Client, session: Callable[[], Json]) -> None:
        self._client, self._session = client.patient(is_quiet=True), session
        self._providers: dict[str, Json] = {}
        self._fetching: threading.Thread | None = None

    @property
    def is_incomplete(self) -> bool:
        return not self._providers and self._is_fetching

    @property
    def _is_fetching(self) -> bool:
        return bool(self._fetching and self._fetching.is_alive())

    def prepare(self) -> None:
        """A command is being typed. A chat in which none is typed starts no CLI for this."""
        if not self._is_fetching:
            self._fetching = threading.Thread(target=self._fetch, daemon=True)
            self._fetching.start()

    def candidates(self, typed: str) -> list[str]:
        """The words that the last word of `typed` may be the start of."""
        *before, word = typed.split(" ")
        return sorted({choice for choice in self._choices(before) if choice.startswith(word)})

    def _choices(self, before: list[str]) -> list[str]:
        session = self._session()
        offer = self._providers.get(session["provider"].partition("/")[2], {})
        match [*filter(None, before)]:
            case []:
                theirs = [f"/{command['id']}" for command in offer.get("commands", ())]
                return [*OWN, *COMMON, *(f"/{name}" if name in OWN else name for name in theirs)]
            case ["/model"]:
                return ["reset", *(model["id"] for model in offer.get("models", ()))]
            case ["/plan"]:
                return ["on", "off"]
            case ["/agent"]:
                installed = [name for name, item in self._providers.items() if item["installed"]]
                return [*installed, *(agent["name"] for agent in session["agents"])]
        return []

    def _fetch(self) -> None:
        with contextlib.suppress(LongwatchError):  # Our own commands are still completed.
            path = host_path(split(self._session()["id"])[0], "providers")
            listed = self._client.get(path)["providers"]
            self._providers = {provider["name"]: provider for provider in listed}
