"""An agent's environment: the daemon's, less what is ours or systemd's, plus the provider's."""

import os
from collections.abc import Mapping

_PRIVATE_PREFIXES = ("LISTEN_", "WATCHDOG_", "MEMORY_PRESSURE_", "LONGWATCH_INHERITED")
_PRIVATE = frozenset(
    {
        "SLACK_BOT_TOKEN",
        "SLACK_APP_TOKEN",
        "CREDENTIALS_DIRECTORY",
        "INVOCATION_ID",
        "JOURNAL_STREAM",
        "MAINPID",
        "MANAGERPID",
        "NOTIFY_SOCKET",
        "SYSTEMD_EXEC_PID",
        "STATE_DIRECTORY",
        "RUNTIME_DIRECTORY",
        # Set by a claude in whose shell the daemon was started; another claude then feels nested.
        "CLAUDECODE",
    }
)


def agent_environment(*additions: Mapping[str, str]) -> dict[str, str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _PRIVATE and not name.startswith(_PRIVATE_PREFIXES)
    }
    for addition in additions:
        environment.update(addition)
    return environment
