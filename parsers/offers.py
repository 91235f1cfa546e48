"""What a CLI can do, and what can be chosen in it."""

import re
from enum import IntEnum

from msgspec import Struct


class Capabilities(Struct, frozen=True, kw_only=True):
    """What a CLI can do. Whatever it lacks is refused by name, and never imitated."""

    acknowledges: bool = False  # Its output shows that it has a message before it acts on it.
    steers: bool = False  # A message can join the turn that is running.
    resumes: bool = False  # A new process can go on with an earlier conversation.
    resumes_elsewhere: bool = False  # It can do so in another directory.
    forks: bool = False  # It can copy a conversation.
    changes_model: bool = False  # The model can be changed while the process runs.
    changes_mode: bool = False  # So can the permission mode.
    compacts: bool = False  # It carries out `/compact`.
    clears: bool = False  # It carries out `/clear`. For any other, we start a new conversation.
    takes_images: bool = False  # An image reaches the model. Any other is told the file's path.
    hands_off: bool = False  # Its own screen can be opened on the conversation.
    reports_cost: bool = False


class Freedom(IntEnum):
    """How much a permission mode or a sandbox lets an agent do unasked, from least to most."""

    READS = 0
    ASKS = 1  # It asks before it changes anything.
    EDITS = 2  # It changes the files of its own directory.
    JUDGES = 3  # A model decides what must be asked.
    ANYTHING = 4


class Choice(Struct, frozen=True, omit_defaults=True):
    """A model, a permission mode, a sandbox or a command."""

    id: str
    name: str = ""
    description: str = ""
    freedom: Freedom | None = None  # It is None for a model, or a mode that we do not know.


class Chosen(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings that can change while a process runs. None stands for the CLI's own default."""

    model: str | None = None
    permission_mode: str | None = None


class Offer(Struct, frozen=True, kw_only=True):
    """What a CLI offers. A parser starts with what is true of every version, and learns more."""

    capabilities: Capabilities = Capabilities()
    version: str = ""
    models: tuple[Choice, ...] = ()
    takes_any_model: bool = False  # The list holds only suggestions.
    modes: tuple[Choice, ...] = ()
    lists_every_mode: bool = False  # The modes are known without asking the CLI.
    plan_mode: str = ""  # This is the mode that `/plan` chooses. It is empty if there is none.
    sandboxes: tuple[Choice, ...] = ()
    commands: tuple[Choice, ...] = ()  # Their ids have no slash.
    defaults: Chosen = Chosen()  # A new conversation starts with these.


def is_older(version: str, oldest: tuple[int, ...]) -> bool:
    """An unknown version is not, and nor is a build from source, which calls itself 0.0.0."""
    numbers = tuple(map(int, re.findall(r"\d{1,9}", version)[: len(oldest)]))
    return any(numbers) and (*numbers, *[0] * len(oldest)) < oldest


class Window(Struct, frozen=True):
    """A period for which an account's usage is limited, and how much of it is used."""

    name: str  # It is for people, such as "5 hours" or "7 days".
    used_percent: float
    resets_at: float | None = None  # It is in epoch seconds.


class Work(Struct, frozen=True):
    """Something that goes on between turns, and is lost if the agent's process ends."""

    kind: str  # It is a noun for people, such as "command", "sub-agent", "timer" or "goal".
    subject: str = ""

    @property
    def is_sub_agent(self) -> bool:
        """Such work comes to an end, so a turn waits for it. A command may be a server."""
        return self.kind in ("sub-agent", "workflow")
