"""What a session runs with: its own settings, over its project's, over its provider's."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from msgspec import UNSET, json
from msgspec.structs import replace

from longwatch.parsers import Choice, Offer
from longwatch.store.catalog import AgentRecord, Choices, Meta

from ..config.entries import check_entries
from ..config.keys import Config, Provider
from ..config.session_settings import SETTINGS, Value, over
from ..config.setting_structs import MAX_ENTRIES, SettingsChange
from ..errors import BadRequestError, CannotStartError, UnsupportedError

MAX_VARIABLES = 100
MAX_ENV_BYTES = 64 * 1024
MAX_CHOICES_NAMED = 40
RESERVED_PREFIX = "LONGWATCH_"  # An agent's processes are found by variables that start so.


def resolve(config: Config, meta: Meta, agent: str, provider_stamp: str) -> Provider | None:
    """It is None if the provider, given as "type/name", is no longer in the config."""
    kind, _, name = provider_stamp.partition("/")
    provider = config.providers.get(name)
    if not provider or provider.type != kind:
        return None
    if project := config.projects.get(meta.project):
        provider = project.adjust(provider, is_its_own=project.provider == name)
    return replace(
        provider,
        env=provider.env | meta.env,
        env_files={k: source for k, source in provider.env_files.items() if k not in meta.env},
        **over(provider, meta.settings_of(agent)),
    )


def require(config: Config, meta: Meta, agent: AgentRecord) -> Provider:
    if not (provider := resolve(config, meta, agent.name, agent.provider)):
        raise CannotStartError(f"the provider {agent.provider} is no longer in the config")
    return provider


def reviewer(config: Config, meta: Meta, agent: AgentRecord | None) -> str:
    """The provider that must approve of the session's work, if any. Only a worktree has a gate."""
    provider = meta.worktree and agent and resolve(config, meta, agent.name, agent.provider)
    return (provider.review if provider else None) or ""


def own_digest(meta: Meta, agent: str) -> str:
    """It changes with the session's own settings, and is empty if it has none."""
    own = meta.settings_of(agent), meta.env
    return _digest(json.encode(own, order="sorted")) if any(own) else ""


def was_started_with(recorded: str, meta: Meta, agent: str) -> bool:
    """Whether a run's record has the digest of these settings, in today's form or in 63275e3's."""
    own = meta.settings_by_agent.get(agent)
    names = "model", "permission_mode", "sandbox", "mode_before_plan"
    chosen = own and f"AgentSettings({', '.join(f'{k}={own.get(k)!r}' for k in names)})"
    earlier = f"({meta.approvals!r}, {sorted(meta.env.items())!r}, {chosen or None})"
    return recorded == own_digest(meta, agent) or (
        not meta.settings and recorded == _digest(earlier.encode())
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def apply(change: SettingsChange, meta: Meta, agent: str) -> Meta:
    before = meta.settings_of(agent)
    for name, value in change.given.items():
        if (choices := SETTINGS[name].choices) and value not in (None, *choices):
            known = ", ".join(map(str, choices))
            raise BadRequestError(f"{name} cannot be {value!r}; the choices are {known}")
        if SETTINGS[name].effect and value is not None:
            value = _extended(name, before.get(name, ()), value)
        meta = meta.with_settings(
            agent if SETTINGS[name].scope == "agent" else None, **{name: value}
        )
    after = meta.settings_of(agent)
    if after.get("permission_mode") != before.get("permission_mode"):
        meta = meta.with_settings(agent, mode_before_plan=None)
    if after.get("sandbox") != before.get("sandbox"):
        meta = replace(meta, grants=())  # They were given for what the old sandbox would allow.
    if change.env is not UNSET:
        merged = {} if change.env is None else meta.env | change.env
        meta = replace(meta, env={k: value for k, value in merged.items() if value is not None})
        _check_environment(meta.env)
    return meta


def _extended(name: str, entries: Value, more: Sequence[str]) -> tuple[str, ...] | None:
    try:
        check_entries(SETTINGS[name].metavar, more)
    except ValueError as error:
        raise BadRequestError(f"{name}: {error}") from None
    merged = tuple(dict.fromkeys((*(entries if isinstance(entries, tuple) else ()), *more)))
    if len(merged) > MAX_ENTRIES:
        raise BadRequestError(f"{name}: a session can have at most {MAX_ENTRIES} of its own")
    return merged or None


def mode_after_plan(own: Choices, configured: Provider, offer: Offer) -> Value | None:
    """The mode from before `/plan`, or else the config's or the CLI's own."""
    mode = own.get("mode_before_plan") or None
    if not mode and configured.permission_mode == offer.plan_mode:
        others = (choice.id for choice in offer.modes if choice.id != offer.plan_mode)
        usual = offer.defaults.permission_mode
        mode = usual if usual not in (None, offer.plan_mode) else next(others, None)
    return mode


def choices_for(setting: str, offer: Offer) -> tuple[Choice, ...]:
    return tuple(getattr(offer, SETTINGS[setting].offered_as))


def needs_survey(setting: str, offer: Offer) -> bool:
    """Whether only the CLI itself can say which values are good."""
    is_known = {"model": offer.takes_any_model, "permission_mode": offer.lists_every_mode}
    return not is_known.get(setting, True)


def is_offered(setting: str, value: str, offer: Offer) -> bool:
    is_free = setting == "model" and offer.takes_any_model
    return is_free or any(choice.id == value for choice in choices_for(setting, offer))


def check(setting: str, value: str, provider_name: str, offer: Offer) -> None:
    if is_offered(setting, value, offer):
        return
    what = SETTINGS[setting].words
    if not (choices := choices_for(setting, offer)):
        raise UnsupportedError(f"not supported: {provider_name} has no choice of {what}")
    raise BadRequestError(
        f"{provider_name} has no {what} {value!r}; the choices are {name_choices(choices)}"
    )


def name_choices(choices: tuple[Choice, ...]) -> str:
    named = ", ".join(choice.id for choice in choices[:MAX_CHOICES_NAMED])
    more = len(choices) - MAX_CHOICES_NAMED
    return f"{named}, and {more:,} more that `longwatch providers` lists" if more > 0 else named


def _check_environment(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
            # A mistyped NAME=VALUE may have put a secret into the name.
            shown = re.split(r"[=:\s]", name)[0][:40]
            raise BadRequestError(
                f"env: the name that starts with {shown!r} must be letters, digits and underscores"
            )
        if name.startswith(RESERVED_PREFIX):
            raise BadRequestError(f"env: {name} is longwatch's own, and cannot be set")
        if "\0" in value:
            raise BadRequestError(f"env: the value of {name} has a NUL character")
    size = sum(len(f"{name}={value}".encode()) for name, value in env.items())
    if len(env) > MAX_VARIABLES or size > MAX_ENV_BYTES:
        limit = f"{MAX_VARIABLES} variables, of {MAX_ENV_BYTES:,} bytes in all"
        raise BadRequestError(f"env: a session can have at most {limit}")
