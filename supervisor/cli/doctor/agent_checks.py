"""What `longwatch doctor` finds out about each agent.

A CLI with a parser of its own is run only for its version, since asking one about its login can
lose a token that it refreshes. Any other has no flag that we can count on, so it is greeted.
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from typing import Literal

import trio
from msgspec.structs import replace

from longwatch.parsers import PARSERS, Offer
from longwatch.parsers.offers import is_older

from ...config.keys import Config, Project, Provider
from ...config.loader import is_demo, known_programs
from ...config.secrets import CREDENTIAL
from ...errors import CannotConfineError
from ...processes.confinement import trial
from ...sessions.survey import survey, version_in
from ...wording.findings import Check

VERSION_SECONDS = 20
NEW_PATH = "run `longwatch service install` again, or restart the daemon, from a shell that has it"

Severity = Literal["warning", "failed"]


class _UnusableError(Exception):
    """Its arguments are a check's result, detail and remedy."""


def examine(config: Config, environment: Mapping[str, str], *, are_listed: bool) -> Iterator[Check]:
    """`are_listed` says that the config names its providers, which leaves all others out."""
    for name, provider in config.providers.items():
        is_needed = are_listed or name == config.default_provider
        yield from _provider(config, name, provider, environment, is_needed=is_needed)
    in_use = {
        word.rpartition("/")[2] for item in config.providers.values() for word in item.command
    }
    for name, command in known_programs().items() if are_listed else ():
        if name in config.providers or command in in_use:
            continue
        if found := shutil.which(command, path=environment.get("PATH", "")):
            detail = f"{found} is installed, but the config's providers leave it out"
            remedy = f"add `[providers.{name}]` to the config, and run `longwatch restart`"
            yield Check(f"provider {name}", "warning", detail, remedy)


def confinement(config: Config, environment: Mapping[str, str]) -> Check:
    """It is a failure only if the config has sessions that would be refused."""
    try:
        with _as_our_environment(environment):
            trial.check()
    except CannotConfineError as error:
        holders: list[Provider | Project] = [*config.providers.values(), *config.projects.values()]
        is_needed = any(
            h.confine or (h.approvals == "allow" and h.confine is None) for h in holders
        )
        detail = f"an unattended session would be refused: {error.cause}"
        return Check("confinement", "failed" if is_needed else "warning", detail, error.remedy)
    return Check("confinement", "ok", "a command ran inside bubblewrap")


def _provider(
    config: Config,
    name: str,
    provider: Provider,
    environment: Mapping[str, str],
    *,
    is_needed: bool,
) -> Iterator[Check]:
    title, parser = f"provider {name}", PARSERS[provider.type]
    severity: Severity = "failed" if is_needed else "warning"
    whole = {**environment, **provider.env}
    if is_demo(provider):
        remedy = f"install one of {', '.join(known_programs())}"
        yield Check(title, "warning", "only the demo agent can answer", remedy)
        return
    try:
        program = _find(name, provider, whole.get("PATH", ""), severity)
        if parser.command:
            offer, said = parser.known_offer(), _ask_version(program, provider, whole)
        else:
            with _as_our_environment(environment):
                offer = _greet(name, provider, severity)
            said = offer.version or "an unknown version"
    except _UnusableError as error:
        yield Check(title, *error.args)
        return
    if is_older(version := version_in(said), parser.oldest_version):
        oldest = ".".join(map(str, parser.oldest_version))
        detail = f"{program} is version {version}, and longwatch needs {oldest} or later"
        yield Check(title, severity, detail, "update it")
    else:
        caveat = "; whether it is logged in was not checked" if parser.command else ""
        yield Check(title, "ok", f"{said} at {program}{caveat}")
    if config.limits.session_cost_usd and not offer.capabilities.reports_cost:
        detail = f"limits.session_cost_usd cannot count {name}, which is not known to report a cost"
        yield Check(f"cost of {name}", "warning", detail, "set limits.session_tokens as well")


def _find(name: str, provider: Provider, path: str, severity: Severity) -> str:
    command = provider.command[0]
    if program := shutil.which(command, path=path):
        return program
    remedy = f"install it, or set providers.{name}.command to its full path"
    remedy = NEW_PATH if shutil.which(command) else remedy
    raise _UnusableError(severity, f"{command} is not on that PATH", remedy)


def _ask_version(program: str, provider: Provider, environment: Mapping[str, str]) -> str:
    asking = PARSERS[provider.type].version_arguments
    try:
        run = subprocess.run(
            [program, *provider.command[1:], *asking],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=VERSION_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        detail = f"{program} does not run: {error}"
        raise _UnusableError("failed", detail, "install it again") from None
    if run.returncode:
        remedy = f"it needs node; {NEW_PATH}" if "node" in run.stderr else "install it again"
        detail = f"{program} {' '.join(asking)}: {run.stderr.strip()[-500:]}"
        raise _UnusableError("failed", detail, remedy)
    return run.stdout.strip()[:100]


@contextlib.contextmanager
def _as_our_environment(environment: Mapping[str, str]) -> Iterator[None]:
    """An agent inherits ours, and a key that only this shell has must not log it in."""
    ours = dict(os.environ)
    try:
        os.environ.clear()
        os.environ.update(environment)
        yield
    finally:
        os.environ.clear()
        os.environ.update(ours)


def _greet(name: str, provider: Provider, severity: Severity) -> Offer:
    readable = {
        k: path for k, path in provider.env_files.items() if not path.startswith(CREDENTIAL)
    }
    offer, error = trio.run(survey, name, replace(provider, env_files=readable), "")
    if not error:
        return offer
    if readable != provider.env_files:
        remedy = f"only the service has its credentials, so see `longwatch providers {name}`"
        raise _UnusableError("warning", error, remedy)
    remedy = f"see that it runs and is logged in, and that providers.{name}.command is right"
    is_without_node = "node" in error and not shutil.which("node", path=provider.env.get("PATH"))
    raise _UnusableError(
        severity, error, f"it needs node; {NEW_PATH}" if is_without_node else remedy
    )
