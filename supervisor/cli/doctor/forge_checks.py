"""Whether each project's forge takes its token, and what that may do there."""

from collections.abc import Iterator

import trio

from longwatch.store.pulls import Route

from ...config.keys import Config, ForgeSettings
from ...config.secrets import read_secret
from ...errors import ForgeRefusedError, LongwatchError
from ...forges.access import Forges
from ...wording.findings import Check
from ...workspaces import pull_routes
from . import secret_files


def examine(config: Config) -> Iterator[Check]:
    for name, project in config.projects.items():
        if not (settings := project.forge):
            continue
        title = f"forge {name}"
        if settings.token_file:
            yield from (
                found := [*secret_files.examine(f"{title} token", settings.token_file, read_secret)]
            )
            if settings.token_file.startswith("credential:") or any(
                c.result == "failed" for c in found
            ):
                continue
        try:
            route = pull_routes.of_checkout(settings, project.cwd, project.base)
            yield trio.run(_rights, title, settings, route)
        except ForgeRefusedError as error:
            asked = f"asked for {route.place.repo} at {route.place.url} as a {settings.type} forge"
            remedy = "correct `type`, `url` (the site's own address) or `repo`, or the token"
            yield Check(title, "failed", f"{asked}, and {error}", remedy)
        except LongwatchError as error:
            yield Check(
                title, "failed", str(error), "correct the project's [forge] table, or its token"
            )


async def _rights(title: str, settings: ForgeSettings, route: Route) -> Check:
    forges = Forges()
    try:
        forge = forges.of(route.place)
        user, found = await forge.own_name(), await forge.repository()
        if settings.label:
            await forge.labelled(settings.label)
        await forge.may_write(route.place.repo.partition("/")[0])
    finally:
        await forges.close()
    who = f"{user} on {route.place.url}/{route.place.repo}"
    if not found.can_push and (settings.label or settings.merge):
        return Check(title, "failed", f"{who} has no write access", "give that user write access")
    if forge.is_blind:
        remedy = "give it write access on GitHub, or make it an admin of the repository on Gitea"
        return Check(
            title,
            "warning",
            f"{who} may not ask who has write access, so no other is heeded",
            remedy,
        )
    return Check(title, "ok", f"{who}, {'with' if found.can_push else 'without'} write access")
