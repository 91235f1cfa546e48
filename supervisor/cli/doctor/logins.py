"""Warns a caller whose shell would log an agent in otherwise than the daemon does.

The daemon's environment is read from the system, which shows it only to the same user. So no value
passes through the API, and neither does a digest against which one could be guessed.
"""

import os
from pathlib import Path

from ...client.transport import Json
from ...processes.login_variables import is_for_agents, login_differences
from ..connection import Client
from ..output.terminal import note


def environment_of(pid: int) -> dict[str, str] | None:
    """It is None if the system does not show it."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        import psutil  # It is slow to load, and only a system with no /proc needs it.

        try:
            return psutil.Process(pid).environ()
        except psutil.Error:
            return None
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def warn_of_differences(client: Client, ready: Json, session: Json) -> None:
    """`ready` is the daemon's answer, and `session` the snapshot of the one that is talked to."""
    if "LONGWATCH_RUN" in os.environ or not (theirs := environment_of(ready["pid"])):
        return
    covered = {*session["settings"]["env"], *_configured(client, session)}
    is_service = theirs.get("SYSTEMD_EXEC_PID") == str(ready["pid"]) or "NOTIFY_SOCKET" in theirs
    differing = login_differences(os.environ, theirs, ready["variables"], is_service=is_service)
    names = [n for n in differing if n not in covered and is_for_agents(n, ready["variables"])]
    if not names:
        return
    places = {
        "set only here": [name for name in names if not theirs.get(name)],
        "set only in the daemon": [name for name in names if not os.environ.get(name)],
        "different": [name for name in names if theirs.get(name) and os.environ.get(name)],
    }
    found = "; ".join(f"{how}: {', '.join(some)}" for how, some in places.items() if some)
    flag = f"--env {names[0]}" + ("" if os.environ.get(names[0]) else "=")
    note(
        f"warning: the agent gets the daemon's login variables, and not this shell's ({found}). "
        f"For this session, pass each as in `{flag}`. For all, see `longwatch doctor`."
    )


def _configured(client: Client, session: Json) -> set[str]:
    """The variables that the session's provider sets. The file may have become invalid."""
    match client.config_file.table:
        case {"providers": dict(providers)}:
            provider = providers.get(session["provider"].partition("/")[2])
            if isinstance(provider, dict):
                tables = (provider.get("env"), provider.get("env_files"))
                return {name for table in tables if isinstance(table, dict) for name in table}
    return set()
