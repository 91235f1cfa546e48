"""One pull request as it is on disk, and what a person is told of it."""

from typing import Any

import trio
from msgspec import to_builtins
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import record_file
from longwatch.store.journal import SessionEvent, key_of
from longwatch.store.pulls import PULL, Pull
from longwatch.store.records import utc_now

from ...sessions.registry import Registry
from ...wording import pull_facts
from ..access import using
from ..sessions import pull_views

MAX_TOLD_KEPT = 20


class StoredPull:
    """Owns one session's `pull.json`."""

    def __init__(self, registry: Registry, session_id: str, project: str, pull: Pull) -> None:
        self.pull, self.id, self.project = pull, session_id, project
        self._registry, self._path = registry, registry.layout.pull(session_id)

    async def change(self, **fields: Any) -> None:
        if (pull := replace(self.pull, **fields)) != self.pull:
            await self.write(pull)

    async def write(self, pull: Pull) -> None:
        with trio.CancelScope(shield=True):
            await to_thread.run_sync(
                PULL.write, self._path, pull := replace(pull, changed_at=utc_now())
            )
            self.pull = pull
        self._registry.news.changed(self.id)

    async def remove(self) -> None:
        await to_thread.run_sync(record_file.remove, self._path)
        self._registry.news.changed(self.id)

    @property
    def news(self) -> str:
        """A key for what has yet to be told. Whoever runs `land --pr` knows of that push."""
        pull = self.pull
        if pull.fault or not pull.is_followed:
            facts = [pull.state, pull.fault, pull.head, pull.settled_turn * pull.pushes_next]
        elif pull.round or not pull.number:
            return ""
        elif (pull.ci, pull.review) == ("green", "approved"):
            facts = ["approved", pull.head]
        elif pull.take or pull.rounds:
            facts = ["pushed", pull.head]
        else:
            return ""
        return "" if (key := key_of(pull.id, *facts)) in pull.told else key

    async def tell(self) -> None:
        pull, key, news = self.pull, self.news, self._registry.news
        if pull.fault:
            text = pull_facts.line(to_builtins(pull_views.shown(pull, pull.settled_turn)))
            with using(self._registry, self.id) as session:
                await session.announce("not_landed", f"{text[0].upper()}{text[1:]}", key)
        event = SessionEvent(
            type="landing",
            key=key_of(self.id, key),
            at=pull.changed_at,
            session=self.id,
            project=self.project,
            turn_id=pull.settled_turn,
            status="failed" if pull.fault else "answered",
            final=True,
            stage=pull_views.stage_of(pull),
        )
        await to_thread.run_sync(news.journal.add_if_missing, event)
        news.feed.look()
        await self.change(told=(*pull.told, key)[-MAX_TOLD_KEPT:])
