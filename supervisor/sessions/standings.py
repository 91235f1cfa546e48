"""Finds out how much one of a session's agents may do."""

from longwatch.parsers import PARSERS, Choice
from longwatch.parsers.offers import Freedom
from longwatch.store.catalog import AgentRecord, Meta

from ..config.keys import Config
from ..config.session_settings import SETTINGS, chosen_in
from ..policy.standing import ASKING, Level, Standing
from ..processes.installations import installation
from . import confinement, settings
from .offer_cache import OfferCache


def standing(config: Config, offers: OfferCache, meta: Meta, agent: AgentRecord | None) -> Standing:
    """It blocks. An agent whose settings cannot be known counts as a cautious one."""
    provider = agent and settings.resolve(config, meta, agent.name, agent.provider)
    if not agent or not provider:
        return Standing({}, ASKING, None, bool(meta.confined))
    offer = offers.known(agent.provider_name, provider).offer
    parser = PARSERS[provider.type]
    # The CLI may never have been asked, or its own settings may have changed since.
    chosen_mode = (
        provider.permission_mode
        or parser.configured_mode(installation(agent.provider_name, provider))
        or offer.defaults.permission_mode
    )
    mode = _level(chosen_mode, (*offer.modes, *parser.usual_modes), Freedom.ASKS)
    confined = confinement.is_wanted(agent.provider_name, provider, meta)
    has_sandbox = offer.sandboxes and (provider.sandbox or not confined)  # Ours replaces the usual.
    sandbox = _level(provider.sandbox, offer.sandboxes, Freedom.EDITS) if has_sandbox else None
    chosen = chosen_in(provider).items()
    ranked = {k: v for k, v in chosen if SETTINGS[k].strictest_first or SETTINGS[k].effect}
    return Standing(ranked, mode, sandbox, confined, bool(provider.review))


def _level(value: str | None, choices: tuple[Choice, ...], usual: Freedom) -> Level:
    if not value:
        return Level("the default", usual)
    return Level(value, next((choice.freedom for choice in choices if choice.id == value), None))
