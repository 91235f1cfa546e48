"""What a session runs with: its own settings, over its project's, over its provider's."""

import hashlib
import re
from collections.abc import Mapping
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from longwatch.parsers import Choice, Offer
from longwatch.store.catalog import AgentRecord, AgentSettings, Approvals, Meta

from ..config.keys import Config, Provider
from ..errors import BadRequestError, CannotStartError, UnsupportedError

MAX_VARIABLES = 100
MAX_ENV_BYTES = 64 * 1024
MAX_CHOICES_NAMED = 40
RESERVED_PREFIX = "LONGWATCH_"  # An agent's processes are found by variables that start so.

AgentSetting = Literal["model", "permission_mode", "sandbox"]
AGENT_SETTINGS: tuple[AgentSetting, ...] = ("model", "permission_mode", "sandbox")


class Change(Struct, frozen=True, kw_only=True):
    """None gives a setting back to the project and the provider, and takes a variable away."""

    model: str | UnsetType | None = UNSET
    permission_mode: str | UnsetType | None = UNSET
    sandbox: str | UnsetType | None = UNSET
    approvals: Approvals | UnsetType | None = UNSET
    env: Mapping[str, str | None] | UnsetType | None = UNSET

    @property
    def choices(self) -> dict[AgentSetting, str]:
        """The values that the agent must offer."""
        return {name: value for name in AGENT_SETTINGS if (value := getattr(self, name))}

    @property
    def takes_back_a_choice(self) -> bool:
        return self.model is None or self.permission_mode is None


def resolve(config: Config, meta: Meta, agent: str, provider_stamp: str) -> Provider | None:
    """It is None if the provider, given as "type/name", is no longer in the config."""
    kind, _, name = provider_stamp.partition("/")
    provider = config.providers.get(name)
    if not provider or provider.type != kind:
        return None
    if project := config.projects.get(meta.project):
        provider = project.adjust(provider, is_its_own=project.provider == name)
    own = meta.settings_of(agent)
    chosen = {name: value for name in AGENT_SETTINGS if (value := getattr(own, name))}
    return replace(
        provider,
        approvals=meta.approvals or provider.approvals,
        env=provider.env | meta.env,
        env_files={k: source for k, source in provider.env_files.items() if k not in meta.env},
        **chosen,
    )


def require(config: Config, meta: Meta, agent: AgentRecord) -> Provider:
    if not (provider := resolve(config, meta, agent.name, agent.provider)):
        raise CannotStartError(f"the provider {agent.provider} is no longer in the config")
    return provider


def own_digest(meta: Meta, agent: str) -> str:
    """It changes with the session's own settings, and is empty if it has none."""
    own = meta.approvals, sorted(meta.env.items()), meta.settings_by_agent.get(agent)
    return hashlib.sha256(repr(own).encode()).hexdigest()[:16] if any(own) else ""


def apply(change: Change, meta: Meta, agent: str) -> Meta:
    given = {name: value for name, value in asdict(change).items() if value is not UNSET}
    before = meta.settings_of(agent)
    own = replace(before, **{name: given[name] for name in AGENT_SETTINGS if name in given})
    if own.permission_mode != before.permission_mode:
        own = replace(own, mode_before_plan=None)
    if own.sandbox != before.sandbox:
        meta = replace(meta, grants=())  # They were given for what the old sandbox would allow.
    if "env" in given:
        merged = {} if given["env"] is None else meta.env | given["env"]
        meta = replace(meta, env={k: value for k, value in merged.items() if value is not None})
        _check_environment(meta.env)
    meta = replace(meta, approvals=given.get("approvals", meta.approvals))
    return meta.with_settings(agent, own)


def leave_plan(own: AgentSettings, configured: Provider, offer: Offer) -> AgentSettings:
    """Back to the mode from before `/plan`, or else to the config's or the CLI's own."""
    mode = own.mode_before_plan or None
    if not mode and configured.permission_mode == offer.plan_mode:
        others = (choice.id for choice in offer.modes if choice.id != offer.plan_mode)
        usual = offer.defaults.permission_mode
        mode = usual if usual not in (None, offer.plan_mode) else next(others, None)
    return replace(own, permission_mode=mode, mode_before_plan=None)


def choices_for(setting: AgentSetting, offer: Offer) -> tuple[Choice, ...]:
    return {"model": offer.models, "permission_mode": offer.modes, "sandbox": offer.sandboxes}[
        setting
    ]


def needs_survey(setting: AgentSetting, offer: Offer) -> bool:
    """Whether only the CLI itself can say which values are good."""
    is_known = {"model": offer.takes_any_model, "permission_mode": offer.lists_every_mode}
    return not is_known.get(setting, True)


def is_offered(setting: AgentSetting, value: str, offer: Offer) -> bool:
    is_free = setting == "model" and offer.takes_any_model
    return is_free or any(choice.id == value for choice in choices_for(setting, offer))


def check(setting: AgentSetting, value: str, provider_name: str, offer: Offer) -> None:
    if is_offered(setting, value, offer):
        return
    what = setting.replace("_", " ")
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
