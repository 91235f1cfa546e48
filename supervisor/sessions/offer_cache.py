"""Remembers what each provider's CLI offers, so that it is not started each time someone asks."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import PARSERS, Capabilities, Offer
from longwatch.store import disk
from longwatch.store.catalog import AgentRecord, Meta
from longwatch.store.errors import StoreError
from longwatch.store.records import utc_now

from ..config.keys import Config, Provider
from ..config.loader import find_command, is_demo
from ..config.session_settings import DEFAULTS
from ..config.setting_structs import SettingsChange
from ..policy import trust
from . import launch, settings
from .offer_records import FILE, KnownOffer
from .survey import survey

MAX_ENTRIES = 64
MAX_SURVEYS_AT_ONCE = 2
GOOD_FOR = timedelta(days=1)
DOUBTED_AFTER = timedelta(minutes=1)  # This is for a failure, or a list that lacks what is wanted.
# The demo agent speaks claude's protocol, but has no model, no modes and no tools.
DEMO_OFFER = Offer(
    version="demo",
    lists_every_mode=True,
    capabilities=Capabilities(acknowledges=True, resumes=True, resumes_elsewhere=True),
)


class OfferCache:
    """Owns `offers.json`. It is only a cache, so losing it or failing to write it does no harm."""

    def __init__(self, state_dir: Path, config: Config) -> None:
        self._config = config
        self._path = state_dir / "offers.json"
        self._entries: dict[str, KnownOffer] = {}
        with contextlib.suppress(OSError, StoreError):
            self._entries = FILE.read(self._path)
        self._asking: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._surveys = trio.CapacityLimiter(MAX_SURVEYS_AT_ONCE)
        self._saving = trio.Lock()

    def known(self, name: str, provider: Provider) -> KnownOffer:
        """What is known now, however old. It blocks, and any thread may ask."""
        if is_demo(provider):
            return KnownOffer(name=name, offer=DEMO_OFFER, asked_at=utc_now())
        return self._entries.get(_key(name, provider)) or KnownOffer(
            name=name, offer=PARSERS[provider.type].known_offer()
        )

    def of(self, config: Config, meta: Meta, agent: AgentRecord) -> KnownOffer:
        """As `known`, for one agent of a session."""
        return self.known(agent.provider_name, settings.require(config, meta, agent))

    async def get(
        self,
        name: str,
        provider: Provider,
        *,
        cwd: str = "",
        suffices: Callable[[Offer], object] = lambda offer: True,
        refresh: bool = False,
    ) -> KnownOffer:
        """It asks the CLI if what is known is old, or does not suffice and may be out of date."""
        async with self._asking[name]:
            known = await to_thread.run_sync(self.known, name, provider)
            is_good = not known.error and suffices(known.offer) and known.is_younger_than(GOOD_FOR)
            if (is_good and not refresh) or is_demo(provider):
                return known
            is_trusted = await to_thread.run_sync(self._is_trusted, name, cwd)
            cwd = cwd if is_trusted else ""  # It could add nothing, so the CLI keeps out of it.
            if known.asked_in == cwd and known.is_younger_than(DOUBTED_AFTER) and not refresh:
                return known
            async with self._surveys:
                offer, error = await survey(name, _plain(provider), cwd)
            known = KnownOffer(
                name=name, offer=offer, asked_at=utc_now(), asked_in=cwd, error=error
            )
            await self._keep(await to_thread.run_sync(_key, name, provider), known)
            return known

    async def check(self, name: str, provider: Provider, cwd: str, change: SettingsChange) -> None:
        """Refuse a value that the agent does not offer. Only some need the CLI to be asked."""
        known = await to_thread.run_sync(self.known, name, provider)
        choices = change.choices.items()
        unsure = [pair for pair in choices if settings.needs_survey(pair[0], known.offer)]
        # A CLI resumes with the last choice, so taking one back needs its defaults.
        if unsure or change.takes_back_a_choice:
            known = await self.get(
                name,
                provider,
                cwd=cwd,
                suffices=lambda offer: all(settings.is_offered(*pair, offer) for pair in unsure),
            )
        known.check(change)

    def _is_trusted(self, name: str, cwd: str) -> bool:
        return bool(cwd) and trust.judge(self._config, name, cwd).is_trusted

    async def _keep(self, key: str, known: KnownOffer) -> None:
        async with self._saving:
            others = [entry for entry in self._entries.items() if entry[0] != key]
            self._entries = dict([*others, (key, known)][-MAX_ENTRIES:])
            # An error can quote what the CLI printed, which is not for the disk.
            lasting = {key: entry for key, entry in self._entries.items() if not entry.error}
            with contextlib.suppress(OSError):
                await to_thread.run_sync(FILE.write, self._path, lasting)


def _plain(provider: Provider) -> Provider:
    """The choices that are being checked must not keep the CLI from starting."""
    return replace(provider, **DEFAULTS)


def _key(name: str, provider: Provider) -> str:
    """It changes with the provider's settings, and when its program is updated."""
    program = find_command(provider)
    identity = name, launch.digest(_plain(provider)), program and disk.signature(Path(program))
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
