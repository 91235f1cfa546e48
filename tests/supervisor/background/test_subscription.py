"""A subscription with a subscriber of our own, on the real service and a mock clock."""

from dataclasses import dataclass, field, replace
from functools import partial

import trio
import trio.testing

from longwatch.store import Layout, Store
from longwatch.supervisor.background.health import Part
from longwatch.supervisor.config.keys import Config
from longwatch.supervisor.errors import TargetError, TargetRefusedError
from longwatch.supervisor.service.hosts.subscription import Subscription
from longwatch.supervisor.service.service import Service
from longwatch.supervisor.sessions.registry import Registry


@dataclass
class Mark:
    cursor: str = "0"
    cursor_ts: object = None


@dataclass
class Reader:
    mark: Mark
    failures: dict
    tried: list = field(default_factory=list)
    saved: Mark | None = None
    is_saved: trio.Event = field(default_factory=trio.Event)

    async def prepare(self):
        pass

    async def deliver(self, turn):
        self.tried.append(turn.text)
        if failure := self.failures.pop(turn.text, None):
            raise failure

    async def show(self, session):
        return None

    async def save(self):
        self.saved = replace(self.mark)
        self.is_saved.set()


def subscribe(root, mark, failures):
    async def main():
        reader = Reader(mark, failures)
        async with trio.open_nursery() as nursery:
            registry = Registry(Config(state_dir=str(root)), nursery)
            subscription = Subscription(
                nursery,
                Part("test"),
                partial(Service(registry, nursery).hosts.session, "s"),
                mark,
                reader,
            )
            subscription.request()
            await reader.is_saved.wait()
            await registry.close(end_agents=False)
            nursery.cancel_scope.cancel()
        return reader, trio.current_time()

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0.05))


def test_turns_come_in_order_through_failures_and_go_on_from_the_stored_cursor(tmp_path):
    def say(*texts):
        with Store(Layout(tmp_path), "s") as store:
            for text in texts:
                store.append_user_turn("user", "test", text)

    say("a", "b", "c")
    failures = {"b": TargetError("down"), "c": TargetRefusedError("no")}
    reader, seconds = subscribe(tmp_path, Mark(), failures)
    assert reader.tried == ["a", "b", "b", "c", "c"]
    assert seconds > 15  # A refusal is not retried at once.
    say("d")
    assert subscribe(tmp_path, reader.saved, {})[0].tried == ["d"]
