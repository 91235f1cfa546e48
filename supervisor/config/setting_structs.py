"""The structs that have a field for each row of the table of settings."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from .session_settings import SETTINGS, SessionSettings, Setting

Word = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]  # fit for a command line or an environment
Label = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
MAX_ENTRIES = 100
Entry = Annotated[str, Meta(min_length=1, max_length=1000, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Entries = Annotated[tuple[Entry, ...], Meta(max_length=MAX_ENTRIES)]


def _struct(name: str, field_of: Callable[[Setting], tuple[Any, object]]) -> Any:
    fields = [(setting.name, *field_of(setting)) for setting in SETTINGS.values()]
    return defstruct(name, fields, module=__name__, frozen=True, kw_only=True)


def _kind(setting: Setting) -> Any:
    if setting.effect:
        return Entries
    return setting.kind if setting.choices else Word | None


def _any_word(setting: Setting) -> Any:
    """A wrong word is let in, so that its refusal can name the choices."""
    return Entries if setting.effect else bool if setting.is_switch else Label


if TYPE_CHECKING:  # The type checker cannot follow `defstruct`, and sees the table itself.
    WithDefaults = SessionSettings
    Optionally = SessionSettings
    AsGiven = SessionSettings
    _Changes = SessionSettings
else:
    WithDefaults = _struct("WithDefaults", lambda each: (_kind(each), each.default))
    Optionally = _struct("Optionally", lambda each: (_kind(each) | None, None))
    AsGiven = _struct("AsGiven", lambda each: (_any_word(each) | None, None))
    _Changes = _struct("_Changes", lambda each: (_any_word(each) | UnsetType | None, UNSET))


class SettingsChange(_Changes, Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left out stays, and a list is added to. Null takes the session's own value back."""

    env: dict[str, str | None] | UnsetType | None = UNSET  # It is merged, and null removes.

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name in SETTINGS if (value := getattr(self, name)) is not UNSET}

    @property
    def choices(self) -> dict[str, str]:
        """The values that the agent must offer."""
        return {k: value for k, value in self.given.items() if value and SETTINGS[k].offered_as}

    @property
    def takes_back_a_choice(self) -> bool:
        return self.model is None or self.permission_mode is None
