"""Makes the forge of a place, with its token."""

import re
import shutil
from functools import partial
from urllib.parse import urlsplit

from trio import to_thread

from longwatch.store.pulls import Place

from ..config.quantities import Duration
from ..config.secrets import read_secret
from ..errors import ConfigError, ForgeError
from ..processes import short_run
from ..processes.environment import push_environment
from ..processes.launch import Launch
from .forge import Forge
from .gitea import Gitea
from .github import GitHub
from .link import Link

GH_LIMIT = Duration(30)
_KINDS: dict[str, type[Forge]] = {"github": GitHub, "gitea": Gitea}


class Forges:
    """Owns a link for each address and token, since a rate limit belongs to the token."""

    def __init__(self) -> None:
        self.known: dict[Place, Forge] = {}
        self._links: dict[tuple[str, str], Link] = {}

    def of(self, place: Place) -> Forge:
        if place not in self.known:
            kind = _KINDS[place.type]
            if (key := (kind.api_of(place.url), place.token_file)) not in self._links:
                read = partial(to_thread.run_sync, token_of, place)
                self._links[key] = Link(key[0], read, kind.SECONDS_BETWEEN_WRITES)
            self.known[place] = kind(self._links[key], place.repo)
        return self.known[place]

    async def close(self) -> None:
        for link in self._links.values():
            await link.close()


def token_of(place: Place) -> str:
    """It blocks."""
    try:
        token = read_secret(place.token_file) if place.token_file else _ask_gh(place)
    except ConfigError as error:
        raise ForgeError(str(error)) from None
    if not re.fullmatch("[!-~]+", token):
        raise ForgeError(f"the token for {place.url} must be one word, with nothing around it")
    return token


def _ask_gh(place: Place) -> str:
    host, variables = urlsplit(place.url).netloc, push_environment()
    otherwise = "or give the project a [forge] table with its `type` and a `token_file`"
    if not (gh := shutil.which("gh", path=variables.get("PATH"))):
        raise ForgeError(
            f"a token for {host} needs `gh`, which is not on the daemon's PATH; install it from "
            f"https://cli.github.com, {otherwise}"
        )
    command = [gh, "auth", "token", "--hostname", host]
    ended = short_run.run(Launch(command, variables, "/"), time_limit=GH_LIMIT, spares_strays=True)
    if ended.status or not ended.stdout:
        raise ForgeError(f"gh is not logged in to {host}; run `gh auth login`, {otherwise}")
    return ended.stdout.strip()
