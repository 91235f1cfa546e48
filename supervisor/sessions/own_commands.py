"""The commands that longwatch answers itself, so that they mean the same with every agent.

They are ordinary messages. So every transport has them, they keep their place in the queue, and
they are in the transcript. Carrying one out twice, as a crash can cause, gives the same settings.
"""

from typing import NamedTuple

from msgspec.structs import replace

from longwatch.parsers import PARSERS
from longwatch.parsers.commands import CLEARED, Command, command_in
from longwatch.store.catalog import AgentRecord, Meta

from ..config.keys import Config
from ..config.setting_structs import SettingsChange
from ..errors import BadRequestError, UnsupportedError
from . import settings
from .offer_records import KnownOffer

MAX_MODEL_CHARS = 200
RESET = "reset"  # `/model reset` goes back to the config's model.
LEAVE_PLAN = Command("plan", "off")


class Result(NamedTuple):
    meta: Meta
    answer: str
    clears: bool = False


def find(text: str, provider_stamp: str) -> Command | None:
    command = command_in(text)
    if command.name == "clear":
        parser = PARSERS.get(provider_stamp.partition("/")[0])
        return None if parser and parser.capabilities.clears else command
    return command if command.name in ("model", "plan") else None


def must_queue(text: str) -> bool:
    """These change the conversation itself, so none can join a turn."""
    return command_in(text).name in ("model", "plan", "clear", "compact")


def is_housekeeping(text: str) -> bool:
    """These are about the conversation, and do none of its work."""
    return must_queue(text) or command_in(text).name in ("context", "cost", "usage", "status")


def carry_out(
    command: Command, config: Config, meta: Meta, agent: AgentRecord, known: KnownOffer
) -> Result:
    """It changes nothing itself. Raises `BadRequestError` for what cannot be done."""
    if command.name == "model":
        return _model(command.argument, config, meta, agent, known)
    if command.name == "plan":
        return _plan(command.argument, config, meta, agent, known)
    if command.argument:
        raise BadRequestError("/clear takes nothing after it")
    return Result(meta, CLEARED, clears=True)


def model_change(name: str) -> SettingsChange:
    if len(name) > MAX_MODEL_CHARS or " " in name or not name.isprintable():
        raise BadRequestError(f"/model takes one model's name, `{RESET}`, or nothing")
    return SettingsChange(model=None if name == RESET else name)


def _model(name: str, config: Config, meta: Meta, agent: AgentRecord, known: KnownOffer) -> Result:
    if name:
        change = model_change(name)
        known.check(change)
        meta = settings.apply(change, meta, agent.name)
    model, offer = settings.require(config, meta, agent).model, known.offer
    usual = f", `{offer.defaults.model}`" if offer.defaults.model else ""
    current = f"`{model}`" if model else f"the default of {known.name}{usual}"
    if name:
        return Result(meta, f"The model is now {current}.")
    if offer.models:
        more = ", or any other that it knows" if offer.takes_any_model else ""
        choices = f"The choices are {settings.name_choices(offer.models)}{more}."
    elif known.error:
        choices = f"The choices are not known: {known.error}"
    else:
        choices = f"{known.name} lists no others."
    return Result(meta, f"The model is {current}. {choices}")


def _plan(word: str, config: Config, meta: Meta, agent: AgentRecord, known: KnownOffer) -> Result:
    if word not in ("", "on", "off"):
        raise BadRequestError("/plan takes `on`, `off` or nothing; send the task after it, apart")
    if not (plan := known.offer.plan_mode):
        if known.error:
            raise BadRequestError(f"the modes of {known.name} are not known: {known.error}")
        raise UnsupportedError(f"not supported: {known.name} has no plan mode")
    own = meta.settings_of(agent.name)
    is_planning = settings.require(config, meta, agent).permission_mode == plan
    if word != "off":
        if not is_planning:
            before = own.get("permission_mode", "")
            meta = meta.with_settings(agent.name, permission_mode=plan, mode_before_plan=before)
        return Result(meta, "Plan mode is on. `/plan off` ends it.")
    if is_planning:
        configured = settings.require(config, replace(meta, settings_by_agent={}), agent)
        back = settings.mode_after_plan(own, configured, known.offer)
        meta = meta.with_settings(agent.name, permission_mode=back, mode_before_plan=None)
    mode = settings.require(config, meta, agent).permission_mode
    return Result(meta, "Plan mode is off." + (f" The mode is `{mode}`." if mode else ""))
