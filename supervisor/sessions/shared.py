"""What the registry gives to every session, and each session to its parts."""

from typing import NamedTuple

import trio

from longwatch.store import Layout

from ..config.keys import Config
from .live_agents import LiveAgents
from .news import News
from .offer_cache import OfferCache
from .pauses import Pauses
from .pool import Pool
from .syncer import Syncer


class Hindrance(NamedTuple):
    """Why a session that depends on others has not begun."""

    reason: str
    is_stuck: bool = False  # That lasts until a person has seen to it.


class Shared(NamedTuple):
    config: Config
    layout: Layout
    pool: Pool
    agents: LiveAgents
    news: News
    offers: OfferCache
    pauses: Pauses
    hindrances: dict[str, Hindrance]  # The service keeps these, by session.
    syncer: Syncer
    nursery: trio.Nursery
