"""Compares the settings that a session wants with those that its agent's process has."""

from msgspec import UNSET
from msgspec.structs import replace

from longwatch.parsers import Parser
from longwatch.store import disk, trusted
from longwatch.store.catalog import Approvals, Meta
from longwatch.store.runs import RunRecord

from ..config.keys import Config, Provider
from ..policy import trust
from ..processes.confinement.walls import inode_of
from . import confinement, launch, settings


class RunSettings:
    """Owns the settings of one run, as they were taken from `meta`."""

    def __init__(self, config: Config, meta: Meta, record: RunRecord, parser: Parser) -> None:
        self.meta, self._config, self._record = meta, config, record
        resolved = settings.resolve(config, meta, record.agent, record.provider)
        kind, _, name = record.provider.partition("/")
        self.provider = resolved or Provider(type=kind)
        self.must_be_confined = bool(resolved) and confinement.is_wanted(name, self.provider, meta)
        self._has_other_walls = bool(resolved) and self.must_be_confined != bool(record.gate)
        self.wanted = self.provider.options().chosen
        started = record.options
        has_moved = meta.cwd not in ("", started.cwd)
        is_unchanged = settings.was_started_with(record.own_settings, meta, record.agent)
        self.session_has_changed = has_moved or not is_unchanged
        # Not even background work keeps a process from the walls that it now needs.
        self.is_urgent = self.session_has_changed or self._has_other_walls
        fixed = replace(self.provider, model=started.model, permission_mode=started.permission_mode)
        # Only the session's own choice is passed to a live process. A new config gets a new one.
        compared = fixed if self.session_has_changed else self.provider
        self._needs_new_process = has_moved or launch.digest(compared) != record.settings
        own = meta.settings_of(record.agent)
        self._chooses_mode = "permission_mode" in own
        must_ask_again = meta.approvals and started.unattended and meta.approvals != "allow"
        has_other_sandbox = own.get("sandbox") not in (None, started.sandbox)
        self._has_other_bounds = bool(must_ask_again) or has_other_sandbox
        self._has_other_bounds |= self.session_has_changed and self.lacks_walls
        self._parser = parser
        self._trust_list: object = UNSET  # This is the list's signature when we last judged.
        self._has_other_trust = False

    @property
    def lacks_walls(self) -> bool:
        return self.must_be_confined and not self._record.gate

    @property
    def deciding(self) -> Provider:
        """A turn that began unconfined is not allowed everything until it can be confined."""
        began_with = self._record.approvals or self._configured_approvals
        if self.provider.approvals == "allow" and self.lacks_walls:
            return replace(self.provider, approvals=began_with)
        return self.provider

    @property
    def _configured_approvals(self) -> Approvals:
        record, plain = self._record, replace(self.meta, approvals=None)
        provider = settings.resolve(self._config, plain, record.agent, record.provider)
        return provider.approvals if provider else "ask"

    @property
    def has_other_trust(self) -> bool:
        """Whether its repository has gained or lost trust. That is judged once for each change."""
        config, options = self._config, self._record.options
        name = self._record.provider.partition("/")[2]
        try:
            signature = disk.signature(trusted.path_in(config.state_dir))
        except OSError:
            signature = None
        if signature != self._trust_list and options.cwd and name in config.providers:
            now = trust.judge_session(config, name, self.meta, options.cwd)
            self._trust_list = signature
            if options.trusted is None:  # An earlier release started it, and it loaded everything.
                self._has_other_trust = bool(now.left_out or now.unstoppable)
            else:
                self._has_other_trust = now.is_trusted != options.trusted
        return self._has_other_trust

    @property
    def differs(self) -> bool:
        """Whether the process has another model or mode than is wanted."""
        return self.wanted != self._parser.chosen

    @property
    def is_out_of_bounds(self) -> bool:
        """Whether the session has chosen what the agent may do, and this process cannot follow."""
        has_other_mode = self.wanted.permission_mode != self._parser.chosen.permission_mode
        has_lost_trust = self._record.options.trusted is not False and self.has_other_trust
        return (
            has_lost_trust
            or self._has_other_bounds
            or (self._chooses_mode and has_other_mode and self.is_outdated)
        )

    @property
    def is_outdated(self) -> bool:
        """A new process that fails to take up what it was started with is a fault instead."""
        parser = self._parser
        if self._needs_new_process or self._has_other_walls or self.has_other_trust:
            return True
        if any(inode_of(path) != inode for path, inode in self._record.logins.items()):
            return True
        if not self.differs:
            return False
        return self.wanted != parser.options.chosen and not parser.change(self.wanted)
