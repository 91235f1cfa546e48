"""What of a shell's environment the service gets, and how the two differ."""

import os
import shutil
from collections.abc import Iterator, Mapping

from ...client import systemd_units
from ...config.keys import Config
from ...config.loader import find_command
from ...processes.activation import Activation
from ...processes.environment import PROGRAMS, TOOLCHAINS, agent_variables, matches
from ...processes.login_variables import is_proxy, login_differences, login_variables
from ...wording.findings import Check

HOW_TO_SUPPLY = (
    "put each value in a file and name it in the provider's env_files, or add an EnvironmentFile= "
    "with `systemctl --user edit longwatch`"
)


def from_shell(config: Config) -> dict[str, str]:
    """The variables to write into the unit. Other users can read it, so none is a secret."""
    activation = Activation(os.environ)  # The service could no longer tell what was activated.
    programs = [*map(find_command, config.providers.values()), *map(shutil.which, PROGRAMS)]
    directories = [
        *activation.without("PATH").split(":"),
        *map(os.path.dirname, filter(None, programs)),
    ]
    path = dict.fromkeys(d for d in [*directories, *os.defpath.split(":")] if os.path.isabs(d))
    settings = {
        n: os.environ[n] for n, kind in login_variables(os.environ).items() if kind == "setting"
    }
    settings |= {name: activation.without(name) for name in TOOLCHAINS}
    return {"PATH": ":".join(path)} | {
        name: value for name, value in settings.items() if value and systemd_units.can_hold(value)
    }


def account(config: Config, written: Mapping[str, str], before: set[str]) -> Iterator[str]:
    """Sentences on what was copied from this shell, and what was not. They hold no values."""
    yield f"copied from this shell: {', '.join(written)}"
    if lost := sorted(before - written.keys()):
        yield f"no longer in the unit, though the last install copied them: {', '.join(lost)}"
    passed = [pattern for provider in config.providers.values() for pattern in provider.pass_env]
    passed += [pattern for project in config.projects.values() for pattern in project.pass_env]
    wanted = dict.fromkeys((name for name in os.environ if matches(name, passed)), "unknown")
    left = {
        name: kind
        for name, kind in {**wanted, **login_variables(os.environ)}.items()
        if name not in written and not _is_configured(config, name)
    }
    for kind, reason in (
        ("secret", "are secrets"),
        ("unknown", "might be secrets"),
        ("setting", "are not UTF-8"),
    ):
        if names := [name for name in left if left[name] == kind]:
            yield f"not copied, because they {reason}: {', '.join(names)}"
    if left:
        yield f"If agents need those, {HOW_TO_SUPPLY}."


def compare(
    config: Config, theirs: Mapping[str, str], whose: str, *, is_service: bool
) -> Iterator[Check]:
    """A warning for each variable with which an agent would log in otherwise than in this shell."""
    differences = login_differences(os.environ, theirs, agent_variables(), is_service=is_service)
    for name, kind in differences.items():
        ours, other = os.environ.get(name, ""), theirs.get(name, "")
        if _is_configured(config, name):
            continue
        if kind != "secret":
            detail = f"this shell's is {_shown(ours)}, and {whose} is {_shown(other)}"
        elif ours and other:
            detail = f"this shell's and {whose} have different values"
        elif ours:
            detail = f"it is set in this shell's environment, and not in {whose}"
        else:
            detail = f"it is set in {whose} environment, and not in this shell's"
        if not is_service:
            remedy = "run `longwatch shutdown` between turns, and start the daemon from this shell"
        elif kind == "secret":
            remedy = HOW_TO_SUPPLY
        elif ours:
            remedy = "run `longwatch service install` again"
        else:
            remedy = "install the service again, or use `systemctl --user unset-environment`"
        yield Check(f"variable {name}", "warning", detail, f"if this shell is right, {remedy}")
    if (agent := theirs.get("SSH_AUTH_SOCK")) and not os.path.exists(agent):
        detail = f"{whose} is {_shown(agent)}, which no longer exists"
        remedy = "use an ssh-agent whose socket outlasts a login, and install or start from there"
        yield Check("variable SSH_AUTH_SOCK", "warning", detail, remedy)


def _is_configured(config: Config, name: str) -> bool:
    """Whether the config gives it to the agents that it is meant for, whatever the daemon has."""
    if config.slack and is_proxy(name):
        return False
    return any(name in p.env or name in p.env_files for p in config.providers.values())


def _shown(value: str) -> str:
    return repr(value) if value else "not set"
