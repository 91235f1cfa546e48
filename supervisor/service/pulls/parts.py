"""What the parts of this folder share."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store.pulls import Place, Route

from ...background.loops import Background
from ...config.keys import ForgeSettings
from ...forges.access import Forges
from ...forges.forge import Forge
from ...sessions.registry import Registry
from ..messages.messages import Messages
from ..messages.starter import Starter
from ..review.lander import Lander
from ..sessions.tidier import Tidier


class Parts(NamedTuple):
    registry: Registry
    background: Background
    lander: Lander
    messages: Messages
    starter: Starter
    tidier: Tidier
    free_worktree: Callable[[str], Awaitable[None]]
    forges: Forges

    def settings(self, project: str) -> ForgeSettings:
        return self.registry.config.forge_of(project)

    def forge(self, project: str, place: Place) -> Forge:
        """The project may name another file by now, but its token goes to no other forge."""
        live = self.settings(project)
        is_same = live.token_file and live.type == place.type and live.url in ("", place.url)
        return self.forges.of(replace(place, token_file=live.token_file) if is_same else place)

    async def git_token(self, project: str, route: Route) -> str:
        """With gh's token, git goes on logging in as it does for the user."""
        await (forge := self.forge(project, route.place)).own_name()
        return (
            forge.link.token if route.place.token_file or self.settings(project).token_file else ""
        )
