"""The `longwatch` command. It is a client of the HTTP API.

To start quickly, its modules import only click and the standard library at the top. A command that
needs more imports it when it runs.
"""

import gc

from . import (
    ask_command,
    daemon_commands,
    diff_commands,
    fleet_commands,
    fork_commands,
    history_commands,
    host_commands,
    land_command,
    notify_commands,
    schedule_commands,
    service_commands,
    session_commands,
    settings_commands,
    tidy_commands,
    turn_commands,
    undo_command,
    wait_command,
    web_command,
)
from .group import main

for _module in (
    ask_command,
    turn_commands,
    wait_command,
    session_commands,
    diff_commands,
    undo_command,
    land_command,
    fork_commands,
    tidy_commands,
    settings_commands,
    history_commands,
    schedule_commands,
    notify_commands,
    host_commands,
    fleet_commands,
    daemon_commands,
    web_command,
    service_commands,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)

gc.freeze()  # collecting the imports at exit would slow every short command

__all__ = ["main"]
