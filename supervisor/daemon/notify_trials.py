"""`longwatch notify test`: one notice to each target, with no cursor and no retry."""

from functools import partial

from ..automation.notifications import notices
from ..automation.notifications.composer import link_to
from ..automation.notifications.notices import Notice
from ..automation.notifications.notifier import make_target
from ..automation.notifications.targets import NotTakenError, Target, send_within
from ..background.at_once import at_once
from ..config.keys import Config
from ..errors import ConfigError, MissingError, TargetError
from ..wording.findings import Check
from ..wording.text import one_line

_REMEDIES = {
    "url": "check the URL against Apprise's page for the service, and that the service is up",
    "webhook": "check the address and the secret, and that the receiver answers with 2xx",
    "command": "run it by hand, with a notice's JSON on its stdin",
    "slack_channel": "invite the bot to the channel, and run `longwatch slack check`",
}


async def try_targets(config: Config, only: str | None) -> list[Check]:
    if not config.notify:
        raise MissingError("the config has no [notify.NAME] table; see docs/notifications.md")
    if only is not None and only not in config.notify:
        known = ", ".join(config.notify)
        raise MissingError(f"no target is named {only[:140]!r}; the config has {known}")
    return await at_once(partial(_try_target, config), config.notify if only is None else [only])


async def _try_target(config: Config, name: str) -> Check:
    settings, notice = config.notify[name], notices.trial(name, link_to(config))
    target = make_target(config, name, lambda channel: _SlackOnce(config, channel), notice.key)
    try:
        await send_within(target, notices.as_sent_to(settings, notice), settings.timeout)
    except (TargetError, ConfigError) as error:
        refusal = error if isinstance(error, NotTakenError) else NotTakenError(str(error))
        said = refusal.output and f": {one_line(refusal.output[-300:], 300)}"
        remedy = refusal.remedy or _REMEDIES[settings.kind]
        return Check(name, "failed", f"{settings.label}: {error}{said}", remedy)
    return Check(name, "ok", f"{settings.label} took the notice{settings.remark}")


class _SlackOnce(Target):
    """It opens no socket, so it takes no message away from a running daemon."""

    def __init__(self, config: Config, channel: str) -> None:
        self._settings, self._channel = config.slack, channel

    async def send(self, notice: Notice) -> None:
        from ..slack.notices import post_notice  # Its HTTP client is slow to load.
        from ..slack.web import open_web

        assert self._settings
        async with open_web(self._settings) as web:
            await post_notice(web, self._channel, notice)
