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


class Shared(NamedTuple):
    config: Config
    layout: Layout
    pool: Pool
    agents: LiveAgents
    news: News
    offers: OfferCache
    pauses: Pauses
    nursery: trio.Nursery
