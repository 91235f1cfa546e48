"""What we tell an agent, in the same words for every CLI."""

from msgspec import Struct, field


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


class Decision(Struct, frozen=True):
    allow: bool
    reason: str = ""
    answers: dict[str, str] = field(default_factory=dict)  # by the text of the question
