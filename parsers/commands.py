"""What we tell an agent, in the same words for every CLI."""

import re
from typing import NamedTuple

from msgspec import Struct, field

from .offers import Chosen
from .wire import Json

CLEARED = "The conversation starts afresh."  # This answers `/clear`, whoever carries it out.
# This is the fork point of a CLI that copies a conversation only as a whole, as it stands then.
WHOLE_CONVERSATION = "whole"
TOOLS_NAME = "longwatch"
_COMMAND = re.compile(r"\s*/([A-Za-z][\w:.-]{0,99})(?:\s|\Z)")


class NotSupportedError(ValueError):
    """This CLI cannot do what was asked."""


class Options(Struct, frozen=True, kw_only=True):
    """How one agent process is set up. Unset values leave the CLI's own settings alone."""

    cwd: str | None = None
    resume: str | None = None  # the CLI's id of the conversation to go on with
    model: str | None = None
    permission_mode: str | None = None
    sandbox: str | None = None
    system_prompt: str | None = None
    uploads: str | None = None  # a directory that the agent may read without asking
    extra_args: tuple[str, ...] = ()
    unattended: bool = False  # Every request would be allowed, so none needs to be made.
    # What a new conversation starts with, for a CLI that resumes with an earlier choice instead.
    defaults: Chosen | None = None
    # With this `Done.fork_point`, `resume` is left as it is, and a copy up to there goes on.
    fork_at: str | None = None
    # Whether the CLI may load the hooks, servers, plugins and commands that it finds in `cwd`.
    trusted: bool | None = None
    real_cwd: str | None = None  # This is `cwd` with its links followed.
    confined: bool = False  # Our walls replace the CLI's own, unless the user chose a sandbox.
    schema: str | None = None  # This comes from `Parser.schema_option`, and holds for every turn.
    tools: tuple[str, ...] = ()  # This command is an MCP server, to be known as `TOOLS_NAME`.

    @property
    def chosen(self) -> Chosen:
        return Chosen(model=self.model, permission_mode=self.permission_mode)


class Command(NamedTuple):
    name: str = ""  # It has no slash, and is empty if the text is no command.
    argument: str = ""


def command_in(text: str) -> Command:
    """The `/name` that a text starts with. A path such as `/usr/bin` is not one."""
    match = _COMMAND.match(text)
    return Command(match[1], text[match.end() :].strip()) if match else Command()


class Image(Struct, frozen=True):
    """One CLI wants an image's path and the other its bytes."""

    path: str
    mime: str
    data: bytes


class Prompt(Struct, frozen=True):
    id: str  # a UUID, which comes back in `MessageTaken` or `MessageRefused`
    text: str
    context: str = ""  # put before the text, apart from it, so that slash commands still work
    images: tuple[Image, ...] = ()
    schema: Json | None = None  # The context asks for it too, so a parser may ignore it.


class Decision(Struct, frozen=True):
    allow: bool
    reason: str = ""
    answers: dict[str, str] = field(default_factory=dict)  # by the text of the question
