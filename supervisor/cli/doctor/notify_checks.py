"""What `longwatch doctor` finds about notifications. It sends nothing."""

import os
import shutil
from collections.abc import Iterator, Mapping

import trio

from ...automation.notifications.commands import AppriseUrl
from ...automation.notifications.notifier import make_target
from ...automation.notifications.webhook import read_keys
from ...config.keys import Config
from ...errors import TargetError
from ...wording.findings import Check
from . import secret_files


def examine(config: Config, environment: Mapping[str, str]) -> Iterator[Check]:
    for name, settings in config.notify.items():
        found = [*_examine_target(config, name, environment.get("PATH", os.defpath))]
        yield from found or [Check(f"notify {name}", "ok", settings.label + settings.remark)]
    if config.http.public_url and not config.http.listen:
        detail = "notices link to the console, which listens only after `longwatch web`"
        yield Check("http.public_url", "warning", detail, "set http.listen")


def _examine_target(config: Config, name: str, path: str) -> Iterator[Check]:
    title, settings = f"notify {name}", config.notify[name]
    if settings.command and not shutil.which(program := settings.command[0], path=path):
        remedy = "give the whole path of an executable file; the list is not run by a shell"
        yield Check(title, "failed", f"{program!r} is no program that can be found", remedy)
    if settings.url:
        target = make_target(config, name, None, "doctor")
        assert isinstance(target, AppriseUrl)
        try:
            trio.run(target.check_url)
        except TargetError as error:
            yield Check(title, "failed", str(error), "see docs/notifications.md")
    if settings.secret_file:
        yield from secret_files.examine(title, settings.secret_file, read_keys)
