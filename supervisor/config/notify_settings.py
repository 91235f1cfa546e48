"""A `[notify.NAME]` table of the config. No error here quotes a URL, since one can hold a key."""

import math
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from longwatch.store.layout import is_id

from ..errors import ConfigError
from .locations import MEMBERSHIP, ConfigFile
from .notify_addresses import is_public, strays_to_ntfy_sh
from .quantities import Duration
from .setting_structs import Word

KINDS = ("url", "webhook", "command", "slack_channel")
OUTCOMES = ("answered", "failed", "interrupted", "waiting", "paused")


class NotifySettings(Struct, frozen=True, kw_only=True):
    url: Word = ""
    """An Apprise URL. A target has exactly one of these first four keys."""
    webhook: Word = ""
    """An address that gets each notice as JSON."""
    command: tuple[Word, ...] = ()
    """A program that gets each notice as JSON on stdin."""
    slack_channel: str = ""
    """The id of a Slack channel."""
    secret_file: Word | None = None
    """A file, or `credential:NAME`, with the secret that signs a webhook."""
    on: tuple[str, ...] = OUTCOMES
    """The outcomes that are told."""
    projects: tuple[str, ...] = ()
    """Only these are told of. With none, every session counts."""
    min_duration: Duration | None = None
    """Turns that end sooner are left out, unless they hold messages."""
    excerpt: bool | None = None
    """Whether a notice has any text. By default it has, unless the target is public."""
    timeout: Duration = Duration(30)
    """The limit for one attempt."""
    report_at: str = ""
    """A report is sent each day at this time, such as `"07:30"`, by the daemon's clock."""

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def is_public(self) -> bool:
        return is_public(self.url or self.webhook)

    @property
    def gets_text(self) -> bool:
        """Whether its notices have anything that a person or an agent wrote."""
        return not self.is_public if self.excerpt is None else self.excerpt

    @property
    def remark(self) -> str:
        """What a person who tries the target should know."""
        if self.gets_text or self.excerpt is False:
            return ""
        return (
            "; anyone may be able to read it, so it gets only outcomes and session ids, "
            "unless you write `excerpt = true`"
        )

    @property
    def label(self) -> str:
        """What may be shown of the target."""
        if self.url:
            return f"url {self.url.partition(':')[0]}://…"
        if self.webhook:
            return f"webhook {urlsplit(self.webhook).netloc.rpartition('@')[2]}"
        return f"command {self.command[0]}" if self.command else f"Slack {self.slack_channel}"


def check_named(table: object) -> None:
    """`table` is `[notify]` as it was written."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if key in NotifySettings.__struct_fields__ and not isinstance(value, dict):
            raise ConfigError(
                f"notify.{key}: each target needs a name, so put this under [notify.NAME], "
                "such as [notify.phone]"
            )


def complete_targets(
    targets: dict[str, NotifySettings],
    file: ConfigFile,
    projects: Collection[str],
    *,
    has_slack: bool,
) -> dict[str, NotifySettings]:
    by_channel: dict[str, str] = {}
    for name, target in targets.items():
        if target.slack_channel and by_channel.setdefault(target.slack_channel, name) != name:
            other = by_channel[target.slack_channel]
            raise ConfigError(f"notify.{name}.slack_channel: notify.{other} has this channel too")
    return {name: _complete(name, targets[name], file, projects, has_slack) for name in targets}


def _complete(
    name: str, target: NotifySettings, file: ConfigFile, projects: Collection[str], has_slack: bool
) -> NotifySettings:
    key = f"notify.{name}"
    if not is_id(name):
        raise ConfigError(f"{key}: expected a name of letters, digits, dots and dashes")
    if len(given := [kind for kind in KINDS if getattr(target, kind)]) != 1:
        got = " and ".join(given) or "none"
        raise ConfigError(f"{key}: expected exactly one of {', '.join(KINDS)}; got {got}")
    target = replace(target, url=target.url.strip(), webhook=target.webhook.strip())
    _check_address(key, given[0], target, has_slack)
    # In a fleet, a project may be another host's, which this config knows nothing of.
    is_in_fleet = (file.state_dir / MEMBERSHIP).exists()
    _check_filters(key, target, target.projects if is_in_fleet else projects)
    if target.secret_file == "":
        raise ConfigError(f"{key}.secret_file: expected a file; to sign nothing, leave the key out")
    if target.secret_file and not target.webhook:
        raise ConfigError(f"{key}.secret_file: only a webhook is signed")
    secret_file = target.secret_file and file.locate_secret(target.secret_file)
    return replace(target, secret_file=secret_file, command=file.locate_program(target.command))


def _check_address(key: str, kind: str, target: NotifySettings, has_slack: bool) -> None:
    if kind == "url" and not re.match(r"[A-Za-z0-9]{1,32}://", target.url):
        raise ConfigError(f'{key}.url: expected an Apprise URL, like "ntfys://ntfy.sh/TOPIC"')
    if kind == "url" and strays_to_ntfy_sh(target.url):
        raise ConfigError(
            f"{key}.url: it names a server, but Apprise would send to the public ntfy.sh; "
            'put the topic after the server, as in "ntfy://SERVER/TOPIC", and give no mode'
        )
    if kind == "webhook" and not _is_web_address(target.webhook):
        raise ConfigError(f"{key}.webhook: expected an http or https URL")
    if kind == "command" and not target.command[0]:
        raise ConfigError(f"{key}.command: expected a program, and then its arguments")
    if kind == "slack_channel":
        if not re.fullmatch(r"[CDG][A-Z0-9_]{1,29}", channel := target.slack_channel):
            raise ConfigError(
                f'{key}.slack_channel: expected an id like "C012AB3CD", got {channel!r}'
            )
        if not has_slack:
            raise ConfigError(f"{key}.slack_channel: it needs a [slack] table; see docs/slack.md")


def _is_web_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and address.isprintable()


def _check_filters(key: str, target: NotifySettings, projects: Collection[str]) -> None:
    if target.report_at and not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", target.report_at):
        raise ConfigError(
            f'{key}.report_at: expected a time like "07:30", got {target.report_at!r}'
        )
    if not (target.on or target.report_at):
        raise ConfigError(f"{key}.on: expected at least one of {', '.join(OUTCOMES)}")
    for field, known in (("on", OUTCOMES), ("projects", projects)):
        for value in getattr(target, field):
            if value not in known:
                expected = f"expected any of {', '.join(known)}"
                fault = expected if known else "the config has no [projects.NAME] table"
                raise ConfigError(f"{key}.{field}: {fault}; got {value!r}")
    if target.timeout == math.inf:
        raise ConfigError(f'{key}.timeout: expected a limit, such as "30s"')
