"""Keeps the running config's projects the same as those in its file."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import structlog
import trio
from msgspec.structs import force_setattr
from trio import to_thread

from ..background.health import Description, Fault
from ..config.keys import Config
from ..config.loader import load_projects
from ..config.locations import MAX_CONFIG_BYTES, UNUSABLE, default_config_path, read_config_file
from ..errors import ConfigError

LOOK_SECONDS = 2.0

log = structlog.get_logger()


class LiveProjects:
    """Owns `config.projects`. It replaces that whole, so a thread that reads it sees no mixture."""

    def __init__(self, config: Config) -> None:
        self.fault = ""  # This says why the file cannot be used.
        self._listeners: list[Callable[[], None]] = []
        self._config, self._path = config, config.path or default_config_path()
        self._lock = trio.Lock()
        self._seen, self._digest = _content(self._path), ""
        try:
            self._digest = read_config_file(str(self._path)).digest
            if config.path:  # It may have been saved since the daemon loaded it.
                force_setattr(config, "projects", load_projects(config, self._path))
        except ConfigError as error:
            self.fault = str(error)

    @property
    def config_digest(self) -> str:
        """A client compares it with the file's, to learn whether a restart is needed."""
        return UNUSABLE if self.fault else self._digest

    async def refresh(self) -> None:
        """Each request calls this. The bytes are compared, since two saves can share a time."""
        if _content(self._path) == self._seen:
            return
        async with self._lock:
            # An editor may empty the file before it writes, and no project must lose its rules.
            if (content := _content(self._path)) in (self._seen, b""):
                return
            try:
                projects = await to_thread.run_sync(load_projects, self._config, self._path)
            except ConfigError as error:
                self.fault, self._seen = str(error), content
                log.warning("the config cannot be used", error=self.fault)
                return
            if _content(self._path) != content:  # It was being saved. The next look reads it.
                return
            self.fault, self._seen = "", content
            force_setattr(self._config, "path", self._path)
            if projects != self._config.projects:
                force_setattr(self._config, "projects", projects)
                log.info("projects changed", projects=[*projects])
                for listener in self._listeners:
                    listener()

    @contextlib.contextmanager
    def watching(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def poll(self) -> float:
        await self.refresh()
        return LOOK_SECONDS

    def describe(self) -> Description:
        remedy = "correct the file; until then the projects stay as they were"
        return "", [Fault("", self.fault, remedy)] if self.fault else []


def _content(path: Path) -> bytes | None:
    """It is None if the file cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except OSError:
        return None
